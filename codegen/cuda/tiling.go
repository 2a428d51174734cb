package cuda

import (
	"cmp"
	"fmt"
	"slices"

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
	stores       int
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
	tensor  bool
	each    [2]int // results of a thread, or fragments of a warp
	lanes   [2]int // threads of a warp, or lines of a fragment
	warps   [2]int
	depth   int // of a slab
	buffers int
}

func (t tiling) String() string {
	unit := "registers"
	if t.tensor {
		unit = "fragments"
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

// oddMultiple rounds n up to an odd multiple of unit, the stride that spreads rows over all banks.
func oddMultiple(n, unit int) int { return (ceilDiv(n, unit) | 1) * unit }

func (t tiling) panelStride(p problem, side int) int {
	switch {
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
	count := words*t.each[0]*t.each[1] + 4*(t.each[0]+t.each[1])
	if t.tensor {
		count = words * (4*t.each[0]*t.each[1] + 6*t.each[0] + 3*t.each[1])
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
	tiles := t.tiles(p)
	useful := max(2, ceilDiv(p.batch*tiles[0]*tiles[1], target.Processors))
	return min(4, useful, 255/t.registers(p), (target.SharedBytes+1024)/(t.sharedBytes(p)+1024), target.SharedBytes/t.sharedBytes(p))
}

// cycles predicts the time of the whole product.
func (t tiling) cycles(p problem, target kernel.Target) float64 {
	const cacheBytes = 40 // that a multiprocessor gets from L2 in a cycle
	size, narrow, warps := float64(p.dtype.Size()), float64(p.panel.Size()), float64(t.warps[0]*t.warps[1])
	rows, cols := float64(t.each[0]), float64(t.each[1])

	// What one step of depth keeps busy: the four schedulers, the arithmetic units and shared memory.
	var issue, math, shared float64
	switch {
	case p.panel != p.dtype:
		reads := (rows + cols/2) / 16
		issue, math, shared = warps*(reads+rows*cols/16)/4, warps*rows*cols/16*1.6, warps*reads*4
	case t.tensor:
		reads := (4*rows + 2*cols) / 8
		issue, math, shared = warps*(2*reads+rows*cols/8)/4, warps*rows*cols/8*1.7*(size/4)*(size/4)*(size/4), warps*reads*size/4
	default:
		reads := t.scalarReads(p, 0) + t.scalarReads(p, 1)
		issue, math, shared = warps*(rows*cols+reads)/4, warps*rows*cols/4*size/4, warps*reads*2.5
	}
	traffic := 0.0
	for side, a := range p.access {
		deal := t.dealing(p, side)
		vectors := float64(deal.rounds()*threads) / float64(t.depth)
		issue += vectors * (float64(a.cost+3) + 3*float64(a.divisions)*deal.freshAddresses()) / 128
		shared += vectors * max(1, float64(a.width)*narrow/4) / 32
		run := map[bool]int{true: t.depth, false: t.lines(side)}[a.alongDepth] * p.panel.Size()
		traffic += float64(t.lines(side)) * narrow / cacheBytes * float64(roundUp(run, 32)+16) / float64(run)
	}
	step := max(issue, math, shared, traffic) + 0.1*(issue+shared+traffic)

	// A block goes through its phases in turn, and other blocks on the multiprocessor fill the gaps.
	tiles, results, slabs, depth := t.tiles(p), float64(t.lines(0)*t.lines(1)), float64(t.slabs(p)), float64(t.depth)
	finish := results * (float64(t.slices())*size/64 + float64(p.epilogueCost+4)/128)
	written := results * size * float64(p.stores) / cacheBytes
	waits := 1500 + 80*slabs + traffic*depth + written
	if !p.access[0].copied || !p.access[1].copied {
		waits += (700 + traffic*depth) * (slabs - 1)
	} else {
		waits += max(0, 700/float64(t.buffers-1)-step*depth) * (slabs - 1)
	}
	busy := 300 + (step*depth+30)*slabs + finish
	inTurn := ceilDiv(p.batch*tiles[0]*tiles[1], target.Processors)
	together := float64(min(inTurn, t.blocksPerProcessor(p, target)))
	return float64(inTurn) * (max(busy, traffic*slabs*depth+written) + waits/together*(0.5+0.5/together))
}

// scalarReads returns a thread's reads of one panel for each step of depth.
func (t tiling) scalarReads(p problem, side int) float64 {
	wide, count := 16/p.dtype.Size(), t.each[side]
	if p.access[side].alongDepth {
		return float64(count) / float64(wide)
	}
	return float64(count/wide + count%wide/2 + count%2)
}

// candidates lists the tilings that fit the device, with the best slab depth of each shape, best predicted first.
func candidates(p problem, target kernel.Target) []tiling {
	type rated struct {
		tiling
		cycles float64
	}
	var all []rated
	consider := func(t tiling) {
		if t.lines(0) >= 2*max(p.lines[0], 16) || t.lines(1) >= 2*max(p.lines[1], 16) {
			return
		}
		least := t.slices() * 16 / p.dtype.Size()
		if t.tensor {
			least = t.slices() * 32 / min(4, p.panel.Size())
		}
		best := rated{}
		for _, depth := range []int{8, 16, 32, 64, 128, 256, min(p.depth, 64)} {
			if t.depth = roundUp(depth, least); t.depth > 8*least {
				continue
			}
			t.buffers = max(2, min(t.slabs(p)+1, 6, min(target.SharedBytes, 100<<10)/t.slabBytes(p)))
			if !p.access[0].copied || !p.access[1].copied {
				t.buffers = 2
			}
			if t.blocksPerProcessor(p, target) > 0 {
				if cycles := t.cycles(p, target); best.cycles == 0 || cycles < best.cycles {
					best = rated{t, cycles}
				}
			}
		}
		if best.cycles > 0 {
			all = append(all, best)
		}
	}
	for _, warps := range [][2]int{{1, 1}, {1, 2}, {2, 1}, {2, 2}, {1, 4}, {4, 1}, {2, 4}, {4, 2}, {1, 8}, {8, 1}} {
		for rows := 1; rows <= 12; rows++ {
			for cols := 1; cols <= 13; cols++ {
				each := [2]int{rows, cols}
				if p.tensor && rows <= 5 && (p.panel == p.dtype || cols%2 == 0) {
					consider(tiling{tensor: true, each: each, lanes: [2]int{16, 8}, warps: warps})
				}
				if !p.tensor && rows*cols <= 104 {
					consider(tiling{each: each, lanes: [2]int{4, 8}, warps: warps})
					consider(tiling{each: each, lanes: [2]int{8, 4}, warps: warps})
				}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b rated) int { return cmp.Compare(a.cycles, b.cycles) })
	tilings := make([]tiling, min(len(all), 32))
	for i := range tilings {
		tilings[i] = all[i].tiling
	}
	return tilings
}

func (g *generator) tilingFor(p problem) tiling {
	if t, ok := g.tilings[p]; ok {
		return t
	}
	options, choice := candidates(p, g.plan.Target), 0
	if g.pick != nil {
		names := make([]string, len(options))
		for i, t := range options {
			names[i] = t.String()
		}
		choice = max(0, min(g.pick(fmt.Sprint(p), names), len(options)-1))
	}
	g.tilings[p] = options[choice]
	return options[choice]
}
