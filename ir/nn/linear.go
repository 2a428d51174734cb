package nn

import "github.com/nnc-compiler/nnc/ir"

// Linear is the layer that maps the last axis of x to the given number of features.
func Linear(b *ir.Builder, x *ir.Node, features int, bias bool) *ir.Node {
	if !floating(b, "linear", x, 1) {
		return failed(b)
	}
	if features < 1 {
		return b.Failf("out_features must be at least 1, not %d", features)
	}
	width := x.Shape[len(x.Shape)-1]
	weight := param(b, "weight", byFanIn(width), x.DType, features, width)
	if !bias {
		return Affine(b, x, weight, nil)
	}
	return Affine(b, x, weight, param(b, "bias", byFanIn(width), x.DType, features))
}

// Affine multiplies the last axis of x by weight, which is [out, in], and adds bias unless that is nil.
func Affine(b *ir.Builder, x, weight, bias *ir.Node) *ir.Node {
	last, ok := b.Axis(x, -1)
	if !ok {
		return failed(b)
	}
	summed := last + 1
	y := b.Dot(x, append(span(0, last), summed), weight, []int{last, summed}, span(0, last+1))
	if bias == nil {
		return y
	}
	return b.Add(y, bias)
}

// MatMul is NumPy's matmul: batch axes broadcast, and a vector stands for a row or a column.
func MatMul(b *ir.Builder, x, y *ir.Node) *ir.Node {
	if !usable(b, x, y) {
		return failed(b)
	}
	if len(x.Shape) == 0 || len(y.Shape) == 0 {
		return b.Failf("matmul needs operands with at least one axis, not %v and %v; use mul for a scalar", x.Shape, y.Shape)
	}
	batchOf := func(n *ir.Node) ir.Shape { return n.Shape[:max(len(n.Shape)-2, 0)] }
	batch, ok := ir.BroadcastShapes(batchOf(x), batchOf(y))
	if !ok || x.Shape[len(x.Shape)-1] != y.Shape[len(batchOf(y))] {
		return b.Failf("cannot multiply %v by %v; the columns of the first must match the rows of the second, and batch axes must broadcast", x.Shape, y.Shape)
	}
	// An axis that would broadcast is dropped, so that the product and its gradients repeat nothing.
	labelled := func(n *ir.Node) (*ir.Node, []int) {
		var labels, dropped []int
		for axis, extent := range batchOf(n) {
			if label := len(batch) - len(batchOf(n)) + axis; extent == batch[label] {
				labels = append(labels, label)
			} else {
				dropped = append(dropped, axis)
			}
		}
		return squeeze(b, n, dropped...), labels
	}
	left, leftLabels := labelled(x)
	right, rightLabels := labelled(y)
	const row, column, inner = -1, -2, -3
	result := span(0, len(batch))
	if len(x.Shape) > 1 {
		leftLabels, result = append(leftLabels, row), append(result, row)
	}
	leftLabels, rightLabels = append(leftLabels, inner), append(rightLabels, inner)
	if len(y.Shape) > 1 {
		rightLabels, result = append(rightLabels, column), append(result, column)
	}
	return b.Dot(left, leftLabels, right, rightLabels, result)
}
