package tma

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// Schedule says how a product runs. Each block stays for many tiles. One thread of it, the producer, fills
// a ring of stages with boxes, and two warpgroups, the consumers, multiply them and run the epilogue.
type Schedule struct {
	*Product
	Tile     [2]int // rows and columns
	Box      Box    // of a tile and a step
	PingPong bool   // the consumers take tiles in turn, so that one's epilogue hides behind the other's products; else they share each
	Cluster  [2]int // blocks along each side; a pair along one side shares the other side's operand
	Stages   int
	Group    int // row tiles that go through all the columns together, so that their operand stays in the cache
	Blocks   int
	Epilogue Epilogue

	Maps   [2]kernel.TensorMap
	Copies [2][]Copy
	Cycles float64 // predicted
}

// Epilogue sums up what becomes of each result.
type Epilogue struct {
	Instructions int
	Bytes        int  // read and written
	Loaded       int  // of those, read
	WideStreams  bool // some of them are of more than 16 bits
	Rounded      bool // it needs the result only in bf16
	Columns      int  // f32 vectors with a value for each column, such as a bias
	Totals       int  // sums over rows
	TotalParts   int  // the most blocks that may work on a column, if there are Totals
}

// Sizes of a block.
const (
	Consumers     = 2
	ConsumerWarps = 4 * Consumers
	barrierBytes  = 256
	mostStages    = 8
	mostColumns   = 8
)

func (s *Schedule) String() string {
	consumers := "cooperative"
	if s.PingPong {
		consumers = "ping-pong"
	}
	return fmt.Sprintf("tile %dx%d, %s, cluster %dx%d, %d stages, %d blocks", s.Tile[0], s.Tile[1], consumers, s.Cluster[0], s.Cluster[1], s.Stages, s.Blocks)
}

// For returns the same schedule for a product of the same description.
func (s *Schedule) For(p *Product) *Schedule {
	same := *s
	same.Product, same.Maps[0].Buffer, same.Maps[1].Buffer = p, p.Operands[0].Buffer, p.Operands[1].Buffer
	return &same
}

// Teams returns how many tiles a block works on at a time.
func (s *Schedule) Teams() int {
	if s.PingPong {
		return Consumers
	}
	return 1
}

// Bands returns how many runs of 64 rows a consumer has.
func (s *Schedule) Bands() int { return s.Tile[0] * s.Teams() / Consumers / 64 }

// Sums returns the results that a thread holds.
func (s *Schedule) Sums() int { return s.Bands() * s.Tile[1] / 2 }

// ClusterBlocks returns the size of a cluster.
func (s *Schedule) ClusterBlocks() int { return s.Cluster[0] * s.Cluster[1] }

// Tiles returns how many tiles of whole clusters cover a side.
func (s *Schedule) Tiles(side int) int { return ceilDiv(s.Box.Count(s.Lines[side]), s.Cluster[side]) }

// Items returns how many tiles of whole clusters there are.
func (s *Schedule) Items() int { return extent(s.Batch) * s.Parts * s.Tiles(0) * s.Tiles(1) }

// Steps returns the steps of the whole sum.
func (s *Schedule) Steps() int { return s.Box.Count(s.Depth) }

// Slices returns how many instructions, each 32 bytes deep, a step takes for a band.
func (s *Schedule) Slices() int {
	if a := last(s.Depth); s.Box.Along(a) == s.rowLength() {
		return min(4, ceilDiv(4*a.Extent, s.rowLength()))
	}
	return 4
}

// StageBytes returns the size of one stage of the ring.
func (s *Schedule) StageBytes() int { return (s.Tile[0] + s.copiedCols()) * kernel.MapRowBytes }

// copiedCols returns the columns in a stage. Boxes that run along them are copied whole.
func (s *Schedule) copiedCols() int {
	if s.Operands[1].AlongDepth {
		return s.Tile[1]
	}
	return ceilDiv(s.Tile[1], s.rowLength()) * s.rowLength()
}

// StepBytes returns what arrives in a stage.
func (s *Schedule) StepBytes() (bytes int) {
	for side, m := range s.Maps {
		bytes += len(s.Copies[side]) * m.BoxBytes() * s.Cluster[1-side]
	}
	return bytes
}

// NeedsZeros reports whether an instruction reads further along a row than copies write.
func (s *Schedule) NeedsZeros() bool {
	return slices.ContainsFunc([]int{0, 1}, func(side int) bool {
		return s.Operands[side].AlongDepth && 4*s.rowPlaces(side) < s.Slices()*s.rowLength()
	})
}

