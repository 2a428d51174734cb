package devicetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
)

// generator grows a random graph whose values stay near 1. Its choices do not depend on the dtype.
type generator struct {
	*rand.Rand
	b      *ir.Builder
	dtype  ir.DType
	limit  int // elements in a value
	given  tensors
	values []*ir.Node
	used   map[*ir.Node]bool
	names  int
}

// randomGraph returns an inference, a loss with its gradients, or a training step.
func randomGraph(t testing.TB, r trial, dtype ir.DType) (*ir.Graph, tensors) {
	g := &generator{Rand: r.random(), b: ir.NewBuilder(), dtype: dtype, limit: r.size(1<<11, 1<<17), given: tensors{}, used: map[*ir.Node]bool{}}
	kind, o := g.IntN(3), g.optimizer()
	g.values = append(g.values, g.param(extents(g.Rand, 1+g.IntN(4), g.limit/pick(g.Rand, 2, 4, 32))))
	for range min(2+g.IntN(16), *opsFlag) {
		x := g.values[len(g.values)-1]
		if g.IntN(5) == 0 {
			x = pick(g.Rand, g.values...)
		}
		g.b.Named(g.name("n"))
		if y := pick(g.Rand, operations...)(g, x); y != nil && y != x && y.Shape.Len() <= 4*g.limit && len(y.Shape) <= 6 {
			g.used[x] = true
			g.values = append(g.values, y)
		}
	}

	b := g.b.Named("end")
	loss := b.Scalar(dtype, 0)
	for _, y := range g.values {
		switch {
		case g.used[y] && g.IntN(8) != 0:
		case kind == 0:
			b.Output(g.name("y"), y)
		default:
			loss = b.Add(loss, g.scaled(nn.Sum(b, b.Mul(y, g.input(y.Shape)), false), y.Shape.Len()))
		}
	}
	if kind != 0 {
		b.Output(ir.LossOutput, loss)
	}
	graph, err := b.Finish()
	check(t, err)
	switch kind {
	case 1:
		graph = gradients(t, graph)
	case 2:
		graph = training(t, graph, o)
	}
	return graph, g.given
}

func (g *generator) optimizer() ir.Training {
	o := ir.NewOptimizer(pick(g.Rand, ir.SGD, ir.SGD, ir.Adam, ir.AdamW, ir.RMSprop))
	o.LR, o.Eps = 0.1, 0.1 // a tiny eps would turn the noise in a zero gradient into a whole step
	o.WeightDecay = pick(g.Rand, 0, 0.1)
	if o.Kind == ir.SGD {
		o.Momentum = pick(g.Rand, 0, 0.9)
		o.Nesterov = o.Momentum > 0 && g.IntN(2) == 0
	}
	return ir.Training{Optimizer: o, ClipNorm: pick(g.Rand, 0, 0, 0, 0.5)}
}

func (g *generator) name(prefix string) string {
	g.names++
	return fmt.Sprint(prefix, g.names)
}

func (g *generator) noise(shape ir.Shape) *ir.Tensor {
	return filled(g.dtype, shape, func(int) float64 { return float64(float32(g.NormFloat64())) })
}

func (g *generator) input(shape ir.Shape) *ir.Node {
	name := g.name("x")
	g.given[name] = g.noise(shape)
	return g.b.Input(name, g.dtype, shape...)
}

func (g *generator) state(role ir.Role, shape ir.Shape) *ir.Node {
	return g.b.State(g.name("w"), role, ir.Init{Kind: ir.InitData, Data: g.noise(shape)}, g.dtype, shape...)
}

func (g *generator) param(shape ir.Shape) *ir.Node { return g.state(ir.Parameter, shape) }

func (g *generator) indices(shape ir.Shape, end int) *ir.Node {
	name, dtype := g.name("i"), pick(g.Rand, ir.I64, ir.I32)
	g.given[name] = filled(dtype, shape, func(int) float64 { return float64(g.IntN(end)) })
	return g.b.Input(name, dtype, shape...)
}

func (g *generator) leaf(shape ir.Shape) *ir.Node {
	switch n := g.IntN(12); {
	case n < 6:
		return g.param(shape)
	case n == 6:
		return g.b.Const(g.noise(shape))
	case n == 7:
		return g.b.Cast(g.b.Uniform(shape...), g.dtype)
	case n == 8 && len(shape) > 0:
		return g.b.Apply(ir.OpCos, g.b.Cast(g.b.Iota(g.IntN(len(shape)), shape...), g.dtype))
	}
	return g.input(shape)
}

