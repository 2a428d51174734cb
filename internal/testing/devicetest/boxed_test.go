package devicetest

import (
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/tma"
	"github.com/nnc-compiler/nnc/internal/testing/hostcuda"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/passes"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cuda"
)

// runBoxed holds a graph whose products run on boxes to the reference, bit for bit. Its operands are
// bf16, f16 or tf32 by turns.
func runBoxed(t *testing.T, r trial, define func(e exactTrial, scale int) *ir.Node) {
	e := exactTrial{Builder: ir.NewBuilder().Named("test"), Rand: r.random(), dtype: []ir.DType{ir.BF16, ir.F32, ir.F16}[r.seed%3], given: tensors{}}
	target, scale := r.boxedTarget(), r.size(1, 2)
	if e.dtype == ir.F32 { // which has to be larger to pay
		scale *= 2
	}
	g := e.finish(t, define(e, scale))
	plan, _ := generate(t, g, passes.Options{Target: target, Precision: kernel.TF32})
	if !slices.ContainsFunc(plan.Kernels, func(k *kernel.Kernel) bool { return k.Stages()[0].IsBoxed() }) {
		t.Fatalf("no product runs on boxes:\n%v", plan)
	}
	want := evaluate(t, g, e.given, 1)
	on(t, boxedConfigs(r, target), func(d device) { compare(d.T, d.startAt(kernel.TF32, g, e.given).run(1), want, exactly) })
}

// boxedTarget is small enough for the trial's products to count as large.
func (r trial) boxedTarget() kernel.Target {
	target := smallHopper
	target.Processors *= r.size(1, 4)
	return target
}

// boxedConfigs returns the GPU and, for small shapes, the host, where each product gets a schedule from anywhere in its list.
func boxedConfigs(r trial, target kernel.Target) []config {
	configs := []config{{name: "cuda-boxed", open: cuda.Open, target: target}}
	if r.large {
		return configs
	}
	return append(configs, config{name: "host-90-boxed", open: func() (runtime.Device, error) {
		return hostcuda.OpenTuned(target, func(product string, candidates []string) int {
			return int(crc32.ChecksumIEEE([]byte(product))>>1) % len(candidates)
		})
	}})
}

// The gradients read each operand the other way round. Odd widths need padded copies.
func TestBoxedProducts(t *testing.T) {
	trials(t, 3, func(t *testing.T, r trial) {
		runBoxed(t, r, func(e exactTrial, scale int) *ir.Node {
			size := func(choices ...int) int { return scale*pick(e.Rand, choices...) + pick(e.Rand, 0, 0, 0, 1, 4, 8) }
			rows, depth, cols := size(128, 192, 264), size(96, 128, 200), size(96, 128, 136)
			y := nn.Affine(e.Builder, e.operand("x", rows, depth), e.operand("w", cols, depth), nil)
			return e.Apply(ir.OpRelu, e.Add(y, e.operand("skip", rows, cols)))
		})
	})
}

// Boxes along the columns hold 64 of them, so the last box of such a tile is half unread.
func TestBoxedTilesThatEndWithinABox(t *testing.T) {
	for _, tile := range []string{"x96,", "x160,"} {
		t.Run(tile, func(t *testing.T) {
			e := exactTrial{Builder: ir.NewBuilder().Named("test"), Rand: trial{}.random(), dtype: ir.BF16, given: tensors{}}
			e.Output("y", nn.MatMul(e.Builder, e.Input("x", e.dtype, 136, 200), e.Input("w", e.dtype, 200, 328)))
			e.values("x", ir.Shape{136, 200})
			e.values("w", ir.Shape{200, 328})
			g, err := e.Finish()
			check(t, err)
			on(t, []config{{name: "host-90-boxed", open: func() (runtime.Device, error) {
				return hostcuda.OpenTuned(smallHopper, func(_ string, candidates []string) int {
					i := slices.IndexFunc(candidates, func(c string) bool { return strings.Contains(c, tile) && strings.Contains(c, "cluster 2x1") })
					if i < 0 {
						t.Errorf("the candidates are %q", candidates)
					}
					return i
				})
			}}}, func(d device) { compare(d.T, d.start(g, e.given).run(1), evaluate(t, g, e.given, 1), exactly) })
		})
	}
}

// Few results and a long sum.
func TestBoxedProductsInParts(t *testing.T) {
	trials(t, 1, func(t *testing.T, r trial) {
		runBoxed(t, r, func(e exactTrial, scale int) *ir.Node {
			depth := 4000 * scale * scale
			x, w := e.Input("x", e.dtype, 56, depth), e.Input("w", e.dtype, 32*scale, depth)
			e.values("x", x.Shape)
			e.values("w", w.Shape)
			return e.Mul(nn.Affine(e.Builder, x, w, nil), e.operand("scale", 32*scale))
		})
	})
}

