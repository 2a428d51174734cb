package nn

import (
	"math"

	"github.com/nnc-compiler/nnc/ir"
)

// MaxPool takes the maximum of each window. The first of tied elements gets the gradient.
func MaxPool(b *ir.Builder, x *ir.Node, w Window) *ir.Node {
	w, ok := w.resolved(b, x, w.Size)
	if !ok {
		return failed(b)
	}
	lowest := math.Inf(-1)
	if !x.DType.IsFloat() {
		lowest = x.DType.Float(ir.OpMax.Identity(x.DType))
	}
	shape, within := x.Shape, span(len(x.Shape), len(x.Shape)+len(w.Size))
	windows := w.gather(b, x, lowest)
	best := b.Custom(b.Reduce(ir.OpMax, windows, within...), func(b *ir.Builder, grad, best *ir.Node, operands []*ir.Node) []*ir.Node {
		hit := attains(b, operands[0], best)
		if w.padded() {
			hit = b.Apply(ir.OpAnd, hit, w.gather(b, b.Full(ir.Bool, 1, shape...), 0))
		}
		count := ir.Shape(w.Size).Len()
		offset := b.Cast(b.Reshape(b.Iota(0, count), w.Size...), ir.I32)
		first := b.Reduce(ir.OpMin, b.Where(hit, offset, like(b, offset, float64(count))), within...)
		return []*ir.Node{b.Where(b.Apply(ir.OpEq, offset, first), grad, like(b, grad, 0))}
	}, windows)
	return squeeze(b, best, within...)
}

// AvgPool takes the mean of each window. With countPadding, as in PyTorch, padding counts as zeros.
func AvgPool(b *ir.Builder, x *ir.Node, w Window, countPadding bool) *ir.Node {
	w, ok := w.resolved(b, x, w.Size)
	if !ok || !floating(b, "average pooling", x, 0) {
		return failed(b)
	}
	within := span(-len(w.Size), 0)
	if countPadding || !w.padded() {
		return Mean(b, w.gather(b, x, 0), false, within...)
	}
	wide := widened(b, x)
	count := Sum(b, w.gather(b, b.Full(wide.DType, 1, x.Shape[2:]...), 0), false, within...)
	return b.Cast(b.Div(Sum(b, w.gather(b, wide, 0), false, within...), count), x.DType)
}