// partner returns an earlier value that broadcasts with x, or a new one.
func (g *generator) partner(x *ir.Node) *ir.Node {
	for _, i := range g.Perm(len(g.values)) {
		y := g.values[i]
		if joint, ok := ir.BroadcastShapes(x.Shape, y.Shape); ok && y != x && joint.Len() <= 2*g.limit && g.IntN(3) != 0 {
			g.used[y] = true
			return y
		}
	}
	shape := slices.Clone(x.Shape)
	for axis := range shape {
		shape[axis] = pick(g.Rand, 1, shape[axis], shape[axis])
	}
	return g.leaf(shape)
}

// scaled shrinks a sum of n terms.
func (g *generator) scaled(x *ir.Node, n int) *ir.Node {
	return g.b.Mul(x, g.b.Scalar(g.dtype, float64(float32(1/math.Sqrt(float64(max(n, 1)))))))
}

// room returns an extent for a new axis beside n elements.
func (g *generator) room(n int) int {
	return extent(g.Rand, max(1, min(g.limit/max(n, 1), g.limit/16)))
}

// An operation returns nil if it does not apply to x.
type operation func(g *generator, x *ir.Node) *ir.Node

func onAxis(op func(g *generator, x *ir.Node, axis, n int) *ir.Node) operation {
	return func(g *generator, x *ir.Node) *ir.Node {
		if len(x.Shape) == 0 {
			return nil
		}
		axis := pick(g.Rand, g.IntN(len(x.Shape)), len(x.Shape)-1)
		return op(g, x, axis, x.Shape[axis])
	}
}

var operations = []operation{
	unary, unary, unary, binary, binary, binary, binary, dropout, reshape, permute, broadcast, remember, convolve, recur,
	onAxis(cut), onAxis(cut), onAxis(join), onAxis(window), onAxis(reduce), onAxis(reduce), onAxis(normalize), onAxis(normalize),
	onAxis(dot), onAxis(linear), onAxis(linear), onAxis(lookUp),
}

func unary(g *generator, x *ir.Node) *ir.Node {
	switch g.IntN(8) {
	case 0:
		return nn.Gelu(g.b, x)
	case 1:
		return nn.LeakyRelu(g.b, x, 0.25)
	case 2:
		return g.b.Apply(ir.OpLog1p, g.b.Apply(ir.OpPow, x, g.b.Scalar(g.dtype, 2)))
	}
	return g.b.Apply(pick(g.Rand, ir.OpRelu, ir.OpRelu, ir.OpTanh, ir.OpSigmoid, ir.OpNeg, ir.OpAbs, ir.OpSin), x)
}

func binary(g *generator, x *ir.Node) *ir.Node {
	b, y := g.b, g.partner(x)
	switch g.IntN(8) {
	case 0:
		return b.Where(b.Apply(ir.OpLt, g.input(y.Shape), x), x, y)
	case 1:
		return b.Div(x, b.Add(b.Mul(y, y), b.Scalar(g.dtype, 1)))
	case 2:
		return b.Apply(pick(g.Rand, ir.OpMax, ir.OpMin), x, b.Add(y, b.Scalar(g.dtype, 0.125)))
	}
	return b.Apply(pick(g.Rand, ir.OpAdd, ir.OpAdd, ir.OpSub, ir.OpMul), x, y)
}

func dropout(g *generator, x *ir.Node) *ir.Node { return nn.Dropout(g.b, x, pick(g.Rand, 0.2, 0.5)) }

func reshape(g *generator, x *ir.Node) *ir.Node {
	shape := slices.Repeat([]int{1}, 1+g.IntN(4))
	for n, factor := x.Shape.Len(), 2; n > 1; factor++ {
		for ; n%factor == 0; n /= factor {
			shape[g.IntN(len(shape))] *= factor
		}
	}
	return g.b.Reshape(x, shape...)
}

func permute(g *generator, x *ir.Node) *ir.Node { return g.b.Permute(x, g.Perm(len(x.Shape))...) }

