package cpu

import (
	"slices"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
)

// accumulator holds a reduction's running results for one box.
type accumulator struct {
	area
	lane     simd.Lane
	elements int
	identity [1]uint64
	combine  simd.Kernel
}

// summation runs a stage that has reductions. A task takes one box of the parallel axes through
// all of the reduced ones and then stores. Where that makes too few tasks, the reduced axes are
// split by a rule that knows only the shapes, and a second phase joins the parts in order.
type summation struct {
	set          *simd.Set
	grids        []grid // of the parallel axes
	boxes        int
	chunks       grid // of the reduced axes
	splits       int
	accumulators []accumulator
	product      *product // computes the first reduction, if set
	inner        *nest    // computes the others, if set
	store        func(*worker)
}

func (c *stageCompiler) newSummation(chunks grid, splits int, grids ...grid) *summation {
	s := &summation{set: c.set, grids: grids, boxes: 1, chunks: chunks, splits: max(1, min(splits, chunks.boxes))}
	for _, g := range grids {
		s.boxes *= g.boxes
	}
	return s
}

// addAccumulator reserves room for the next reduction, laid out as the index says.
func (c *stageCompiler) addAccumulator(s *summation, dtype ir.DType, elements int, at index.Expr) location {
	number, boxes := len(s.accumulators), 0
	if s.splits > 1 {
		boxes = s.boxes * s.splits
	}
	op, lane := c.source.Reductions[number].Combine, laneOf(dtype)
	a := accumulator{area: c.newArea(elements*lane.Size(), boxes), lane: lane, elements: elements, combine: c.combiner(op, dtype)}
	setScalar(lane, unsafe.Pointer(&a.identity), 0, op.Identity(dtype))
	s.accumulators = append(s.accumulators, a)
	c.sums[number] = location{slot: a.slot, scratch: true, dtype: dtype, index: at}
	return c.sums[number]
}

// longSum is the number of terms above which f32 sums are kept in f64.
const longSum = 128

// sumType returns the type in which a reduction runs.
func (c *stageCompiler) sumType(r kernel.Reduction) ir.DType {
	dtype := r.Value.DType.Accumulator()
	switch {
	case dtype == ir.F32 && r.Combine == ir.OpAdd && c.source.Reduced.Len() > longSum:
		return ir.F64
	case dtype.IsInteger() && (r.Combine == ir.OpAdd || r.Combine == ir.OpMul):
		return ir.I64
	}
	return dtype
}

// finish compiles the reductions that have no accumulator yet and the stores.
func (c *stageCompiler) finish(s *summation, work int) []phase {
	box := sizes(s.grids...)
	if rest := c.source.Reductions[len(s.accumulators):]; len(rest) > 0 {
		// The results do not vary along other axes than these.
		used := c.usedBy(c.having(plain, left, right), c.innerRoots(rest)...)
		layout := grid{cuts: slices.DeleteFunc(slices.Clone(box), func(cut cut) bool {
			return !slices.Contains(used, cut.axis) && c.axes[cut.axis].role != scattered
		}), points: 1}
		for _, cut := range layout.cuts {
			layout.points *= cut.size
		}
		var sinks []sink
		for _, r := range rest {
			sinks = append(sinks, sink{location: c.addAccumulator(s, c.sumType(r), layout.points, layout.position(c.space)), value: r.Value, combine: r.Combine})
		}
		if axes := c.having(scattered); len(axes) > 0 {
			first := &sinks[0]
			first.offset = c.source.Destination
			first.stride, _ = c.stride(first.index, axes[0])
			layout.cuts = slices.DeleteFunc(layout.cuts, func(cut cut) bool { return cut.axis == axes[0] })
		}
		s.inner = c.newNest(sizes(layout, s.chunks), sinks)
	}
	if s.product != nil {
		s.store = c.storeBox(s.grids[1], s.grids[2])
	} else {
		s.store = c.newNest(box, c.stores()).run
	}
	outerWork := cost(c.source.Outer(), c.source.Parallel.Len())
	phases := []phase{{tasks: s.boxes * s.splits, work: work + outerWork, run: s.sum}}
	if s.splits > 1 {
		phases = append(phases, phase{tasks: s.boxes, work: outerWork + s.splits*c.source.Parallel.Len()/4, run: s.join})
	}
	return phases
}

