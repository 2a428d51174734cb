package nn

import (
	"slices"

	"github.com/nnc-compiler/nnc/ir"
)

// Flatten joins all the axes after the first.
func Flatten(b *ir.Builder, x *ir.Node) *ir.Node {
	if _, ok := b.Axis(x, 0); !ok {
		return failed(b)
	}
	return b.Reshape(x, x.Shape[0], x.Shape[1:].Len())
}

// Slice is x[start:stop:step] on one axis, as in Python: negative bounds count from the
// end, bounds past an end are clipped, and a negative step runs backwards.
func Slice(b *ir.Builder, x *ir.Node, axis, start, stop, step int) *ir.Node {
	axis, ok := b.Axis(x, axis)
	if !ok {
		return failed(b)
	}
	n := x.Shape[axis]
	clip := func(at, lo, hi int) int {
		if at < 0 {
			at += n
		}
		return min(max(at, lo), hi)
	}
	switch {
	case step == 0:
		return b.Failf("the step of a slice must not be 0")
	case step > 0:
		start, stop = clip(start, 0, n), clip(stop, 0, n)
	default:
		x, start, stop, step = b.Flip(x, axis), n-1-clip(start, -1, n-1), n-1-clip(stop, -1, n-1), -max(step, -n-1)
	}
	return b.Slice(x, axis, start, max(start, stop), step)
}

// Select takes one position on axis and drops that axis. A negative index counts from the end.
func Select(b *ir.Builder, x *ir.Node, axis, index int) *ir.Node {
	axis, ok := b.Axis(x, axis)
	if !ok {
		return failed(b)
	}
	n := x.Shape[axis]
	if index < -n || index >= n {
		return b.Failf("index %d is outside axis %d of %v; it must be from %d to %d", index, axis, x.Shape, -n, n-1)
	}
	index = (index + n) % n
	return squeeze(b, b.Slice(x, axis, index, index+1, 1), axis)
}

// squeeze drops axes of extent 1, given as positions.
func squeeze(b *ir.Builder, x *ir.Node, axes ...int) *ir.Node {
	var shape ir.Shape
	for axis, extent := range x.Shape {
		if !slices.Contains(axes, axis) {
			shape = append(shape, extent)
		}
	}
	return b.Reshape(x, shape...)
}

// Take is NumPy's take: the axes of indices replace axis. A negative index counts from
// the end, and one outside the axis fails the step.
func Take(b *ir.Builder, x, indices *ir.Node, axis int) *ir.Node {
	axis, ok := b.Axis(x, axis)
	if !ok {
		return failed(b)
	}
	n := x.Shape[axis]
	at := b.Check(indices, -n, n)
	return lookUp(b, x, b.Where(b.Apply(ir.OpLt, at, like(b, at, 0)), b.Add(at, like(b, at, float64(n))), at), axis)
}

// Lookup returns the row of table for each of indices. A negative index fails the step.
func Lookup(b *ir.Builder, table, indices *ir.Node) *ir.Node {
	if _, ok := b.Axis(table, 0); !ok {
		return failed(b)
	}
	return lookUp(b, table, indices, 0)
}

func lookUp(b *ir.Builder, x, indices *ir.Node, axis int) *ir.Node {
	if !usable(b, x, indices) {
		return failed(b)
	}
	picked := b.Gather(x, b.Reshape(indices, ones(len(x.Shape)).With(axis, indices.Shape.Len())...), axis)
	return b.Reshape(picked, slices.Concat(x.Shape[:axis], indices.Shape, x.Shape[axis+1:])...)
}

// Embedding is the layer that looks indices up in an F32 table of count rows of the given width.
func Embedding(b *ir.Builder, indices *ir.Node, count, width int) *ir.Node {
	if count < 1 || width < 1 {
		return b.Failf("num_embeddings and embedding_dim must be at least 1, not %d and %d", count, width)
	}
	return Lookup(b, param(b, "weight", ir.Init{Kind: ir.InitNormal, Scale: 1}, ir.F32, count, width), indices)
}