// KeepsColumns reports whether all the tiles of a block have the same columns.
func (s *Schedule) KeepsColumns() bool {
	return len(s.Batch) == 0 && (s.Tiles(1) == 1 || s.Group == 1 && s.Blocks/s.ClusterBlocks()%s.Tiles(1) == 0)
}

// Chunk returns the columns that a warp takes through the epilogue at a time, for 16 rows.
func (s *Schedule) Chunk() int {
	if s.Tile[1]%64 != 0 || s.Sums() > 128 && s.Epilogue.Bytes > 4 || s.Epilogue.Bytes > 16 {
		return 32
	}
	return 64
}

// StagingBytes returns the shared memory through which a warp turns a chunk into rows.
func (s *Schedule) StagingBytes() int {
	if s.Epilogue.Rounded {
		return 16 * s.Chunk() * 2
	}
	return 16 * s.Chunk() * 4
}

// A block's shared memory holds the ring; each warp's staging, column vectors and totals; and the barriers.
func (s *Schedule) StagingAt() int { return s.Stages * s.StageBytes() }
func (s *Schedule) ColumnsAt() int { return s.StagingAt() + ConsumerWarps*s.StagingBytes() }
func (s *Schedule) TotalsAt() int {
	return s.ColumnsAt() + ConsumerWarps*s.Epilogue.Columns*s.Tile[1]*4
}
func (s *Schedule) BarriersAt() int {
	return s.TotalsAt() + ConsumerWarps*s.Epilogue.Totals*s.Tile[1]*4
}
func (s *Schedule) SharedBytes() int { return s.BarriersAt() + barrierBytes }

// Threads returns the size of a block. Only a whole warpgroup can hand its registers to others.
func (s *Schedule) Threads() int {
	if producer, _ := s.Registers(); producer > 0 {
		return 128 * (Consumers + 1)
	}
	return 128*Consumers + 32
}

// Registers returns what a thread of each role has, or zeros if an even share is enough.
func (s *Schedule) Registers() (producer, consumer int) {
	switch {
	case s.Sums() <= 64:
		return 0, 0
	case s.Sums() <= 128:
		return 40, 232
	}
	return 24, 240
}

// UnrolledPieces returns by how much the loop over a tile's pieces is unrolled. Unrolling takes
// long to compile, but frees each piece's registers for the next.
func (s *Schedule) UnrolledPieces() int {
	if s.Sums() > 128 || s.Epilogue.Instructions+s.Epilogue.Bytes <= 6 {
		return s.Bands() * s.Tile[1] / s.Chunk()
	}
	return 1
}

// spareRegisters returns what a thread has for the loads of its epilogue.
func (s *Schedule) spareRegisters() int {
	_, own := s.Registers()
	return cmp.Or(own, 168) - s.Sums() - 36
}

// ReadsAhead reports whether the epilogue's loads run one pass ahead of their use, in a second set of registers.
func (s *Schedule) ReadsAhead() bool { return s.spareRegisters() >= 2*8*s.Epilogue.Loaded/4+16 }

// ResultsAtOnce returns the results of one pass of a thread, whose loads overlap.
func (s *Schedule) ResultsAtOnce() int {
	bytes := max(s.Epilogue.Loaded, s.Epilogue.Bytes-s.Epilogue.Loaded)
	if s.ReadsAhead() {
		bytes += s.Epilogue.Loaded
	}
	results := 32
	for results > 8 && (results*bytes/4 > max(s.spareRegisters(), 24)) {
		results /= 2
	}
	return results
}

// IsStream reports whether v loads a tensor about as large as the stage's result.
func IsStream(s *kernel.Stage, v *kernel.Value) bool {
	return v.Kind == kernel.Load && 4*v.Buffer.Len >= s.Parallel.Len()
}

// EpilogueOf looks at a stage's stores.
func EpilogueOf(s *kernel.Stage) Epilogue {
	e := Epilogue{Rounded: true}
	isSum := func(v *kernel.Value) bool { return v.Kind == kernel.Reduced }
	for _, v := range s.Outer() {
		switch {
		case v.Kind != kernel.Load:
			e.Instructions += v.Cost()
		case IsStream(s, v):
			e.Loaded += v.DType.Size()
			e.addStream(v.DType)
		case v.DType == ir.F32 && len(v.Args)+len(v.Guard) == 0 && v.Index.Uses(kernel.ParallelVar(len(s.Parallel)-1)):
			e.Columns = min(e.Columns+1, mostColumns)
		}
		e.Rounded = e.Rounded && (!slices.ContainsFunc(v.Args, isSum) || v.Op == ir.OpCast && v.DType == ir.BF16)
	}
	for _, store := range s.Stores {
		if e.Rounded = e.Rounded && !isSum(store.Value); store.Parts > 0 {
			e.Totals, e.TotalParts = e.Totals+1, store.Parts
		} else {
			e.addStream(store.Buffer.DType)
		}
	}
	return e
}