func broadcast(g *generator, x *ir.Node) *ir.Node {
	axis := g.IntN(len(x.Shape) + 1)
	shape := ir.Shape(slices.Insert(slices.Clone(x.Shape), axis, 1))
	return g.b.Add(g.b.Reshape(x, shape...), g.leaf(slices.Concat([]int{g.room(x.Shape.Len())}, slices.Repeat([]int{1}, len(x.Shape)-axis))))
}

// remember updates a state in place, while the step still needs its old value.
func remember(g *generator, x *ir.Node) *ir.Node {
	b, s := g.b, g.state(ir.Statistic, x.Shape)
	moved := b.Reshape(b.Flip(b.Reshape(s, -1), 0), x.Shape...)
	if g.IntN(4) == 0 {
		other := g.state(ir.Statistic, x.Shape)
		b.Update(other, s)
		b.Update(s, other)
	} else {
		b.Update(s, pick(g.Rand, x, moved, b.Add(s, x), b.Sub(moved, x)))
	}
	return b.Add(x, pick(g.Rand, s, moved))
}

func cut(g *generator, x *ir.Node, axis, n int) *ir.Node {
	switch g.IntN(4) {
	case 0:
		return g.b.Flip(x, axis)
	case 1:
		return g.b.Pad(x, axis, g.IntN(5), g.IntN(5), pick(g.Rand, 0, 0, 1), pick(g.Rand, 0, 0.5))
	}
	start := g.IntN((n + 1) / 2)
	return g.b.Slice(x, axis, start, n-g.IntN((n-start+1)/2), pick(g.Rand, 1, 1, 2, 3))
}

func join(g *generator, x *ir.Node, axis, n int) *ir.Node {
	parts := []*ir.Node{x, g.leaf(x.Shape.With(axis, pick(g.Rand, 0, 1, 4, n))), unary(g, x)}[:2+g.IntN(2)]
	g.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
	return g.b.Concat(axis, parts...)
}

func window(g *generator, x *ir.Node, axis, n int) *ir.Node {
	size, dilation := 1+g.IntN(3), 1+g.IntN(2)
	if (size-1)*dilation >= n {
		return nil
	}
	return g.b.Window(x, axis, size, 1+g.IntN(3), dilation)
}

func (g *generator) axes(x *ir.Node, axis int) []int {
	if g.IntN(2) == 0 {
		return []int{axis}
	}
	return g.Perm(len(x.Shape))[:1+g.IntN(len(x.Shape))]
}

func reduce(g *generator, x *ir.Node, axis, n int) *ir.Node {
	b, axes, keep := g.b, g.axes(x, axis), g.IntN(3) != 0
	switch g.IntN(7) {
	case 0:
		return nn.Max(b, x, keep, axes...)
	case 1:
		return nn.Min(b, x, keep, axes...)
	case 2:
		return b.Gather(x, b.Reshape(nn.Argmax(b, b.Add(x, g.input(x.Shape)), axis), x.Shape.With(axis, 1)...), axis)
	case 3:
		return b.Reduce(ir.OpMul, b.Add(b.Scalar(g.dtype, 1), g.scaled(b.Apply(ir.OpSin, x), 4*n*n)), axis)
	}
	return nn.Mean(b, x, keep, axes...)
}

func normalize(g *generator, x *ir.Node, axis, n int) *ir.Node {
	switch b, kind := g.b, g.IntN(6); {
	case kind == 0:
		return nn.Softmax(b, x, axis)
	case kind == 1:
		return nn.LogSoftmax(b, x, axis)
	case kind == 2:
		return nn.LayerNorm(b, x, 0.125)
	case kind == 3 && len(x.Shape) > 1 && x.Shape.Len() > x.Shape[1]:
		return nn.BatchNorm(b, x, 0.125, 0.25, true)
	case kind == 4 && len(x.Shape) > 1:
		return nn.CrossEntropy(b, x, g.indices(slices.Delete(slices.Clone(x.Shape), 1, 2), x.Shape[1]))
	}
	return nn.Normalize(g.b, x, 0.125, g.axes(x, axis)...)
}

func linear(g *generator, x *ir.Node, _, _ int) *ir.Node {
	n := x.Shape[len(x.Shape)-1]
	width := g.room(max(x.Shape.Len()/n, n/8))
	return g.b.Add(g.scaled(nn.Affine(g.b, x, g.param(ir.Shape{width, n}), nil), n), g.param(ir.Shape{width}))
}