func (c *stageCompiler) innerRoots(reductions []kernel.Reduction) []*kernel.Value {
	var roots []*kernel.Value
	for _, r := range reductions {
		roots = append(roots, r.Value)
	}
	if c.source.Destination != nil {
		roots = append(roots, c.source.Destination)
	}
	return roots
}

func (c *stageCompiler) reducePhases() []phase {
	parallel, summed := slices.Concat(c.having(scattered), c.having(plain, left, right)), c.having(reduced)
	depth, rows := c.points(summed), c.points(c.having(scattered))
	perBox := max(cost(c.source.Inner(), depth), 1)
	work := perBox * c.points(parallel) / rows
	points := tilePoints
	if work >= parallelWork && !c.inBand {
		points = min(points, taskWork/perBox+1)
	}

	// Where the reads run along a parallel axis, that axis goes last, and a box holds plenty of it.
	var sinks []sink
	for _, root := range c.innerRoots(c.source.Reductions) {
		sinks = append(sinks, sink{value: root})
	}
	free := parallel[len(c.having(scattered)):]
	probe := c.chooseTile(c.whole(slices.Concat(free, summed)).cuts, sinks)
	if i := slices.Index(free, probe.col); i >= 0 {
		copy(free[i:], free[i+1:])
		free[len(free)-1], points = probe.col, max(points, 256)
	}
	g := c.grid(free, points, 8)
	splits := 1
	if g.boxes < 32 && rows == 1 && !c.inBand {
		splits = min(64, work/taskWork) / g.boxes
	}
	chunks := c.grid(summed, ceilDiv(depth, max(splits, 1)), 16)
	return c.finish(c.newSummation(chunks, chunks.boxes, c.whole(c.having(scattered)), g), work)
}

// place gives the worker a box of the parallel axes.
func (s *summation) place(w *worker, box int) (boxes, points [3]int) {
	for i := len(s.grids) - 1; i >= 0; i-- {
		if g := &s.grids[i]; g.boxes > 1 {
			box, boxes[i] = box/g.boxes, box%g.boxes
		}
		points[i] = s.grids[i].place(w, boxes[i])
	}
	return boxes, points
}

// reset fills one box of an accumulator with the identity.
func (s *summation) reset(a *accumulator, memory unsafe.Pointer) {
	if a.identity[0] == 0 {
		clear(unsafe.Slice((*byte)(memory), a.elements*a.lane.Size()))
		return
	}
	s.set.Copy(simd.Matrix{Data: memory, Col: 1}, simd.Matrix{Data: unsafe.Pointer(&a.identity)}, 1, a.elements, a.lane.Size())
}

func (s *summation) sum(w *worker, task int) {
	box, first, end := task, 0, s.chunks.boxes
	if s.splits > 1 {
		split := task / s.boxes
		box, first, end = task%s.boxes, split*end/s.splits, (split+1)*end/s.splits
	}
	boxes, points := s.place(w, box)
	if slices.Contains(points[:len(s.grids)], 0) {
		return
	}
	for i := range s.accumulators {
		a := &s.accumulators[i]
		if memory := a.use(w, task); i > 0 || s.product == nil {
			s.reset(a, memory)
		}
	}
	begun := false
	for chunk := first; chunk < end; chunk++ {
		depth := s.chunks.place(w, chunk)
		if depth == 0 {
			continue
		}
		if s.product != nil {
			s.product.multiply(w, boxes, points, chunk, depth, begun)
		}
		if begun = true; s.inner != nil {
			s.inner.run(w)
		}
	}
	if !begun { // all its chunks lie past a length
		s.reset(&s.accumulators[0], s.accumulators[0].use(w, task))
	}
	if s.splits == 1 {
		s.store(w)
	}
}

func (s *summation) join(w *worker, box int) {
	if _, points := s.place(w, box); slices.Contains(points[:len(s.grids)], 0) {
		return
	}
	for i := range s.accumulators {
		a := &s.accumulators[i]
		total := a.use(w, box)
		for split := 1; split < s.splits; split++ {
			a.combine(total, total, a.find(w, split*s.boxes+box), nil, a.elements, 0)
		}
	}
	s.store(w)
}