// mostSums returns how many results a thread may hold. Over 128 leave room only for a short epilogue.
func (e Epilogue) mostSums() int {
	if e.Instructions <= 12 && e.Loaded <= 4 && e.Totals == 0 {
		return 192
	}
	return 128
}

func (e *Epilogue) addStream(d ir.DType) {
	e.Bytes, e.WideStreams = e.Bytes+d.Size(), e.WideStreams || d.Size() > 2
}

// Schedules lists the ways to run p, fastest predicted first. It is empty if no box suits the operands.
func (p *Product) Schedules(e Epilogue, t kernel.Target) []*Schedule {
	depth := p.depthBox()
	if depth == nil {
		return nil
	}
	var all []*Schedule
	rowBoxes := map[int]Box{64: p.lineBox(0, 64), 128: p.lineBox(0, 128), 256: p.lineBox(0, 256)}
	for cols := 32; cols <= 256; cols += 32 {
		colBox := p.lineBox(1, cols)
		for rows := 64; rows <= 256 && colBox != nil; rows *= 2 {
			if rowBoxes[rows] == nil {
				continue
			}
			box := maps.Clone(depth)
			maps.Copy(box, rowBoxes[rows])
			maps.Copy(box, colBox)
			for _, cluster := range [][2]int{{1, 1}, {2, 1}, {1, 2}} {
				for _, pingPong := range []bool{false, true} {
					s := &Schedule{Product: p, Tile: [2]int{rows, cols}, Box: box, PingPong: pingPong, Cluster: cluster, Epilogue: e}
					if s.fit(t) {
						all = append(all, s)
					}
				}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *Schedule) int { return cmp.Compare(a.Cycles, b.Cycles) })
	return all
}

// ForCrowd returns the one of all the product's schedules that takes the least of the chip's time, and
// still fills an eighth of it. Only sums over rows depend on the schedule.
func (s *Schedule) ForCrowd(all []*Schedule, t kernel.Target) *Schedule {
	if s.Epilogue.Totals > 0 {
		return s
	}
	spent := func(s *Schedule) float64 { return float64(s.Blocks) * s.Cycles }
	best := s
	for _, other := range all {
		if other.Blocks >= t.Processors/8 && spent(other) < spent(best) {
			best = other
		}
	}
	return best
}

// fit fills in the rest of a schedule, and reports whether it can run.
func (s *Schedule) fit(t kernel.Target) bool {
	if s.Bands() < 1 || s.Bands() > 2 || s.Sums() > s.Epilogue.mostSums() || s.ClusterBlocks() > min(t.LargestCluster(), t.Processors) ||
		s.Cluster[0] > s.Box.Count(s.Lines[0]) || s.Cluster[1] > s.Box.Count(s.Lines[1]) {
		return false
	}
	clusters := min(s.Items(), t.Processors/s.ClusterBlocks())
	if s.Epilogue.Totals > 0 { // each block keeps to its columns
		clusters = min(clusters/s.Tiles(1), s.Epilogue.TotalParts/s.Cluster[0]) * s.Tiles(1)
	}
	if clusters == 0 {
		return false
	}
	s.Blocks = clusters * s.ClusterBlocks()
	work := ceilDiv(s.Items(), clusters) * ceilDiv(s.Steps(), s.Parts)
	if s.Stages = min(mostStages, max(2, work), (t.SharedBytes-s.SharedBytes())/s.StageBytes()); s.Stages < min(3, max(2, work)) {
		return false
	}
	for side := range s.Maps {
		var ok bool
		if s.Maps[side], s.Copies[side], ok = s.copies(side); !ok {
			return false
		}
	}
	s.Group, s.Cycles = s.group(t), s.predict(t)*s.likelyShare(s.clusterBox())
	return true
}

// group lets the blocks sweep the smaller operand again and again if the cache holds it, and else work on a square of tiles.
func (s *Schedule) group(t kernel.Target) int {
	bytes := func(side int) int {
		return min(s.Operands[side].Buffer.Bytes(), s.operandBytes(side)) / extent(s.Batch) / s.Parts
	}
	switch {
	case s.Epilogue.Totals > 0 || !t.Uncached(4*bytes(1)):
		return 1
	case !t.Uncached(2 * bytes(0)):
		return s.Tiles(0)
	}
	group := min(s.Tiles(0), 16/s.Cluster[0])
	for s.Tiles(0)%group != 0 {
		group--
	}
	return group
}

func (p *Product) operandBytes(side int) int {
	return extent(p.Batch) * extent(p.Lines[side]) * extent(p.Depth) * p.Operands[side].Buffer.DType.Size()
}
