package devicetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/target"
	"github.com/nnc-compiler/nnc/internal/testing/hostcuda"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cuda"
)

// The operands here are small integers. Every sum is then exact in any order and at any
// precision, so that results must match to the bit.

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// extent returns a size up to limit: tiny, prime, round or just off round.
func extent(r *rand.Rand, limit int) int {
	n := int(math.Pow(float64(limit), math.Sqrt(r.Float64())))
	switch round := pick(r, 4, 8, 16, 32, 64, 128); r.IntN(6) {
	case 0:
		n = pick(r, 1, 1, 2, 3, 5, 7, 13, 31, 67, 127, 257, 1009)
	case 1, 2, 3:
		n = (n + round - 1) / round * round
	case 4:
		n = n/round*round + pick(r, -1, 1)
	}
	return max(1, min(n, limit))
}

// extents returns n sizes whose product is at most limit.
func extents(r *rand.Rand, n, limit int) ir.Shape {
	shape := make(ir.Shape, n)
	for left, axis := range r.Perm(n) {
		fair := int(math.Pow(float64(limit), 1.6/float64(n-left)))
		shape[axis] = extent(r, max(1, min(fair, limit)))
		limit /= shape[axis]
	}
	return shape
}

// exactTrial builds a graph over small integers, and holds its values and gradients to the reference.
type exactTrial struct {
	*ir.Builder
	*rand.Rand
	dtype ir.DType
	given tensors
}

func (e exactTrial) values(name string, shape ir.Shape) {
	e.given[name] = filled(e.dtype, shape, func(int) float64 { return float64(e.IntN(5) - 2) })
}

func (e exactTrial) operand(name string, shape ...int) *ir.Node {
	e.values(name, shape)
	if !e.dtype.IsFloat() {
		return e.Input(name, e.dtype, shape...)
	}
	return e.Param(name, ir.Init{}, e.dtype, shape...)
}

// finish returns the graph of y and, for floats, of its gradients.
func (e exactTrial) finish(t *testing.T, y *ir.Node) *ir.Graph {
	if e.dtype.IsFloat() {
		e.values("dy", y.Shape)
		e.Output(ir.LossOutput, nn.Sum(e.Builder, e.Mul(y, e.Input("dy", e.dtype, y.Shape...)), false))
		e.Update(e.State("y", ir.Statistic, ir.Init{}, e.dtype, y.Shape...), y) // Gradients keeps no other output
	} else {
		e.Output("y", y)
	}
	g, err := e.Finish()
	check(t, err)
	if e.dtype.IsFloat() {
		g = gradients(t, g)
	}
	return g
}

func runExact(t *testing.T, r trial, halves bool, tolerance tolerance, define func(e exactTrial) *ir.Node) {
	e := exactTrial{Builder: ir.NewBuilder().Named("test"), Rand: r.random(), given: tensors{}}
	e.dtype = pick(e.Rand, ir.F32, ir.F32, ir.F32, ir.F32, ir.F32, ir.F64, ir.F64, ir.I32)
	if halves && e.IntN(4) == 0 { // results are then rounded, but in one way only
		e.dtype = pick(e.Rand, ir.BF16, ir.F16)
	}
	precision := pick(e.Rand, kernel.Strict, kernel.TF32, kernel.BF16)
	g := e.finish(t, define(e))
	want := evaluate(t, g, e.given, 2)
	if precision == kernel.BF16 && !staysExactInBF16(want["y"]) {
		precision = kernel.TF32
	}
	on(t, r.configs(tunedHost), func(d device) {
		compare(d.T, d.startAt(precision, g, e.given).run(2), want, tolerance)
	})
}

// staysExactInBF16 reports whether y survives the rounding of a large activation, with room for a bias.
func staysExactInBF16(y *ir.Tensor) bool {
	for i := range y.Shape.Len() {
		if math.Abs(y.Float(i)) > 250 {
			return false
		}
	}
	return true
}

func (r trial) size(small, large int) int {
	if r.large {
		return large
	}
	return small
}

func TestRandomProducts(t *testing.T) {
	trials(t, 12, func(t *testing.T, r trial) {
		runExact(t, r, true, exactly, func(e exactTrial) *ir.Node {
			const batch, row, column, summed = 0, 1, 2, 3
			batches, work := pick(e.Rand, 1, 1, 1, 1, 2, 3, 17), r.size(1<<19, 1<<27)
			size := extents(e.Rand, 3, work/batches)
			for size.Len()/slices.Min(size)*batches > work/32 {
				size[slices.Index(size, slices.Max(size))] /= 2
			}
			if e.IntN(4) == 0 { // few results of long sums
				size = append(extents(e.Rand, 2, r.size(100, 2000)), 2048+extent(e.Rand, r.size(3000, 50000)))
				batches = min(batches, 2)
			}
			size = append(ir.Shape{batches}, size...)
			operand := func(name string, labels ...int) (*ir.Node, []int) {
				if e.IntN(2) == 0 {
					labels[1], labels[2] = labels[2], labels[1]
				}
				if e.IntN(5) == 0 {
					labels[0], labels[1] = labels[1], labels[0]
				}
				return e.operand(name, size[labels[0]], size[labels[1]], size[labels[2]]), labels
			}
			x, xLabels := operand("x", batch, row, summed)
			w, wLabels := operand("w", batch, summed, column)
			y := e.Dot(x, xLabels, w, wLabels, pick(e.Rand, []int{batch, row, column}, []int{batch, column, row}))
			if e.IntN(2) == 0 {
				y = e.Apply(ir.OpRelu, e.Add(y, e.operand("bias", y.Shape[2])))
			}
			if e.IntN(3) == 0 && e.dtype.IsFloat() {
				y = nn.Dropout(e.Builder, y, 0.5)
			}
			return y
		})
	})
}

