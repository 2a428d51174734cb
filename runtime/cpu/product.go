package cpu

import (
	"slices"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
)

// sharedElements is the largest operand that is packed whole. A larger one, such as the windows
// of a convolution, is packed a box at a time by each task that needs it.
const sharedElements = 1 << 22

// A box of a product's result is a few panels wide, where a panel is the width of the largest micro-kernel.
const (
	boxRows    = 512
	panelBytes = 256
)

// product multiplies one box of a Contract stage by one chunk of its reduced axes.
type product struct {
	kernel func(lane simd.Lane, c, a, b simd.Matrix, m, n, k int, add bool)
	lane   simd.Lane
	a, b   operand
	slot   int // of the accumulator
	stride int // between its rows

	packed func(w *worker, m, n, k int, add bool) // if not nil, it reads the operands itself, in place of the kernel
}

// operand is a matrix with one side's points as rows and a chunk's as columns.
type operand struct {
	row, col int // strides

	direct *cursor // it is read where it lies; otherwise pack writes it to the area
	ragged bool    // its last box is packed even so, since the micro-kernels read past its end
	pack   func(w *worker, side, depth int)
	area   area

	batches, side, chunks int // boxes in the area along each, if it is shared
}

// isProduct reports whether the stage is worth running on the micro-kernels.
func (c *stageCompiler) isProduct() bool {
	return c.source.Skeleton == kernel.Contract && c.source.Reductions[0].Value.DType.IsFloat() && c.points(c.having(left, right)) >= 4
}

func (c *stageCompiler) productPhases() []phase {
	if phases := c.wholePhases(); phases != nil {
		return phases
	}
	if phases := c.packedPhases(); phases != nil {
		return phases
	}
	dtype := c.source.Reductions[0].Value.DType.Accumulator()
	a, b, rowAxes, colAxes := c.source.Product.A, c.source.Product.B, c.having(left), c.having(right)
	dots := c.suitsDots(rowAxes, b, dtype)
	if !dots && (c.suitsDots(colAxes, a, dtype) || c.orientationCost(colAxes, rowAxes, a) < c.orientationCost(rowAxes, colAxes, b)) {
		a, b, rowAxes, colAxes = b, a, colAxes, rowAxes
		dots = c.suitsDots(rowAxes, b, dtype)
	}
	batch, chunks := c.grid(c.having(plain), 1, 1), c.runs(c.having(reduced), simd.Depth, 8)
	m, n, k := c.points(rowAxes), c.points(colAxes), c.source.Reduced.Len()
	work := batch.boxes * (m + 4) * simd.Padded(n) * k * dtype.Size() / 64

	if dots {
		chunks = c.runs(c.having(reduced), simd.DotsDepth, 8)
	}

	splits := 1
	switch results := batch.boxes * m * n; {
	case c.inBand:
	case results <= 1<<13 && work >= 8*taskWork && !dots:
		splits = min(k/200, 32) // each thread then reads its own part of both operands
	case results <= 1<<16:
		splits = min(k/2048, 32)
	}
	panel := panelBytes / dtype.Size()
	width := panel
	switch {
	case dots && len(c.source.Reductions) == 1 && len(colAxes) == 1:
		width = c.widened(width, n)
	case m < 4 && !dots, len(colAxes) > 1, m*k > sharedElements && !c.isPlain(a, dtype):
		width *= 4
	case m >= 128:
		width *= 2
	}
	cols, rows := c.runs(colAxes, width, panel), c.runs(rowAxes, boxRows, 6)
	// Boxes do not change the order of a product's sum, but they do that of other reductions.
	wanted := 16
	if len(c.source.Reductions) == 1 {
		wanted = 4*c.threads - 3
	}
	for height := min(m, boxRows) / 2; height >= 16; height /= 2 {
		if tasks := batch.boxes * rows.boxes * cols.boxes * max(splits, 1); tasks >= wanted || work < 2*taskWork*tasks {
			break
		}
		rows = c.runs(rowAxes, height, 6)
	}

	multiply := c.set.Multiply
	if !dots && c.streams(m, b, dtype, colAxes) {
		multiply = c.set.Stream
		cols, chunks = c.runs(colAxes, streamBytes/dtype.Size(), panel), c.runs(c.having(reduced), streamRows, 8)
		splits = min(k/streamRows, streamTasks/cols.boxes)
	}

	s := c.newSummation(chunks, splits, batch, rows, cols)
	p := &product{kernel: multiply, lane: laneOf(dtype), stride: simd.Padded(cols.points)}
	p.slot = c.addAccumulator(s, dtype, rows.points*p.stride, rows.position(c.space).Times(p.stride).Add(cols.position(c.space))).slot
	s.product = p
	aLayout, bLayout := anyLayout, alongSide
	if dots {
		p.kernel, aLayout, bLayout = c.set.Dots, alongSum, alongSum
	}
	return slices.Concat(
		c.prepare(&p.a, a, dtype, batch, rows, chunks, cols.boxes, aLayout),
		c.prepare(&p.b, b, dtype, batch, cols, chunks, rows.boxes, bLayout),
		c.finish(s, work))
}

