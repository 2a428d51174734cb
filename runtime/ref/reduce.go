package ref

import (
	"slices"

	"github.com/nnc-compiler/nnc/ir"
)

// accumulator returns the type in which the reference combines many values of d.
func accumulator(d ir.DType) ir.DType {
	if d.IsFloat() {
		return ir.F64
	}
	return d
}

func reduce(n *ir.Node, x *ir.Tensor) *ir.Tensor {
	var kept []int
	for axis := range x.Shape {
		if !slices.Contains(n.Axes, axis) {
			kept = append(kept, axis)
		}
	}
	rows, width := transposed(x, slices.Concat(kept, n.Axes)), ir.Shape(pick(x.Shape, n.Axes)).Len()
	out, wide := zeros(n.Type), accumulator(n.DType)
	parallel(n.Shape.Len(), width, func(from, to int) {
		var loaded [batch]ir.Scalar
		for row := from; row < to; row++ {
			total := n.Combine.Identity(wide)
			for at := 0; at < width; at += batch {
				part := loaded[:min(batch, width-at)]
				load(part, rows, row*width+at)
				for _, value := range part {
					if n.Combine == ir.OpAdd && wide == ir.F64 {
						total.F += value.F
					} else {
						total = n.Combine.Eval(wide, wide, total, value)
					}
				}
			}
			out.Set(row, n.DType.Convert(wide, total))
		}
	})
	return out
}

// redirect maps a position in the indices of a gather or scatter to the position that its
// index names in the other tensor, whose axis has the given extent.
func redirect(indices *ir.Tensor, axis, extent int) func(i int) int {
	values, inner := elements[int64](indices), indices.Shape[axis+1:].Len()
	block := indices.Shape[axis] * inner
	return func(i int) int { return (i/block*extent+int(values[i]))*inner + i%inner }
}

func gather(n *ir.Node, x, indices *ir.Tensor) *ir.Tensor {
	source := redirect(indices, n.Axis, x.Shape[n.Axis])
	return generate(n.Type, func(i int) ir.Scalar { return x.At(source(i)) })
}

func scatterAdd(n *ir.Node, x, indices *ir.Tensor) *ir.Tensor {
	target, wide := redirect(indices, n.Axis, n.Shape[n.Axis]), accumulator(n.DType)
	totals := zeros(ir.Type{DType: wide, Shape: n.Shape})
	for i := range x.Shape.Len() {
		at := target(i)
		totals.Set(at, ir.OpAdd.Eval(wide, wide, totals.At(at), x.At(i)))
	}
	return converted(totals, n.DType)
}
