package thin

import (
	"fmt"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// The shape of a block's work. A tile is 16 lines of weights, and in a step each warp reads 128 bytes of each line.
const (
	tileLines = 16
	warps     = kernel.BlockThreads / 32
	stepBytes = 128 * warps
)

// mostStages bounds the ring, and leastSharedStages is the fewest with which two blocks share a multiprocessor.
const mostStages, leastSharedStages = 12, 4

// mostWholeRows is up to how many rows a product for each row costs less than widening the codes.
const mostWholeRows = 2

// mostCopiedBytes is the input of many rows that a block can wait for before it starts.
const mostCopiedBytes = 48 << 10

// Feed is how the input of a thin product reaches the multipliers.
type Feed uint8

// The feeds. Floats serve an input in F32, and the others one in BF16.
const (
	CachedFloats Feed = iota // read from the cache at each use
	Floats                   // kept in shared memory
	Pairs                    // kept in shared memory, for the tensor cores
	Whole                    // kept as whole numbers, which the tensor cores multiply with the codes as they lie
	Wide                     // read into registers once for several tiles
)

// String spells the feed for --dump-ir.
func (f Feed) String() string {
	return [...]string{"from the cache", "from shared memory", "from shared memory", "as whole numbers", "in registers"}[f]
}

// Stream is the schedule of a Product on a GPU. In a pass, a block takes some tiles through all their terms. Each
// warp copies its own part of them to a ring in shared memory, which it fills before it waits for earlier launches.
type Stream struct {
	*Product
	Feed      Feed
	RowGroups int // each has its own Blocks, which read the same weights
	Split     int // blocks in a cluster, which share the terms and then the rows
	Blocks    int // or clusters, which take the passes in turn
	Tiles     int // in a pass
	Stages    int // slots in the ring, each for a step of a tile
}

// Schedule returns the stream of a product that shares a kernel, and so the chip, with all of these.
//
// Small weights fit the rings whole, and their blocks wait beside those of other launches. Large ones fill
// the multiprocessors, since blocks that had room to spare would pile up on the first to come free.
func (p *Product) Schedule(t kernel.Target, all []*Product) Stream {
	s, tiles := p.unplaced(t, all), 0
	if s.Feed == Wide {
		return p.wide(t, all)
	}
	for _, other := range all {
		tiles += other.tiles()
	}
	// Codes take more warps than one block has.
	if half := halfShared(t); s.RowGroups > 1 || p.Weights[0].Scale != nil && tiles > t.Processors {
		s.Blocks = min(max(2*t.Processors/s.RowGroups*p.tiles()/tiles, 1), s.passes())
		if s.fit(half, mostStages); s.SharedBytes() <= half && s.Stages >= min(leastSharedStages, s.slots()) {
			return s
		}
	}
	each := ceilDiv(tiles, max(t.Processors/s.RowGroups-len(all)+1, 1))
	s.Blocks = ceilDiv(s.passes(), each)
	s.fit(t.SharedBytes, mostStages)
	return s
}

func halfShared(t kernel.Target) int { return t.SharedBytes/2 - 1<<10 }

// unplaced returns a stream with its feed and its groups of rows.
func (p *Product) unplaced(t kernel.Target, all []*Product) Stream {
	s, bytes := Stream{Product: p, RowGroups: 1, Split: 1, Tiles: 1}, 0
	for _, other := range all {
		bytes += other.tiles() * other.steps() * tileLines * stepBytes
	}
	// What a block must wait for is its input, so while the rings have room, more blocks take fewer rows.
	for p.Rows%(16*s.RowGroups) == 0 && 2*s.RowGroups*bytes <= t.Processors*halfShared(t) {
		s.RowGroups *= 2
	}
	input := s.OwnRows() * p.Depth * p.Input.DType.Size()
	kept := input <= max(min(t.SharedBytes-96<<10, 132<<10), t.SharedBytes/4)
	switch {
	case p.Input.DType != ir.BF16:
		s.Feed = map[bool]Feed{false: CachedFloats, true: Floats}[kept]
	case !kept || s.OwnRows() > 8 && input > mostCopiedBytes:
		s.Feed = Wide
	case p.Weights[0].Scale != nil && p.Rows <= mostWholeRows:
		s.Feed = Whole
	default:
		s.Feed = Pairs
	}
	return s
}

// fit gives the ring as many stages as are of use and have room.
func (s *Stream) fit(room, most int) {
	for s.Stages = min(s.slots(), most); s.Stages > 1 && s.SharedBytes() > room; {
		s.Stages--
	}
}

// Sharers returns how many blocks have the same columns.
func (s Stream) Sharers() int { return s.RowGroups * s.Split }

// OwnRows returns the rows whose results a block stores.
func (s Stream) OwnRows() int { return s.Rows / s.Sharers() }

// Width returns the columns of a pass.
func (s Stream) Width() int { return s.Tiles * tileLines / len(s.Weights) }

// FitsRing reports whether a block asks for all its weights at once.
func (s Stream) FitsRing() bool { return s.slots() <= s.Stages }

func (p *Product) tiles() int { return ceilDiv(p.Cols*len(p.Weights), tileLines) }

func (p *Product) steps() int { return ceilDiv(p.Depth, p.stepTerms()) }

func (p *Product) stepTerms() int { return stepBytes / 16 * p.Weights[0].Codes.PerVector() }

func (s Stream) passes() int { return ceilDiv(s.tiles(), s.Tiles) }

// ownPasses and slots count those of the busiest block.
func (s Stream) ownPasses() int { return ceilDiv(s.passes(), s.Blocks) }
func (s Stream) slots() int     { return s.ownPasses() * s.passSlots() }

func (s Stream) passSlots() int { return ceilDiv(s.steps(), s.Split) * s.Tiles }

// ScaleBytes returns the size of a scale if the scales are copied along with the codes, and otherwise 0.
func (s Stream) ScaleBytes() int {
	for _, w := range s.Weights {
		if !w.HasDenseScales(s.Depth) {
			return 0
		}
		// They are copied in whole words, and only lines of an odd length may start in the middle of one.
		scales, size := Widened(w.Scale).Buffer, Widened(w.Scale).DType.Size()
		if !scales.IsSettled() || scales.Bytes()%4 != 0 || s.Depth/w.Group%2 == 0 && !w.FirstScale().Times(size).MultipleOf(4) {
			return 0
		}
	}
	return Widened(s.Weights[0].Scale).DType.Size()
}

// ringBytes covers the stages, and the scales of each pass that they can belong to.
func (s Stream) ringBytes() int {
	bytes := s.Stages * stepBytes
	if s.ScaleBytes() > 0 {
		words, sets := ceilDiv(s.Depth/s.Weights[0].Group*s.ScaleBytes(), 4), min(ceilDiv(s.Stages, s.passSlots())+1, s.ownPasses())
		bytes += sets * s.Tiles * 4 * ((words+3)/8*8 + 4)
	}
	return tileLines * bytes
}

// inputBytes includes the padding that keeps two rows off the same banks, or for whole numbers their units and sums.
func (s Stream) inputBytes() int {
	switch terms := s.Weights[0].Codes.PerVector(); s.Feed {
	case Floats, Pairs:
		return s.OwnRows() * (ceilDiv(s.Depth*s.Input.DType.Size(), 128)*128 + 64)
	case Whole:
		return s.OwnRows() * ceilDiv(s.Depth, 4*terms) * 4 * (2*terms + 8)
	}
	return 0
}

// sumBytes covers the parts of a pass's sums. With room for two passes, each needs only one barrier.
func (s Stream) sumBytes() int {
	row := 4 * (s.Tiles*tileLines + 4)
	switch {
	case s.Feed == Wide: // whose warps leave theirs in the ring
		return 16 + s.Rows*row
	case s.OwnRows() <= 8:
		return 2 * warps * s.OwnRows() * row
	}
	return warps * s.OwnRows() * row
}

// SharedBytes covers the ring, the sums of a pass and of the rows, and the input.
func (s Stream) SharedBytes() int {
	return s.ringBytes() + s.sumBytes() + 4*warps*s.OwnRows()*(len(s.Places)-len(s.Weights)) + s.inputBytes()
}

// String spells the schedule for --dump-ir.
func (s Stream) String() string {
	split := map[bool]string{true: fmt.Sprintf(", terms split over %d", s.Split)}[s.Split > 1]
	return fmt.Sprintf("thin product, %d of %v, %d rows by %d columns a pass%s, %d stages, input %v",
		len(s.Weights), s.Weights[0].Codes, s.Rows/s.RowGroups, s.Width(), split, s.Stages, s.Feed)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