// dot sums over axis; each other axis of x is free, shared or summed too.
func dot(g *generator, x *ir.Node, axis, _ int) *ir.Node {
	var xLabels, yLabels, result []int
	var yShape ir.Shape
	terms := 1
	for label, n := range x.Shape {
		role := g.IntN(5)
		xLabels = append(xLabels, label)
		if label == axis || role <= 1 {
			yLabels, yShape = append(yLabels, label), append(yShape, n)
		}
		if label == axis || role == 0 {
			terms *= n
		} else {
			result = append(result, label)
		}
	}
	width := g.room(max(x.Shape.Len()/terms, yShape.Len()/8))
	y, fresh := g.leaf(append(yShape, width)), len(x.Shape)
	if g.IntN(3) == 0 {
		y = unary(g, y)
	}
	result = append(result, fresh)
	g.Shuffle(len(result), func(i, j int) { result[i], result[j] = result[j], result[i] })
	return g.scaled(g.b.Dot(x, xLabels, y, append(yLabels, fresh), result), terms)
}

func lookUp(g *generator, x *ir.Node, axis, n int) *ir.Node {
	m := min(g.room(x.Shape.Len()/n), 300)
	switch g.IntN(3) {
	case 0:
		return nn.Take(g.b, x, g.indices(ir.Shape{m}, n), axis)
	case 1:
		return g.b.Gather(x, g.indices(x.Shape.With(axis, m), n), axis)
	}
	return g.scaled(g.b.ScatterAdd(x, g.indices(x.Shape, m), axis, m), n/m)
}

func convolve(g *generator, x *ir.Node) *ir.Node {
	if len(x.Shape) < 3 || len(x.Shape) > 4 {
		return nil
	}
	w := nn.Window{Size: slices.Repeat([]int{2 + g.IntN(2)}, len(x.Shape)-2), Stride: []int{1 + g.IntN(2)}, Padding: []int{1}}
	switch g.IntN(4) {
	case 0:
		return nn.MaxPool(g.b, x, w)
	case 1:
		return nn.AvgPool(g.b, x, w, false)
	}
	weight := g.param(append(ir.Shape{min(g.room(x.Shape.Len()/x.Shape[1]), 64), x.Shape[1]}, w.Size...))
	return g.scaled(nn.Convolve(g.b, x, weight, nil, w, 1), weight.Shape[1:].Len())
}

func recur(g *generator, x *ir.Node) *ir.Node {
	if len(x.Shape) != 3 || x.Shape[1] > 40 {
		return nil
	}
	rows, steps := x.Shape[0], x.Shape[1]
	r := nn.Recurrent{Hidden: min(g.room(rows*steps), 160), Layers: pick(g.Rand, 1, 1, 2), Bidirectional: g.IntN(4) == 0, Dropout: pick(g.Rand, 0, 0.5)}
	if g.IntN(3) == 0 {
		r.Lengths = g.indices(ir.Shape{rows}, steps+1)
	}
	switch g.IntN(3) {
	case 0:
		y, h, c := nn.LSTM(g.b, x, r)
		return pick(g.Rand, y, y, h, c)
	case 1:
		y, h := nn.GRU(g.b, x, r)
		return pick(g.Rand, y, h)
	}
	width := x.Shape[2]
	if width > 160 {
		return nil
	}
	w := g.param(ir.Shape{width, width})
	loop := ir.Loop{Length: steps, Reverse: r.Bidirectional, Carries: []*ir.Node{g.leaf(ir.Shape{rows, width})}, Sequences: []*ir.Node{x}}
	kind := g.IntN(4)
	last, stacked := nn.Scan(g.b, loop, r.Lengths, func(b *ir.Builder, _ *ir.Node, h, x []*ir.Node) (next, outputs []*ir.Node) {
		y := nn.Dropout(b, b.Add(b.Mul(nn.MatMul(b, h[0], w), b.Scalar(g.dtype, 0.25)), x[0]), r.Dropout)
		switch kind {
		case 0:
			y = nn.Softmax(b, y, -1)
		case 1:
			y = nn.Normalize(b, y, 1, 0) // the rows now depend on each other
		default:
			y = b.Apply(ir.OpTanh, y)
		}
		return []*ir.Node{y}, []*ir.Node{b.Sub(y, h[0])}
	})
	return pick(g.Rand, last[0], stacked[0])
}
