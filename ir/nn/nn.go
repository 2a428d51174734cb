// Package nn builds layers, losses and other composites from the primitives of package ir.
// Meaning, defaults, initialisation and parameter layouts are PyTorch's.
//
// A layer declares its parameters under the builder's current name, as in "fc1.weight".
// Most layers also have a form that takes the weights as nodes. As with ir.Builder, a
// mistake is kept in the builder and nothing panics.
package nn

import (
	"math"
	"slices"

	"github.com/nnc-compiler/nnc/ir"
)

// usable reports whether building can go on with these operands.
func usable(b *ir.Builder, nodes ...*ir.Node) bool {
	if slices.Contains(nodes, nil) {
		b.Failf("an operand is nil")
	}
	return b.Err() == nil
}

// failed returns the stand-in result of a builder that already holds a mistake.
func failed(b *ir.Builder) *ir.Node { return b.Failf("%w", b.Err()) }

// floating reports whether x is usable, holds floats and has at least rank axes.
func floating(b *ir.Builder, op string, x *ir.Node, rank int) bool {
	switch {
	case !usable(b, x):
	case !x.DType.IsFloat():
		b.Failf("%s takes floats, not %v; add a cast", op, x.DType)
	case len(x.Shape) < rank:
		b.Failf("%s needs an input with at least %d axes, not %v; add a reshape", op, rank, x.Shape)
	}
	return b.Err() == nil
}

// like returns v as a scalar of x's element type.
func like(b *ir.Builder, x *ir.Node, v float64) *ir.Node { return b.Scalar(x.DType, v) }

func scaled(b *ir.Builder, x *ir.Node, factor float64) *ir.Node {
	if factor == 1 {
		return x
	}
	return b.Mul(x, like(b, x, factor))
}

func square(b *ir.Builder, x *ir.Node) *ir.Node { return b.Mul(x, x) }

// widened returns x in the type that sums of it are kept in.
func widened(b *ir.Builder, x *ir.Node) *ir.Node { return b.Cast(x, x.DType.Accumulator()) }

// span returns from, from+1, ..., to-1.
func span(from, to int) []int {
	var all []int
	for i := from; i < to; i++ {
		all = append(all, i)
	}
	return all
}

// ones returns the shape of the given rank that has one element.
func ones(rank int) ir.Shape { return slices.Repeat([]int{1}, rank) }

// perChannel shapes a vector so that it broadcasts along axis 1 of x.
func perChannel(b *ir.Builder, vector, x *ir.Node) *ir.Node {
	if !usable(b, vector, x) {
		return failed(b)
	}
	if !vector.Shape.Equal(x.Shape[1:2]) {
		return b.Failf("%v has %d channels on axis 1, but a weight, bias or statistic has shape %v", x.Shape, x.Shape[1], vector.Shape)
	}
	return b.Reshape(vector, ones(len(x.Shape)).With(1, x.Shape[1])...)
}

// param declares a parameter of the current layer.
func param(b *ir.Builder, name string, init ir.Init, dtype ir.DType, shape ...int) *ir.Node {
	return b.Param(qualified(b, name), init, dtype, shape...)
}

func qualified(b *ir.Builder, name string) string {
	if b.Name() == "" {
		return name
	}
	return b.Name() + "." + name
}

func symmetric(bound float64) ir.Init {
	return ir.Init{Kind: ir.InitUniform, Offset: -bound, Scale: 2 * bound}
}

// byFanIn is the first value of most weights and biases: uniform within 1/sqrt(fanIn).
func byFanIn(fanIn int) ir.Init { return symmetric(1 / math.Sqrt(float64(max(fanIn, 1)))) }