func TestBoxedConvolutions(t *testing.T) {
	trials(t, 4, func(t *testing.T, r trial) {
		runBoxed(t, r, func(e exactTrial, scale int) *ir.Node {
			rank, groups := pick(e.Rand, 1, 2, 2, 2, 3), pick(e.Rand, 1, 1, 1, 2)
			channels, size := pick(e.Rand, 3, 24, 40, 64), pick(e.Rand, 1, 2, 3, 3)
			if e.dtype == ir.F32 { // a single tap would not pay for the transposed copy
				size = 3
			}
			if channels*size < 24 {
				size = 7 - rank
				channels += 2 * (3 - rank)
			}
			w := nn.Window{Stride: []int{pick(e.Rand, 1, 1, 2)}, Dilation: []int{pick(e.Rand, 1, 1, 2)}, Padding: []int{e.IntN(size/2 + 1)}}
			weight := e.operand("w", append([]int{groups * pick(e.Rand, 32, 48, 64), channels}, slices.Repeat([]int{size}, rank)...)...)
			places := [][]int{{43}, {7, 6}, {3, 4, 3}}[rank-1]
			shape := []int{scale * scale * scale * (2 + (3<<18)/weight.Shape.Len()/36), groups * channels}
			for _, count := range places {
				shape = append(shape, (count-1)*w.Stride[0]+(size-1)*w.Dilation[0]+1-2*w.Padding[0]+e.IntN(w.Stride[0]))
			}
			shape[0] *= []int{1, 2}[e.dtype.Size()/4]
			return nn.Convolve(e.Builder, e.operand("x", shape...), weight, nil, w, groups)
		})
	})
}

func TestBoxedNarrowGroups(t *testing.T) {
	trials(t, 1, func(t *testing.T, r trial) {
		runBoxed(t, r, func(e exactTrial, scale int) *ir.Node {
			channels, w := pick(e.Rand, 4, 8), nn.Window{Stride: []int{pick(e.Rand, 1, 2)}, Padding: []int{1}}
			return nn.Convolve(e.Builder, e.operand("x", 2*scale*scale*scale, 128, 7*w.Stride[0], 8), e.operand("w", 128, channels, 3, 3), nil, w, 128/channels)
		})
	})
}

// A block of a mobile or a residual network at bf16: sums in epilogues, depthwise stencils, pooling and 16-bit storage.
// Rounding moves every value a little, so each tensor is held to its own size.
func TestConvolutionalBlocksInBF16(t *testing.T) {
	trials(t, 2, func(t *testing.T, r trial) {
		e := exactTrial{Builder: ir.NewBuilder(), Rand: r.random(), dtype: ir.F32, given: tensors{}}
		batch, side, channels, stride := r.size(9, 24), r.size(16, 28), pick(e.Rand, 32, 48), 1+r.seed%2
		layer := func(name string, x *ir.Node, size, stride, groups int) *ir.Node {
			x = nn.Conv(e.Named(name), x, channels, nn.Window{Size: []int{size, size}, Stride: []int{stride}, Padding: []int{size / 2}}, groups, false)
			return e.Apply(ir.OpTanh, nn.BatchNorm(e.Named(name+".norm"), x, 1e-5, 0.1, true))
		}
		x := e.Input("x", ir.F32, batch, 24, side, side)
		e.values("x", x.Shape)
		x = layer("first", x, 3, 1, 1)
		x = layer("each", e.Add(x, layer("second", x, 1, 1, 1)), 3, stride, channels)
		x = nn.AvgPool(e.Builder, layer("last", x, 3, 3-stride, 1), nn.Window{Size: []int{3, 3}, Stride: []int{2}, Padding: []int{1}}, true)
		g, target := e.finish(t, x), r.boxedTarget()
		plan, _ := generate(t, g, passes.Options{Target: target, Precision: kernel.BF16})
		if !slices.ContainsFunc(plan.Kernels, func(k *kernel.Kernel) bool { return tma.EpilogueOf(k.Stages()[0]).Totals > 0 }) {
			t.Fatalf("no product sums its columns:\n%v", plan)
		}
		want := evaluate(t, g, e.given, 1)
		delete(want, ir.LossOutput) // a sum that cancels
		largest := map[string]float64{}
		for name, values := range want {
			for i := range values.Shape.Len() {
				largest[name] = max(largest[name], math.Abs(values.Float(i)))
			}
		}
		on(t, boxedConfigs(r, target), func(d device) {
			compare(d.T, d.startAt(kernel.BF16, g, e.given).run(1), want, func(name string, _ float64) float64 { return largest[name] / 32 })
		})
	})
}
