package schedule

import (
	"fmt"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// Problem is all that the choice of a tiling depends on. Side 0 is A and side 1 is B.
type Problem struct {
	Batch, Depth int
	Lines        [2]int
	DType        ir.DType // of the sums
	Panel        ir.DType // of the operands in shared memory
	tensor       bool     // tensor cores are precise enough
	Access       [2]Access
	padding      padding
	epilogueCost int
	stores       int // and loads of the same size, in the epilogue
	processors   int // that are the product's to fill
	together     int // blocks that share a multiprocessor, if another product of the kernel has settled that
}

// Tiling lays a block's tile over its threads. The warps form a grid, and if they are more than
// that needs, several such grids each take a slice of every k-tile.
type Tiling struct {
	Tensor  bool
	Widens  bool   // f32 operands are summed on the f64 tensor cores
	Each    [2]int // results of a thread, or fragments of a warp
	Lanes   [2]int // threads of a warp, or lines of a fragment
	Warps   [2]int
	Depth   int // of a k-tile
	Buffers int // k-tiles in shared memory: the stages of the pipeline

	// If Turns is above 1, each warp sums that many slices one after another, where another tiling has warps
	// for each. Slice s has runs s, s + Turns, and so on, of Run steps each. See product_turns.cuh.
	Turns, Run int
}

func (t Tiling) String() string {
	unit := "registers"
	if t.Tensor {
		unit = "fragments"
	}
	if t.Widens {
		unit = "f64 fragments"
	}
	return fmt.Sprintf("tile %dx%dx%d, %dx%d %s on %dx%d lanes, warps %dx%dx%d, %d buffers%s",
		t.Lines(0), t.Lines(1), t.Depth, t.Each[0], t.Each[1], unit, t.Lanes[0], t.Lanes[1], t.Warps[0], t.Warps[1], t.Slices(), t.Buffers,
		mention(t.Turns > 1, "%d turns in runs of %d", t.Turns, t.Run))
}

func (t Tiling) Lines(side int) int { return t.Each[side] * t.Lanes[side] * t.Warps[side] }
func (t Tiling) Slices() int        { return threads / 32 / (t.Warps[0] * t.Warps[1]) }

func (t Tiling) KTiles(p Problem) int {
	return ceilDiv(roundUp(p.Depth, max(1, t.Turns*t.Run)), t.Depth)
}

func (t Tiling) Tiles(p Problem) [2]int {
	return [2]int{ceilDiv(p.Lines[0], t.Lines(0)), ceilDiv(p.Lines[1], t.Lines(1))}
}

func (t Tiling) blocks(p Problem) int {
	tiles := t.Tiles(p)
	return p.Batch * tiles[0] * tiles[1]
}

// oddMultiple rounds n up to an odd multiple of unit, the stride that spreads rows over all banks.
func oddMultiple(n, unit int) int { return (ceilDiv(n, unit) | 1) * unit }

// Piece returns the elements in 16 bytes if the panel's lines permute such pieces, or 0 if they are padded.
func (t Tiling) Piece(p Problem, side int) int {
	bytes, a := t.Depth*p.Panel.Size(), p.Access[side]
	if !a.AlongDepth || bytes != 32 && bytes != 64 && bytes%128 != 0 || !a.Copied || t.Tensor && p.DType == ir.F64 {
		return 0
	}
	return 16 / p.Panel.Size()
}

func (t Tiling) PanelStride(p Problem, side int) int {
	switch {
	case t.Piece(p, side) > 0:
		return t.Depth
	case p.Access[side].AlongDepth && p.Panel != p.DType:
		return oddMultiple(t.Depth, 8)
	case p.Access[side].AlongDepth && t.Tensor:
		return oddMultiple(t.Depth, 4)
	case p.Access[side].AlongDepth:
		return oddMultiple(t.Depth, 16/p.DType.Size())
	case t.Tensor:
		return oddMultiple(t.Lines(side), 32/p.DType.Size())
	}
	return t.Lines(side)
}

// threadMap returns how the threads share a k-tile of an operand. Where there are
// loads to save by it, a thread keeps to one line.
func (t Tiling) threadMap(p Problem, side int) ThreadMap {
	a := p.Access[side]
	if !a.AlongDepth {
		return MapThreads(t.Lines(side)/a.Width, t.Depth, threads)
	}
	most := threads
	if a.LineLoads > 0 {
		most = max(8, threads/ceilPowerOfTwo(t.Lines(side)))
	}
	return MapThreads(t.Depth/a.Width, t.Lines(side), most)
}

func (t Tiling) ResultStride() int { return oddMultiple(t.Lines(1), t.Lanes[1]) }

func (t Tiling) kTileBytes(p Problem) int {
	elements := 0
	for side, a := range p.Access {
		if a.AlongDepth {
			elements += t.Lines(side) * t.PanelStride(p, side)
		} else {
			elements += t.Depth * t.PanelStride(p, side)
		}
	}
	return elements * p.Panel.Size()
}

func (t Tiling) sharedBytes(p Problem) int {
	return max(min(t.Buffers, t.KTiles(p))*t.kTileBytes(p), t.Slices()*t.Lines(0)*t.ResultStride()*p.DType.Size())
}

// registers estimates what a thread needs.
func (t Tiling) registers(p Problem) int {
	words := p.DType.Size() / 4
	count := words*t.Each[0]*t.Each[1] + 4*min(t.Each[0], t.Each[1]) + 2*max(t.Each[0], t.Each[1]) + 4
	if t.Tensor {
		count = words * (4*t.Each[0]*t.Each[1] + 6*t.Each[0] + 3*t.Each[1])
	}
	if t.Widens {
		count = 8*t.Each[0]*t.Each[1] + min(8*t.Each[0]+4+2*t.Each[1], 4*t.Each[1]+8+4*t.Each[0]) + 4
	}
	if t.Turns > 1 {
		count += words * t.Lines(0) * t.Lines(1) / threads
	}
	for side, a := range p.Access {
		perVector := 1
		if !a.Copied {
			perVector += ceilDiv(a.Width*p.Panel.Size(), 4)
		}
		count += perVector*t.threadMap(p, side).Rounds() + a.LineLoads
	}
	return count + 24
}

func (t Tiling) blocksPerProcessor(p Problem, target kernel.Target) int {
	useful := max(2, ceilDiv(t.blocks(p), p.processors))
	fit := min(256/(t.registers(p)+1), (target.SharedBytes+1024)/(t.sharedBytes(p)+1024))
	switch {
	case p.together == 0:
		return min(4, useful, fit)
	case fit < p.together:
		return 0
	}
	return p.together
}