func TestRandomConvolutions(t *testing.T) {
	trials(t, 8, func(t *testing.T, r trial) {
		runExact(t, r, true, exactly, func(e exactTrial) *ir.Node {
			rank, groups := pick(e.Rand, 1, 2, 2, 2, 3), pick(e.Rand, 1, 1, 1, 2, 3)
			var w nn.Window
			space := extents(e.Rand, rank, r.size(80, 2000))
			for axis := range space {
				size, dilation := pick(e.Rand, 1, 2, 3, 3, 6-rank), pick(e.Rand, 1, 1, 1, 2)
				w.Size, w.Dilation = append(w.Size, size), append(w.Dilation, dilation)
				w.Stride = append(w.Stride, pick(e.Rand, 1, 1, 2, 3))
				w.Padding, w.PaddingAfter = append(w.Padding, e.IntN(size)), append(w.PaddingAfter, e.IntN(size))
				space[axis] += (size - 1) * dilation
			}
			size := extents(e.Rand, 3, r.size(200, 3000)/groups) // batch, and channels in and out of a group
			x := e.operand("x", append([]int{size[0], size[1] * groups}, space...)...)
			weight := e.operand("w", append([]int{size[2] * groups, size[1]}, w.Size...)...)
			y := nn.Convolve(e.Builder, x, weight, e.operand("bias", size[2]*groups), w, groups)
			if e.IntN(3) == 0 && e.dtype.IsFloat() && slices.Min(y.Shape[2:]) >= 2 {
				y = nn.MaxPool(e.Builder, e.Apply(ir.OpRelu, y), nn.Window{Size: slices.Repeat([]int{2}, rank)})
			}
			return y
		})
	})
}

// Behind a first convolution the channels lie side by side. Cards with no copy engine then gather vectors of them, in all three directions.
func TestConvolutionsGatherChannels(t *testing.T) {
	trials(t, 3, func(t *testing.T, r trial) {
		e := exactTrial{Builder: ir.NewBuilder().Named("test"), Rand: r.random(), dtype: ir.F32, given: tensors{}}
		groups, size, side := pick(e.Rand, 1, 1, 2), pick(e.Rand, 2, 3, 3, 5), r.size(5, 20)+e.IntN(4)
		in, out := pick(e.Rand, 12, 16, 40, 128), pick(e.Rand, 10, 16, 24)
		x := nn.Convolve(e.Builder, e.operand("x", 1+e.IntN(r.size(2, 12)), 1, side, side), e.operand("first", in*groups, 1, 1, 2), nil, nn.Window{}, 1)
		w := nn.Window{Stride: []int{pick(e.Rand, 1, 1, 2)}, Padding: []int{size / 2}}
		g := e.finish(t, nn.Convolve(e.Builder, x, e.operand("w", out*groups, in, size, size), nil, w, groups))
		card := target.OfArch(80)
		configs := []config{{name: "cuda-80", open: cuda.Open, target: card}}
		if !r.large {
			configs = append(configs, config{name: "host-80", open: func() (runtime.Device, error) { return hostcuda.Open(card) }})
		}
		want := evaluate(t, g, e.given, 1)
		on(t, configs, func(d device) { compare(d.T, d.startAt(kernel.TF32, g, e.given).run(1), want, exactly) })
	})
}

func TestRandomReductions(t *testing.T) {
	trials(t, 12, func(t *testing.T, r trial) {
		// Ties share a gradient, which is then a fraction.
		runExact(t, r, false, within(1e-6), func(e exactTrial) *ir.Node {
			shape := extents(e.Rand, 1+e.IntN(4), pick(e.Rand, r.size(1<<12, 1<<17), r.size(1<<17, 1<<20)))
			x := e.operand("x", shape...)
			if e.IntN(3) == 0 {
				x = e.Permute(x, e.Perm(len(shape))...)
			}
			axes := e.Perm(len(shape))[:1+e.IntN(len(shape))]
			y := e.Reduce(pick(e.Rand, ir.OpAdd, ir.OpAdd, ir.OpMax, ir.OpMin), x, axes...)
			if e.IntN(2) == 0 {
				y = e.Add(y, e.Reduce(ir.OpAdd, e.Mul(x, x), axes...))
			}
			return y
		})
	})
}

// Small integers would hide operands that are rounded when they must not be.
func TestPrecisionOfProducts(t *testing.T) {
	t.Parallel()
	const n = 64
	r := rand.New(rand.NewPCG(1, 1))
	given := tensors{}
	g := build(t, func(b *ir.Builder) {
		for _, dtype := range []ir.DType{ir.F32, ir.F64, ir.BF16, ir.F16} {
			operand := func(name string) *ir.Node {
				given[name] = filled(dtype, ir.Shape{n, n}, func(int) float64 { return r.NormFloat64() / 3 })
				return b.Input(name, dtype, n, n)
			}
			b.Output(dtype.String(), nn.MatMul(b, operand(fmt.Sprint("x", dtype)), operand(fmt.Sprint("w", dtype))))
		}
	})
	want := evaluate(t, g, given, 1)
	for precision, f32 := range map[kernel.Precision]float64{kernel.Strict: 2e-6, kernel.TF32: 2e-3, kernel.BF16: 2e-2} {
		t.Run(precision.String(), func(t *testing.T) {
			on(t, inTurn(0), func(d device) {
				compare(d.T, d.startAt(precision, g, given).run(1), want, func(name string, w float64) float64 {
					return map[string]float64{"f32": f32, "f64": 1e-14, "bf16": 0x1p-7, "f16": 0x1p-10}[name] * (1 + math.Abs(w))
				})
			})
		})
	}
}
