package cuda

import (
	"fmt"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// problem is all that the choice of a tiling depends on. Side 0 is A and side 1 is B.
type problem struct {
	batch, depth int
	lines        [2]int
	dtype        ir.DType // of the sums
	panel        ir.DType // of the operands in shared memory
	tensor       bool     // tensor cores are precise enough
	access       [2]access
	epilogueCost int
	stores       int // and loads of the same size, in the epilogue
	processors   int // that are the product's to fill
	together     int // blocks that share a multiprocessor, if another product of the kernel has settled that
}

// access is how an operand reaches its panel.
type access struct {
	alongDepth bool // neighbouring threads and lanes go along the summed axis
	width      int
	copied     bool // asynchronously, with no register on the way
	cost       int  // instructions for each vector
	divisions  int  // in its address
	lineLoads  int  // other loads, which stay the same along a line
}

func (a access) widths() (line, depth int) {
	if a.alongDepth {
		return 1, a.width
	}
	return a.width, 1
}

// tiling is the schedule of a product; see product.cuh.
type tiling struct {
	tensor     bool
	warpgroups bool   // the tensor cores read the panels themselves
	widens     bool   // f32 operands are summed on the f64 tensor cores
	each       [2]int // results of a thread, or fragments of a warp
	lanes      [2]int // threads of a warp, or lines of a fragment
	warps      [2]int
	depth      int // of a slab
	buffers    int
}

func (t tiling) String() string {
	unit := "registers"
	if t.tensor {
		unit = "fragments"
	}
	if t.widens {
		unit = "f64 fragments"
	}
	if t.warpgroups {
		unit = "warpgroup fragments"
	}
	return fmt.Sprintf("tile %dx%dx%d, %dx%d %s on %dx%d lanes, warps %dx%dx%d, %d buffers",
		t.lines(0), t.lines(1), t.depth, t.each[0], t.each[1], unit, t.lanes[0], t.lanes[1], t.warps[0], t.warps[1], t.slices(), t.buffers)
}

func (t tiling) lines(side int) int  { return t.each[side] * t.lanes[side] * t.warps[side] }
func (t tiling) slices() int         { return threads / 32 / (t.warps[0] * t.warps[1]) }
func (t tiling) slabs(p problem) int { return ceilDiv(p.depth, t.depth) }

func (t tiling) tiles(p problem) [2]int {
	return [2]int{ceilDiv(p.lines[0], t.lines(0)), ceilDiv(p.lines[1], t.lines(1))}
}

func (t tiling) blocks(p problem) int {
	tiles := t.tiles(p)
	return p.batch * tiles[0] * tiles[1]
}

// oddMultiple rounds n up to an odd multiple of unit, the stride that spreads rows over all banks.
func oddMultiple(n, unit int) int { return (ceilDiv(n, unit) | 1) * unit }

// piece returns the elements in 16 bytes if the panel's lines permute such pieces, or 0 if they are padded.
func (t tiling) piece(p problem, side int) int {
	bytes, a := t.depth*p.panel.Size(), p.access[side]
	if !a.alongDepth || bytes != 32 && bytes != 64 && bytes%128 != 0 || !t.warpgroups && (!a.copied || t.tensor && p.dtype == ir.F64) {
		return 0
	}
	return 16 / p.panel.Size()
}

func (t tiling) panelStride(p problem, side int) int {
	switch {
	case t.piece(p, side) > 0:
		return t.depth
	case t.warpgroups:
		return t.lines(side)
	case p.access[side].alongDepth && p.panel != p.dtype:
		return oddMultiple(t.depth, 8)
	case p.access[side].alongDepth && t.tensor:
		return oddMultiple(t.depth, 4)
	case p.access[side].alongDepth:
		return oddMultiple(t.depth, 16/p.dtype.Size())
	case t.tensor:
		return oddMultiple(t.lines(side), 32/p.dtype.Size())
	}
	return t.lines(side)
}

// dealing returns how the threads share a slab of an operand. Where there are
// loads to save by it, a thread keeps to one line.
func (t tiling) dealing(p problem, side int) dealing {
	a := p.access[side]
	if !a.alongDepth {
		return dealOut(t.lines(side)/a.width, t.depth, threads)
	}
	most := threads
	if a.lineLoads > 0 {
		most = max(8, threads/ceilPowerOfTwo(t.lines(side)))
	}
	return dealOut(t.depth/a.width, t.lines(side), most)
}

func (t tiling) resultStride() int { return oddMultiple(t.lines(1), t.lanes[1]) }

func (t tiling) slabBytes(p problem) int {
	elements := 0
	for side, a := range p.access {
		if a.alongDepth {
			elements += t.lines(side) * t.panelStride(p, side)
		} else {
			elements += t.depth * t.panelStride(p, side)
		}
	}
	return elements * p.panel.Size()
}

func (t tiling) sharedBytes(p problem) int {
	return max(min(t.buffers, t.slabs(p))*t.slabBytes(p), t.slices()*t.lines(0)*t.resultStride()*p.dtype.Size())
}

// registers estimates what a thread needs.
func (t tiling) registers(p problem) int {
	words := p.dtype.Size() / 4
	count := words*t.each[0]*t.each[1] + 4*min(t.each[0], t.each[1]) + 2*max(t.each[0], t.each[1]) + 4
	if t.tensor {
		count = words * (4*t.each[0]*t.each[1] + 6*t.each[0] + 3*t.each[1])
	}
	if t.widens {
		count = 8*t.each[0]*t.each[1] + min(8*t.each[0]+4+2*t.each[1], 4*t.each[1]+8+4*t.each[0]) + 4
	}
	if t.warpgroups {
		count = 4 * t.each[1]
	}
	for side, a := range p.access {
		perVector := 1
		if !a.copied {
			perVector += ceilDiv(a.width*p.panel.Size(), 4)
		}
		count += perVector*t.dealing(p, side).rounds() + a.lineLoads
	}
	return count + 24
}

func (t tiling) blocksPerProcessor(p problem, target kernel.Target) int {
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