// A product of very few rows is bound by reading b. It takes long rows of b, which the processor can prefetch.
const (
	streamRows  = 64
	streamBytes = 16 << 10
	streamTasks = 16
)

// widened returns the width of a box of dots, which read faster the longer their runs are. Each thread keeps two boxes.
func (c *stageCompiler) widened(width, cols int) int {
	return min(max(ceilDiv(cols, 2*c.threads), width), 8*width)
}

// streams reports whether such a product's b is large, and lies with its columns side by side.
func (c *stageCompiler) streams(rows int, b *kernel.Value, dtype ir.DType, colAxes []int) bool {
	if rows > 2 || len(colAxes) != 1 || !c.isPlain(b, dtype) || c.written != nil || c.points(colAxes) < 256 || c.points(colAxes)*c.source.Reduced.Len() < 1<<17 {
		return false
	}
	stride, _ := c.stride(c.rewrite(b.Index), colAxes[0])
	return stride == 1
}

// layout says which elements of an operand a kernel needs side by side.
type layout uint8

const (
	anyLayout layout = iota
	alongSide
	alongSum
)

// suitsDots reports whether a few rows meet a b that would have to be transposed for each product.
func (c *stageCompiler) suitsDots(rowAxes []int, b *kernel.Value, dtype ir.DType) bool {
	summed := c.whole(c.having(reduced))
	if c.points(rowAxes) > simd.DotsRows || summed.points < 16 || !c.isPlain(b, dtype) || c.isInvariant(b) {
		return false
	}
	stride, _ := summed.stride(c.space, c.rewrite(b.Index))
	return stride == 1
}

// orientationCost estimates the cycles of a product whose vectors run along colAxes, which b uses.
func (c *stageCompiler) orientationCost(rowAxes, colAxes []int, b *kernel.Value) float64 {
	m, n, k := float64(c.points(rowAxes)), c.points(colAxes), float64(c.source.Reduced.Len())
	total := (m + 2) * float64(simd.Padded(n)) * k / 16
	if len(colAxes) == 0 {
		return total
	}
	last := colAxes[len(colAxes)-1]
	crossing := func(sinks []sink) float64 {
		accesses, _ := c.accesses(sinks)
		count := 0.0
		for _, a := range accesses {
			if stride, uniform := c.stride(a.index, last); !uniform || stride > 1 {
				count = 1
			}
		}
		return count
	}
	if !c.isInvariant(b) {
		total += float64(n) * k * (0.25 + 0.5*crossing([]sink{{value: b}}))
	}
	return total + m*float64(n)*crossing(c.stores())
}

// isPlain reports whether v is elements of a buffer as they lie.
func (c *stageCompiler) isPlain(v *kernel.Value, dtype ir.DType) bool {
	return v.Kind == kernel.Load && len(v.Args) == 0 && len(v.Guard) == 0 && v.DType == dtype
}

// isInvariant reports whether the stage is in a loop and v is the same in every iteration.
func (c *stageCompiler) isInvariant(v *kernel.Value) bool {
	return c.written != nil && !slices.ContainsFunc(kernel.Order(v), func(v *kernel.Value) bool {
		return c.written[v.Buffer] || v.Index.Uses(kernel.Time) || v.Guard.Uses(kernel.Time)
	})
}

