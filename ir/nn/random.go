package nn

import (
	"math"

	"github.com/nnc-compiler/nnc/ir"
)

// Dropout zeroes each element with probability p and scales the others by 1/(1-p).
// It always draws: leave it out, or pass 0, for inference.
func Dropout(b *ir.Builder, x *ir.Node, p float64) *ir.Node {
	switch {
	case !floating(b, "dropout", x, 0):
		return failed(b)
	case p == 0:
		return x
	case p == 1:
		return b.Full(x.DType, 0, x.Shape...)
	}
	scale := 1 / (1 - p)
	y := b.Where(b.Keep(p, x.Shape...), scaled(b, x, scale), like(b, x, 0))
	if x.Op != ir.OpRelu {
		return y
	}
	// The result is positive just where both the relu and the mask let the gradient
	// through, so the backward pass needs neither of them.
	return b.Custom(y, func(b *ir.Builder, grad, y *ir.Node, _ []*ir.Node) []*ir.Node {
		zero := like(b, y, 0)
		return []*ir.Node{b.Where(b.Apply(ir.OpLe, y, zero), zero, scaled(b, grad, scale))}
	}, x.Args[0])
}

// Normal draws standard normal F32 values, by the Box-Muller transform of two uniform draws.
func Normal(b *ir.Builder, shape ...int) *ir.Node {
	positive := b.Sub(b.Scalar(ir.F32, 1), b.Uniform(shape...))
	radius := b.Apply(ir.OpSqrt, scaled(b, b.Apply(ir.OpLog, positive), -2))
	return b.Mul(radius, b.Apply(ir.OpCos, scaled(b, b.Uniform(shape...), 2*math.Pi)))
}
