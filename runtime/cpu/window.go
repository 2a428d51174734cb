package cpu

import (
	"math"
	"slices"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
	"github.com/nnc-compiler/nnc/runtime/internal/window"
)

// convolution runs a stage that slides. A task sums a box of rows and columns, reading x where it
// lies through a pointer for each row and tap, and then stores.
type convolution struct {
	rows, cols grid
	colsFirst  bool // neighbouring tasks share their weights, and not their rows
	sums       area
	stride     int // between the rows of sums
	slide      func(w *worker, sums simd.Matrix, colBox int) (stored bool)
	exact      bool                         // slide can store the results itself
	output     func(*worker) *window.Output // where it does so, if the stores allow it
	finish     func(*worker)
}

// slidingPhases returns nil if the stage does not slide.
func (c *stageCompiler) slidingPhases() []phase {
	s := c.findSliding()
	if s == nil {
		return nil
	}
	shape := window.Shape{Kind: s.kind, Groups: c.offsets(c.rewrite(s.x.Index), s.groups...), PerGroup: c.points(s.cols), Taps: c.points(s.taps)}
	shape.Depth = c.source.Reduced.Len() / shape.Taps
	shape.Step, _ = c.stride(c.rewrite(s.x.Index), s.depth)
	work := c.source.Parallel.Len() * (shape.Taps*shape.Depth + 8) / 12

	// Only the rows of a box depend on the threads, so that packed weights do not.
	width, align := shape.Width(c.set)
	v := &convolution{cols: c.grid(slices.Concat(s.groups, s.cols), width, align)}
	v.colsFirst = !shape.HasSmallWeights() && shape.Cols()*shape.Taps > c.points(s.rows)
	packing, ok := []phase(nil), c.slideByWinograd(v, s, shape, work)
	if !ok {
		packing, ok = c.slideInStrips(v, s, shape, work)
	}
	if !ok {
		if packing, ok = c.slideDirectly(v, s, shape, work); !ok {
			return nil
		}
	}
	v.stride = window.Stride(v.cols.points)
	v.sums = c.newArea(4*v.stride*(v.rows.points+simd.SpareRows), 0)
	c.sums[0] = location{slot: v.sums.slot, scratch: true, dtype: ir.F32, index: v.rows.position(c.space).Times(v.stride).Add(v.cols.position(c.space))}
	if v.finish = c.storeBox(v.rows, v.cols); v.exact {
		v.output = c.asLayer(v.rows, v.cols).asOutput(s.kind)
	}
	return append(packing, phase{tasks: v.rows.boxes * v.cols.boxes, work: work, run: v.run})
}

func (v *convolution) run(w *worker, task int) {
	rowBox, colBox := task/v.cols.boxes, task%v.cols.boxes
	if v.colsFirst {
		rowBox, colBox = task%v.rows.boxes, task/v.rows.boxes
	}
	if v.rows.place(w, rowBox)*v.cols.place(w, colBox) > 0 && !v.slide(w, simd.Matrix{Data: v.sums.use(w, 0), Row: v.stride}, colBox) {
		v.finish(w)
	}
}

// hasEnoughTasks reports whether the boxes keep all threads busy, or are as small as is worthwhile.
func (c *stageCompiler) hasEnoughTasks(v *convolution, work int) bool {
	tasks := v.rows.boxes * v.cols.boxes
	return tasks >= 4*c.threads-3 || work < 2*taskWork*tasks
}

