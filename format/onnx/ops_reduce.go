package onnx

import (
	"math"

	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
)

// reducer reduces x over axes, which stay with extent 1.
type reducer func(c *call, x *ir.Node, axes []int) *ir.Node

func by(combine ir.Op) reducer {
	return func(c *call, x *ir.Node, axes []int) *ir.Node { return c.Reduce(combine, x, axes...) }
}

func (c *call) sum(x *ir.Node, axes []int) *ir.Node { return c.Reduce(ir.OpAdd, x, axes...) }

func (c *call) mean(x *ir.Node, axes []int) *ir.Node {
	if len(axes) == 0 {
		return x
	}
	return nn.Mean(c.Builder, c.widened(x), true, axes...)
}

func (c *call) norm1(x *ir.Node, axes []int) *ir.Node { return c.sum(c.Apply(ir.OpAbs, x), axes) }

func (c *call) norm2(x *ir.Node, axes []int) *ir.Node {
	x = c.widened(x)
	return c.Apply(ir.OpSqrt, c.sum(c.Mul(x, x), axes))
}

func (c *call) logSumExp(x *ir.Node, axes []int) *ir.Node {
	x = c.widened(x)
	top := c.Detach(c.Reduce(ir.OpMax, x, axes...))
	shift := c.Where(c.less(c.Apply(ir.OpAbs, top), c.like(x, math.Inf(1))), top, c.like(x, 0))
	return c.Add(c.Apply(ir.OpLog, c.sum(c.Apply(ir.OpExp, c.Sub(x, shift)), axes)), shift)
}

func reductionOps() table {
	t := table{
		"ArgMax":     argExtreme(nn.Argmax),
		"ArgMin":     argExtreme(nn.Argmin),
		"Softmax":    overRows(nn.Softmax),
		"LogSoftmax": overRows(nn.LogSoftmax),
		"Hardmax":    overRows(hardmax),
		"CumSum":     cumulative(ir.OpAdd),
		"CumProd":    cumulative(ir.OpMul),
		"TopK": {inputs: "x k!?", attrs: "axis k largest sorted", lower: topK,
			note: "Always sorted. With k above 64, the work grows with the square of the axis."},
	}
	for name, reduce := range map[string]reducer{
		"ReduceSum": (*call).sum, "ReduceMean": (*call).mean, "ReduceProd": by(ir.OpMul), "ReduceMax": by(ir.OpMax), "ReduceMin": by(ir.OpMin),
		"ReduceL1": (*call).norm1, "ReduceL2": (*call).norm2, "ReduceLogSumExp": (*call).logSumExp,
		"ReduceSumSquare": func(c *call, x *ir.Node, axes []int) *ir.Node { return c.sum(c.Mul(x, x), axes) },
		"ReduceLogSum":    func(c *call, x *ir.Node, axes []int) *ir.Node { return c.Apply(ir.OpLog, c.sum(c.widened(x), axes)) },
	} {
		t[name] = &op{inputs: "data axes!?", attrs: "axes keepdims noop_with_empty_axes", lower: func(c *call) *ir.Node {
			x := c.in[0]
			axes := c.axes(c.moved("axes", 1), len(x.Shape))
			if len(axes) == 0 && !c.flag("noop_with_empty_axes", false) {
				axes = span(0, len(x.Shape))
			}
			y := c.Cast(reduce(c, x, axes), x.DType)
			if c.flag("keepdims", true) {
				return y
			}
			return c.squeezed(y, axes...)
		}}
	}
	return t
}

type alongAxis func(b *ir.Builder, x *ir.Node, axis int) *ir.Node

func argExtreme(find alongAxis) *op {
	return &op{inputs: "data", attrs: "axis keepdims select_last_index", lower: func(c *call) (at *ir.Node) {
		x := c.in[0]
		axis := c.axisOf(x, 0)
		if c.flag("select_last_index", false) {
			at = c.Sub(c.integers([]int{x.Shape[axis] - 1}), find(c.Builder, c.Flip(x, axis), axis))
		} else {
			at = find(c.Builder, x, axis)
		}
		if c.flag("keepdims", true) {
			return c.Reshape(at, x.Shape.With(axis, 1)...)
		}
		return at
	}}
}

func overRows(f alongAxis) *op {
	return &op{inputs: "x", attrs: "axis", note: "Before opset 13, all the axes from `axis` on make one row.", lower: func(c *call) *ir.Node {
		x := c.in[0]
		if c.opset >= 13 {
			return f(c.Builder, x, c.axisOf(x, -1))
		}
		axis := c.axisOf(x, 1)
		rows := c.Reshape(x, append(x.Shape[:axis:axis], x.Shape[axis:].Len())...)
		return c.Reshape(f(c.Builder, rows, axis), x.Shape...)
	}}
}

