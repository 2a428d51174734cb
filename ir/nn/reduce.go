package nn

import "github.com/nnc-compiler/nnc/ir"

// Sum adds over axes, or over all of x if there are none. Bools and integers are summed as I64.
func Sum(b *ir.Builder, x *ir.Node, keepDims bool, axes ...int) *ir.Node {
	if usable(b, x) && !x.DType.IsFloat() {
		x = b.Cast(x, ir.I64)
	}
	return reduce(b, ir.OpAdd, x, keepDims, axes)
}

// Mean averages over axes, or over all of x if there are none.
func Mean(b *ir.Builder, x *ir.Node, keepDims bool, axes ...int) *ir.Node {
	if !floating(b, "mean", x, 0) {
		return failed(b)
	}
	total := reduce(b, ir.OpAdd, widened(b, x), keepDims, axes)
	count := x.Shape.Len() / max(total.Shape.Len(), 1)
	return b.Cast(b.Div(total, like(b, total, float64(count))), x.DType)
}

// Max takes the maximum over axes, or over all of x if there are none. Ties share the gradient.
func Max(b *ir.Builder, x *ir.Node, keepDims bool, axes ...int) *ir.Node {
	return reduce(b, ir.OpMax, x, keepDims, axes)
}

// Min takes the minimum over axes, or over all of x if there are none. Ties share the gradient.
func Min(b *ir.Builder, x *ir.Node, keepDims bool, axes ...int) *ir.Node {
	return reduce(b, ir.OpMin, x, keepDims, axes)
}

func reduce(b *ir.Builder, combine ir.Op, x *ir.Node, keepDims bool, axes []int) *ir.Node {
	if !usable(b, x) {
		return failed(b)
	}
	if len(axes) == 0 {
		axes = span(0, len(x.Shape))
	}
	result := b.Reduce(combine, x, axes...)
	if b.Err() != nil || len(axes) == 0 {
		return result
	}
	if combine != ir.OpAdd && x.Shape.Len() == 0 && result.Shape.Len() > 0 {
		return b.Failf("cannot take the %v over an empty axis of %v", combine, x.Shape)
	}
	if keepDims {
		return result
	}
	return squeeze(b, result, result.Axes...)
}

// Argmax returns the I64 position of the first maximum on axis, and drops that axis. NaN is the greatest value.
func Argmax(b *ir.Builder, x *ir.Node, axis int) *ir.Node { return firstExtreme(b, ir.OpMax, x, axis) }

// Argmin returns the I64 position of the first minimum on axis, and drops that axis. NaN is the least value.
func Argmin(b *ir.Builder, x *ir.Node, axis int) *ir.Node { return firstExtreme(b, ir.OpMin, x, axis) }

func firstExtreme(b *ir.Builder, combine ir.Op, x *ir.Node, axis int) *ir.Node {
	axis, ok := b.Axis(x, axis)
	if !ok {
		return failed(b)
	}
	hit := attains(b, x, reduce(b, combine, x, true, []int{axis}))
	return Min(b, b.Where(hit, b.Iota(axis, x.Shape...), b.Scalar(ir.I64, float64(x.Shape[axis]))), false, axis)
}

// attains marks the elements of x that are its maximum or minimum, which is NaN if any of them is.
func attains(b *ir.Builder, x, extreme *ir.Node) *ir.Node {
	hit := b.Apply(ir.OpEq, x, extreme)
	if x.DType.IsFloat() {
		hit = b.Apply(ir.OpOr, hit, b.Apply(ir.OpNe, x, x))
	}
	return hit
}

// Softmax normalises exp(x) along axis. A row that is all -inf gives NaN.
func Softmax(b *ir.Builder, x *ir.Node, axis int) *ir.Node {
	if !floating(b, "softmax", x, 0) {
		return failed(b)
	}
	wide := widened(b, x)
	powers := b.Apply(ir.OpExp, b.Sub(wide, b.Reduce(ir.OpMax, wide, axis)))
	value := b.Mul(powers, b.Div(like(b, wide, 1), b.Reduce(ir.OpAdd, powers, axis)))
	return b.Cast(b.Custom(value, func(b *ir.Builder, grad, y *ir.Node, _ []*ir.Node) []*ir.Node {
		return []*ir.Node{b.Mul(y, b.Sub(grad, b.Reduce(ir.OpAdd, b.Mul(grad, y), axis)))}
	}, wide), x.DType)
}

// LogSoftmax is the logarithm of Softmax, computed without overflow.
func LogSoftmax(b *ir.Builder, x *ir.Node, axis int) *ir.Node {
	if !floating(b, "log_softmax", x, 0) {
		return failed(b)
	}
	wide := widened(b, x)
	shifted, logSum := shiftedLogSum(b, wide, axis)
	return b.Cast(b.Custom(b.Sub(shifted, logSum), func(b *ir.Builder, grad, y *ir.Node, _ []*ir.Node) []*ir.Node {
		return []*ir.Node{b.Sub(grad, b.Mul(b.Apply(ir.OpExp, y), b.Reduce(ir.OpAdd, grad, axis)))}
	}, wide), x.DType)
}

// shiftedLogSum returns x less its maximum on axis, and log(sum(exp(shifted))).
func shiftedLogSum(b *ir.Builder, x *ir.Node, axis int) (shifted, logSum *ir.Node) {
	shifted = b.Sub(x, b.Reduce(ir.OpMax, x, axis))
	return shifted, b.Apply(ir.OpLog, b.Reduce(ir.OpAdd, b.Apply(ir.OpExp, shifted), axis))
}
