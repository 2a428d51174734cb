package cuda

import "github.com/nnc-compiler/nnc/internal/kernel"

// The constants here are cycles and rates of one multiprocessor. They are fitted to 580 timed tilings of
// 20 shapes on an H200, where the tiling predicted best took 4% longer than the best on average.
// Those for strict f32 are fitted to 266 tilings of 15 shapes, with 6%.

// cycles predicts the time of the whole product, without its launch.
func (t tiling) cycles(p problem, target kernel.Target) float64 {
	compute, traffic := t.computeCycles(p), t.copyCycles(p, 0)+t.copyCycles(p, 1)
	slab, unhidden := max(compute, traffic), 0.67*min(compute, traffic)
	if t.warpgroups {
		unhidden /= 3
	}
	latency := 780 / float64(t.buffers-1)
	if !p.access[0].copied || !p.access[1].copied {
		latency = 1000
	}

	// A block goes through its phases in turn, and other blocks on the multiprocessor fill the gaps.
	size, results, slabs := float64(p.dtype.Size()), float64(t.lines(0)*t.lines(1)), float64(t.slabs(p))
	finish := results * (float64(t.slices())*size/54 + float64(p.epilogueCost+4)/100)
	busy := 260 + (slab+58)*slabs + finish
	waits := 360 + traffic + (31+unhidden)*slabs + max(0, latency-slab)*(slabs-1) + results*size*float64(p.stores)/80
	inTurn := ceilDiv(t.blocks(p), p.processors)
	together := min(inTurn, t.blocksPerProcessor(p, target))
	return float64(inTurn)*busy + float64(ceilDiv(inTurn, together))*waits*(0.5+0.5/float64(together))
}

// computeCycles returns how long a slab keeps the busiest of the schedulers, the arithmetic units and shared memory.
func (t tiling) computeCycles(p problem) float64 {
	words, warps := float64(p.dtype.Size()/4), float64(t.warps[0]*t.warps[1])
	rows, cols := float64(t.each[0]), float64(t.each[1])
	fetch := t.fetchCycles(p, 0) + t.fetchCycles(p, 1)
	if !p.tensor {
		fetch *= 1.8
	}
	var issue, math, shared float64 // for a warp and one step of depth
	switch {
	case t.warpgroups:
		math, shared = cols/13, (8+cols)/32
	case p.panel != p.dtype:
		reads := (rows + cols/2) / 16
		issue, math, shared = (reads+rows*cols/16)/4, rows*cols/8.7, 4*reads
	case t.widens:
		conversions := (4.1*rows + 2*cols) / 8
		issue = (conversions + t.tensorReads(p, 0) + t.tensorReads(p, 1) + rows*cols/4) / 4
		math, shared = max(1.17*rows*cols, 1.9*conversions), conversions
	case t.tensor:
		values := (4*rows + 2*cols) / 8
		issue, math, shared = (values+t.tensorReads(p, 0)+t.tensorReads(p, 1)+rows*cols/8)/4, rows*cols/3.7*words*words*words, values*words
	default:
		reads := t.scalarReads(p, 0) + t.scalarReads(p, 1)
		issue, math, shared = (rows*cols+reads)/3.24, rows*cols/4*words, 2*reads
	}
	steps := warps * float64(t.depth)
	return max(steps*issue+fetch, steps*math, steps*shared*1.06)
}

// fetchCycles returns the schedulers' time for bringing in a slab of an operand.
func (t tiling) fetchCycles(p problem, side int) float64 {
	a, deal := p.access[side], t.dealing(p, side)
	instructions := float64(a.cost) + 4.6 + 3*float64(a.divisions)*deal.freshAddresses()
	if !a.copied && p.depth%t.depth != 0 { // every slab tests for the end
		instructions += 6
	}
	return float64(deal.rounds()) * instructions * threads / 128
}

// copyCycles returns the time for which a slab of an operand occupies the path from the L2 cache.
// A run costs more where it ends within a cache line, in global or in shared memory.
func (t tiling) copyCycles(p problem, side int) float64 {
	a, run, runs := p.access[side], t.lines(side)*p.panel.Size(), t.depth
	if a.alongDepth {
		run, runs = t.depth*p.panel.Size(), t.lines(side)
	}
	bytes, lines := float64(roundUp(run, 32)), float64(run)/128+1
	switch {
	case t.piece(p, side) > 0 || run%128 == 0 && t.panelStride(p, side)*p.panel.Size() == run:
		lines = float64(ceilDiv(run, 128))
	case a.alongDepth && a.copied:
		bytes *= 1.5
	}
	return float64(runs) * (bytes/177 + 1.09*lines)
}

// scalarReads returns a thread's reads of one panel for each step of depth.
func (t tiling) scalarReads(p problem, side int) float64 {
	wide, count := 16/p.dtype.Size(), t.each[side]
	if p.access[side].alongDepth {
		return float64(count) / float64(wide)
	}
	return float64(count/wide + count%wide/2 + count%2)
}

// tensorReads is scalarReads for fragments.
func (t tiling) tensorReads(p problem, side int) float64 {
	values := float64(t.each[side]*t.lanes[side]) / 32
	if p.access[side].alongDepth && p.dtype.Size() == 4 {
		return values / 4
	}
	return values
}