func hardmax(b *ir.Builder, x *ir.Node, axis int) *ir.Node {
	best := b.Reshape(nn.Argmax(b, x, axis), x.Shape.With(axis, 1)...)
	return b.Cast(b.Apply(ir.OpEq, best, b.Iota(axis, x.Shape...)), x.DType)
}

// cumulative doubles the reach of each element in every round, so the depth is the logarithm of the length.
func cumulative(combine ir.Op) *op {
	return &op{inputs: "x axis!", attrs: "exclusive reverse", lower: func(c *call) *ir.Node {
		x := c.Cast(c.in[0], c.in[0].DType.Accumulator())
		axis := c.axis(c.intOf(1), len(x.Shape))
		identity := c.like(x, x.DType.Float(combine.Identity(x.DType)))
		shifted := func(x *ir.Node, distance int) *ir.Node {
			if c.flag("reverse", false) {
				distance = -distance
			}
			return c.padded(x, axis, distance, -distance, "constant", identity)
		}
		extent := x.Shape[axis]
		if c.flag("exclusive", false) && extent > 0 {
			x = shifted(x, 1)
		}
		for reach := 1; reach < extent; reach *= 2 {
			x = c.Apply(combine, x, shifted(x, reach))
		}
		return c.Cast(x, c.in[0].DType)
	}}
}

// maxRounds is the largest k for which TopK finds one element after another.
const maxRounds = 64

func topK(c *call) *ir.Node {
	x, k := c.in[0], c.integer("k", 0)
	if !c.has("k") {
		k = c.intOf(1)
	}
	axis := c.axisOf(x, -1)
	extent := x.Shape[axis]
	c.require(k >= 0 && k <= extent, "cannot take %d of %d elements", k, extent)
	// key orders the elements from the best down, with NaN as the greatest.
	key := x
	switch largest := c.flag("largest", true); {
	case x.DType.IsFloat():
		if key = c.Where(c.equal(x, x), x, c.like(x, math.Inf(1))); !largest {
			key = c.Apply(ir.OpNeg, key)
		}
	case !largest:
		key = c.Apply(ir.OpNot, x)
	}
	var indices *ir.Node
	if k >= 1 && k <= maxRounds && 4*k < extent {
		indices = c.bestInTurn(key, axis, k)
	} else {
		indices = c.part(c.ranking(key, axis), axis, 0, k)
	}
	return c.give(c.Gather(x, indices, axis), indices)
}

// bestInTurn finds the positions of the k greatest keys, each among those that come after the last.
func (c *call) bestInTurn(key *ir.Node, axis, k int) *ir.Node {
	position, none := c.Iota(axis, key.Shape...), c.integers([]int{key.Shape[axis]})
	lowest := c.Emit(ir.OpConst, ir.Type{DType: key.DType}, ir.Attrs{Value: ir.OpMax.Identity(key.DType)})
	left, found := c.Full(ir.Bool, 1, key.Shape...), make([]*ir.Node, k)
	for i := range found {
		best := c.Reduce(ir.OpMax, c.Where(left, key, lowest), axis)
		found[i] = c.Reduce(ir.OpMin, c.Where(c.Apply(ir.OpAnd, left, c.equal(key, best)), position, none), axis)
		left = c.outranks(best, found[i], key, position)
	}
	return c.joined(axis, found)
}

// ranking returns the positions from the greatest key to the least, by counting those that outrank each.
func (c *call) ranking(key *ir.Node, axis int) *ir.Node {
	position, extent := c.Iota(axis, key.Shape...), key.Shape[axis]
	row, column := func(x *ir.Node) *ir.Node { return c.split(x, axis, 1, extent) }, func(x *ir.Node) *ir.Node { return c.split(x, axis, extent, 1) }
	rank := nn.Sum(c.Builder, c.outranks(row(key), row(position), column(key), column(position)), false, axis+1)
	return c.ScatterAdd(position, rank, axis, extent)
}

// outranks reports where the key a at position i comes before b at j. Of equal keys, the earlier does.
func (c *call) outranks(a, i, b, j *ir.Node) *ir.Node {
	return c.Apply(ir.OpOr, c.less(b, a), c.Apply(ir.OpAnd, c.equal(a, b), c.less(i, j)))
}