// prepare decides how an operand reaches the micro-kernels, and returns the phase that packs it
// ahead of the product, if it needs one. Each of its boxes is used by `users` tasks.
func (c *stageCompiler) prepare(o *operand, v *kernel.Value, dtype ir.DType, batch, side, chunks grid, users int, need layout) []phase {
	o.batches, o.side, o.chunks = batch.boxes, side.boxes, chunks.boxes
	var batchAxes []int
	for _, cut := range batch.cuts {
		batchAxes = append(batchAxes, cut.axis)
	}
	if len(c.usedBy(batchAxes, v)) == 0 {
		o.batches, users = 1, users*batch.boxes
	}
	boxes := o.batches * o.side * o.chunks
	elements := boxes * side.points * chunks.points
	invariant := c.isInvariant(v) && elements <= sharedElements
	if from := c.asMatrix(v, dtype, side, chunks); from != nil && (need != alongSide || !invariant) && c.readsQuickly(from, side, need) {
		if o.direct = from; need != alongSide || side.cuts[len(side.cuts)-1].extent%simd.Pad == 0 {
			return nil
		}
		o.ragged, users = true, 1
	}

	box := sizes(side, chunks)
	o.row, o.col = 1, staggered(side.points)
	if col := c.chooseTile(box, []sink{{value: v}}).col; need == alongSum || need == anyLayout && (side.points > 64 || col != noAxis && c.axes[col].role == reduced) {
		o.row, o.col = staggered(chunks.points), 1
	}
	bytes := max(o.row*side.points, o.col*chunks.points) * dtype.Size()
	shared := invariant || users > 2 && elements <= sharedElements
	switch {
	case invariant:
		o.area = c.newArea(0, 0)
		o.area.bytes, o.area.backing = ceilDiv(bytes, 64)*64, c.newLasting(boxes*(bytes+64))
	case shared:
		o.area = c.newArea(bytes, boxes)
	default:
		o.area = c.newArea(bytes, 0)
	}
	at := side.position(c.space).Times(o.row).Add(chunks.position(c.space).Times(o.col))
	if from := c.asMatrix(v, dtype, side, chunks); from != nil {
		set := c.set
		o.pack = func(w *worker, side, depth int) {
			to, source := simd.Matrix{Data: w.scratch[o.area.slot], Row: o.row, Col: o.col}, from.matrix(w, 0)
			if o.col != 1 {
				to, source, side, depth = to.Transposed(), source.Transposed(), depth, side
			}
			set.Copy(to, source, side, depth, from.size)
		}
	} else {
		n := c.newNest(box, []sink{{location: location{slot: o.area.slot, scratch: true, dtype: dtype, index: at}, value: v}})
		o.pack = func(w *worker, _, _ int) { n.run(w) }
	}
	if !shared {
		return nil
	}
	return []phase{{tasks: boxes, work: cost(kernel.Order(v), elements), once: invariant, run: func(w *worker, task int) {
		points, depth := side.place(w, task/o.chunks%o.side), chunks.place(w, task%o.chunks)
		if batch.place(w, task/(o.side*o.chunks))*points*depth > 0 {
			o.area.use(w, task)
			o.pack(w, points, depth)
		}
	}}}
}

// staggered pads a row, and keeps long ones from all starting in the same few cache sets.
func staggered(n int) int {
	if n = simd.Padded(n); n%256 == 0 {
		return n + simd.Pad
	}
	return n
}

// asMatrix returns a cursor with the strides of the side and of the sum if v is a strided view of a buffer, or else nil.
func (c *stageCompiler) asMatrix(v *kernel.Value, dtype ir.DType, side, chunks grid) *cursor {
	if !c.isPlain(v, dtype) {
		return nil
	}
	l := c.located(v)
	row, rowUniform := side.stride(c.space, l.index)
	col, colUniform := chunks.stride(c.space, l.index)
	if !rowUniform || !colUniform {
		return nil
	}
	return &cursor{address: c.compile(l.index), slot: l.slot, size: dtype.Size(), row: row, col: col}
}

// readsQuickly reports whether the micro-kernels should read a matrix in place.
func (c *stageCompiler) readsQuickly(m *cursor, side grid, need layout) bool {
	// Terms that lie far apart are worth packing if they are read many times.
	reads, far := c.points(c.having(left, right))/(side.points*side.boxes), max(m.col, -m.col) > 128
	switch need {
	case alongSum:
		return m.col == 1
	case alongSide:
		// Padding must not be read.
		last := len(side.cuts) - 1
		return m.row == 1 && side.cuts[last].size%simd.Pad == 0 && (side.cuts[last].extent%simd.Pad == 0 || last == 0 && side.boxes > 1 && reads <= 2) && (!far || reads <= 12)
	}
	return !far || reads <= 16 || reads <= 1024 && m.col%256 != 0
}

func (o *operand) matrix(w *worker, batch, side, chunk, points, depth int) simd.Matrix {
	var data unsafe.Pointer
	switch {
	case o.direct != nil && (!o.ragged || side < o.side-1):
		return o.direct.matrix(w, 0)
	case o.area.backing != privateScratch:
		data = o.area.find(w, (min(batch, o.batches-1)*o.side+side)*o.chunks+chunk)
	default:
		data = o.area.use(w, 0)
		o.pack(w, points, depth)
	}
	return simd.Matrix{Data: data, Row: o.row, Col: o.col}
}

// multiply takes the numbers and the points of the worker's boxes of the batch, the rows and the columns.
func (p *product) multiply(w *worker, boxes, points [3]int, chunk, depth int, add bool) {
	if p.packed != nil {
		p.packed(w, points[1], points[2], depth, add)
		return
	}
	a, b := p.a.matrix(w, boxes[0], boxes[1], chunk, points[1], depth), p.b.matrix(w, boxes[0], boxes[2], chunk, points[2], depth)
	p.kernel(p.lane, simd.Matrix{Data: w.scratch[p.slot], Row: p.stride, Col: 1}, a, b.Transposed(), points[1], points[2], depth, add)
}