// slideDirectly returns the phase that packs the weights in each step, if they need one.
func (c *stageCompiler) slideDirectly(v *convolution, s *sliding, shape window.Shape, work int) (packing []phase, ok bool) {
	address, bounds := c.sumsOf(s, func(e index.Expr) window.Sum {
		return window.Sum{First: c.first(e), Rows: c.offsets(e, s.rows...), Taps: c.offsets(e, s.taps...)}
	})
	table := tableOf(address, bounds)
	if table == nil {
		return nil, false
	}
	height := shape.Height(v.cols.points)
	for v.rows = c.runs(s.rows, height, 6); height >= 12 && !c.hasEnoughTasks(v, work); v.rows = c.runs(s.rows, height, 6) {
		height /= 2
	}
	filter := filterOf(c.set, shape, v.cols.counts())
	weights, packing := c.weightsOf(s, filter, v.cols.boxes)
	c.needs.pointers = max(c.needs.pointers, window.Pointers(table, v.rows.points))
	all, set, slot, fill := c.whole(s.rows), c.set, s.x.Buffer.ID, fillOf(s, shape)
	firstRow := c.compile(all.position(c.space))
	v.exact = filter.IsExact()
	v.slide = func(w *worker, sums simd.Matrix, colBox int) bool {
		rows := v.rows.count(w)
		var out *window.Output
		if v.output != nil && simd.IsExact(rows) {
			out = v.output(w)
		}
		set.Point(w.pointers, w.buffers[slot], fill, table, firstRow.eval(&w.at), rows)
		filter.Slide(sums, colBox, w.pointers, weights.memory(w), rows, out)
		return out != nil
	}
	return packing, true
}

// sumsOf lists x's address and its bounds.
func (c *stageCompiler) sumsOf(s *sliding, list func(index.Expr) window.Sum) (address window.Sum, bounds []window.Bound) {
	for _, b := range s.x.Guard {
		bounds = append(bounds, window.Bound{Sum: list(c.rewrite(b.Expr)), Limit: b.Limit})
	}
	return list(c.rewrite(s.x.Index)), bounds
}

// fillOf returns what the taps in the padding point to.
func fillOf(s *sliding, shape window.Shape) unsafe.Pointer {
	if len(s.x.Guard) == 0 {
		return nil
	}
	return filled(shape.Reach(), s.fill)
}

func filled(n int, x float32) unsafe.Pointer {
	memory := aligned(4 * n)
	for i := 0; i < n && math.Float32bits(x) != 0; i++ {
		*element[float32](memory, i) = x
	}
	return memory
}

// weightsOf is packWeights for a direct sum, which without weights is a product by ones.
func (c *stageCompiler) weightsOf(s *sliding, f *window.Filter, boxes int) (*packedWeights, []phase) {
	if s.weights == nil {
		return &packedWeights{ones: filled(f.Len, 1)}, nil
	}
	return c.packWeights(s, append(slices.Clone(s.taps), s.depth), f, f.Pack, boxes)
}

// packWeights takes the axes of the sum in the filter's order. It returns a phase if each step must pack.
func (c *stageCompiler) packWeights(s *sliding, summed []int, f *window.Filter, pack func([]float32, int, window.Weights), boxes int) (*packedWeights, []phase) {
	address, buffer := c.rewrite(s.weights.Index), s.weights.Buffer
	first, cols, terms := c.first(address), c.offsets(address, slices.Concat(s.groups, s.cols)...), c.offsets(address, summed...)
	from := sources.get(digest([]int{first}, cols, terms), func() *window.Weights { return &window.Weights{First: first, Cols: cols, Terms: terms} })
	p := &packedWeights{buffer: buffer, bytes: 4 * f.Len}
	p.phase = phase{tasks: boxes, work: 2 * f.Len, run: func(w *worker, box int) {
		from := *from
		from.Data = unsafe.Slice((*float32)(w.buffers[buffer.ID]), buffer.Len)
		pack(unsafe.Slice((*float32)(p.memory(w)), f.Len), box, from)
	}}
	if !c.isSteady(buffer) {
		p.area = c.newArea(p.bytes+4, 1) // a kernel is given the address after its panel
		return p, []phase{p.phase}
	}
	p.layout = digest([]int{first}, cols, terms, f.Order())
	c.keepPacked(p)
	return p, nil
}
