package cpu

import (
	"slices"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/thin"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
)

// The largest box of a product of bytes. Its rows, as 16-bit integers, stay in the second level of the cache.
const wholeRows, wholeCols = 132, 192

// wholePhases compiles a product of bytes for integer instructions, and returns nil for a stage that they cannot take.
func (c *stageCompiler) wholePhases() []phase {
	source, whole := c.source.Product, c.set.Whole
	if !source.Whole || whole == nil || len(c.source.Reductions) > 1 || len(c.source.Reduced) != 1 {
		return nil
	}
	batch, chunks := c.grid(c.having(plain), 1, 1), c.grid(c.having(reduced), simd.WholeDepth, simd.Pad)
	rows, cols := c.runs(c.having(left), wholeRows, 6), c.grid(c.having(right), wholeCols, simd.Pad)
	a, b := c.asBytes(source.A, rows, chunks), c.asBytes(source.B, cols, chunks)
	if a == nil || a.codes.col != 1 || a.layout.ZeroStride != 0 || b == nil || b.codes.row != 1 || !inPanels(cols) || !inPanels(chunks) || chunks.points > simd.WholeDepth {
		return nil
	}
	a.layout.Row, b.layout.Row = a.codes.row, b.codes.col

	s := c.newSummation(chunks, 1, batch, rows, cols)
	p, scratch := &product{stride: cols.points}, c.newArea(simd.WholeScratch(rows.points), 0)
	p.slot = c.addAccumulator(s, ir.F32, rows.points*p.stride, rows.position(c.space).Times(p.stride).Add(cols.position(c.space))).slot
	find := c.packCodes(b.load, b.codes, cols, chunks)
	b.layout.Packed = find != nil
	p.packed = func(w *worker, m, n, k int, add bool) {
		if sameRows := w.follows && cols.number(w) > 0 && chunks.boxes == 1; !sameRows {
			input := a.at(w)
			whole.Take(&input, m, k, scratch.use(w, 0))
		}
		weight := b.at(w)
		if find != nil {
			weight.Data = find(w)
		}
		whole.Multiply(simd.Matrix{Data: w.scratch[p.slot], Row: p.stride, Col: 1}, &weight, m, n, k, add, scratch.use(w, 0))
	}
	s.product = p
	return c.finish(s, c.source.Parallel.Len()*c.source.Reduced.Len()/32)
}

// byteOperand is bytes less their zeros, as one side of a product reads them.
type byteOperand struct {
	load         *kernel.Value
	codes, zeros *cursor // zeros is nil if the layout has the only one
	layout       simd.Bytes
}

// asBytes returns nil unless v is such an operand, with zeros that do not change along the sum.
func (c *stageCompiler) asBytes(v *kernel.Value, side, chunks grid) *byteOperand {
	codes, zero := thin.Widened(v), &kernel.Value{Kind: kernel.Literal}
	if isOp(codes, ir.OpSub) {
		codes, zero = thin.Widened(codes.Args[0]), thin.Widened(codes.Args[1])
	}
	o := &byteOperand{load: codes, codes: c.asMatrix(codes, codes.DType, side, chunks)}
	if o.codes == nil || o.codes.size != 1 {
		return nil
	}
	o.layout = simd.Bytes{Signed: codes.DType == ir.I8, Zero: int(zero.DType.Float(zero.Scalar))}
	if zero.Kind != kernel.Literal {
		if o.zeros = c.asMatrix(zero, codes.DType, side, chunks); o.zeros == nil || o.zeros.col != 0 {
			return nil
		}
		o.layout.ZeroStride = o.zeros.row
	}
	return o
}

// at returns the worker's box.
func (o *byteOperand) at(w *worker) simd.Bytes {
	box := o.layout
	if box.Data = o.codes.matrix(w, 0).Data; o.zeros != nil {
		box.Zeros = o.zeros.matrix(w, 0).Data
	}
	return box
}

// packCodes has steady codes packed a box at a time, and returns the function that finds the worker's box.
// It returns nil if they stay where they lie.
func (c *stageCompiler) packCodes(codes *kernel.Value, from *cursor, cols, chunks grid) func(*worker) unsafe.Pointer {
	address, whole := c.rewrite(codes.Index), c.set.Whole
	outer := c.usedBy(c.having(plain), codes)
	batch := c.grid(outer, 1, 1)
	boxes, boxBytes := batch.boxes*cols.boxes*chunks.boxes, simd.WholePacked(cols.points, chunks.points)
	limited := slices.ContainsFunc(batch.cuts, func(cut cut) bool { return cut.length != nil })
	if c.written != nil || !c.isSteady(codes.Buffer) || limited || c.packedBytes+boxes*boxBytes > c.packingBudget {
		return nil
	}
	p := &packedWeights{buffer: codes.Buffer, bytes: boxes * boxBytes}
	find := func(w *worker) unsafe.Pointer {
		return unsafe.Add(p.memory(w), ((batch.number(w)*cols.boxes+cols.number(w))*chunks.boxes+chunks.number(w))*boxBytes)
	}
	p.phase = phase{tasks: boxes, run: func(w *worker, box int) {
		batch.place(w, box/chunks.boxes/cols.boxes)
		n, k := cols.place(w, box/chunks.boxes%cols.boxes), chunks.place(w, box%chunks.boxes)
		whole.Pack(find(w), &simd.Bytes{Data: from.matrix(w, 0).Data, Row: from.col, Signed: codes.DType == ir.I8}, n, k)
	}}
	sizes := []int{c.first(address), from.col, cols.points, cols.cuts[0].extent, chunks.points, chunks.cuts[0].extent}
	p.layout = digest(sizes, c.offsets(address, outer...))
	c.keepPacked(p)
	return find
}

// inPanels reports whether every box of a grid has a multiple of simd.Pad points.
func inPanels(g grid) bool {
	return len(g.cuts) == 1 && g.cuts[0].length == nil && g.cuts[0].size%simd.Pad == 0 && g.cuts[0].extent%simd.Pad == 0
}
