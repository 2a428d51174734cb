package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/nnc-compiler/nnc/internal/testing/samples"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/passes"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
	"github.com/nnc-compiler/nnc/runtime/ref"
)

func activations(b *ir.Builder) []func(x *ir.Node) *ir.Node {
	number := func(x float64) *ir.Node { return b.Scalar(ir.F32, x) }
	onePlusErf := func(x *ir.Node) *ir.Node { return b.Add(b.Apply(ir.OpErf, b.Div(x, number(math.Sqrt2))), number(1)) }
	return []func(x *ir.Node) *ir.Node{
		func(x *ir.Node) *ir.Node { return x },
		func(x *ir.Node) *ir.Node { return b.Apply(ir.OpRelu, x) },
		func(x *ir.Node) *ir.Node { return nn.Clamp(b, x, number(0), number(0.5)) },
		func(x *ir.Node) *ir.Node { return nn.Silu(b, x) },
		func(x *ir.Node) *ir.Node {
			return b.Mul(x, nn.Clamp(b, b.Add(b.Mul(x, number(0.4)), number(0.5)), number(0), number(1)))
		},
		func(x *ir.Node) *ir.Node { return b.Apply(ir.OpTanh, x) },
		func(x *ir.Node) *ir.Node { return nn.Gelu(b, x) },
		func(x *ir.Node) *ir.Node { return b.Mul(b.Mul(x, onePlusErf(x)), number(0.5)) },
		func(x *ir.Node) *ir.Node { return b.Mul(x, b.Mul(number(0.5), onePlusErf(x))) },
		func(x *ir.Node) *ir.Node { return b.Mul(x, b.Add(b.Apply(ir.OpErf, x), number(2))) }, // no GELU
	}
}

// randomImageNet has convolutions and poolings of one to three dimensions, with widths on both sides of a vector and a panel.
func randomImageNet(b *ir.Builder, random *rand.Rand) *ir.Node {
	pick := func(list ...int) int { return list[random.IntN(len(list))] }
	rank, shape := pick(1, 2, 2, 2, 3), ir.Shape{pick(1, 1, 2), pick(3, 8, 12, 20)}
	for range rank {
		shape = append(shape, [...]int{1: 20, 2: 5, 3: 3}[rank]+random.IntN(4))
	}
	x := b.Input("x", ir.F32, shape...)
	for layer := range 3 {
		must(0, b.Named(fmt.Sprint("layer", layer)).Err())
		w, in := nn.Window{}, x.Shape[1]
		for _, extent := range x.Shape[2:] {
			size, dilation := pick(1, 2, 3, 3), pick(1, 1, 2)
			padding := max(random.IntN(size), ((size-1)*dilation+2-extent)/2)
			w = nn.Window{Size: append(w.Size, size), Stride: append(w.Stride, pick(1, 1, 1, 2)), Dilation: append(w.Dilation, dilation), Padding: append(w.Padding, padding)}
		}
		pooling := nn.Window{Size: slices.Repeat([]int{3}, rank), Stride: []int{pick(1, 2)}, Padding: []int{1}}
		switch activation := activations(b)[random.IntN(len(activations(b)))]; random.IntN(9) {
		case 0:
			x = nn.MaxPool(b, x, pooling)
		case 1:
			x = nn.AvgPool(b, x, pooling, random.IntN(2) == 0)
		case 2, 3:
			x = activation(nn.Conv(b, x, in*pick(1, 1, 1, 2), w, in, true))
		case 4:
			groups := 4 - 3*min(in%4, 1)
			x = activation(nn.Conv(b, x, groups*pick(1, 3, 4, 9, 17), w, groups, true))
		case 5:
			same := nn.Window{Size: slices.Repeat([]int{1}, rank)}
			x = b.Concat(1, activation(nn.Conv(b, x, pick(5, 16), same, 1, true)), x)
			x = activation(nn.BatchNorm(b.Named(fmt.Sprint("norm", layer)), x, 1e-5, 0.1, false))
		case 6:
			x = activation(b.Add(x, nn.Conv(b, x, in, nn.Window{Size: pooling.Size, Padding: []int{1}}, 1, true)))
		default:
			x = activation(nn.Conv(b, x, pick(2, 8, 19, 24, 40, 70), w, 1, random.IntN(2) == 0))
		}
	}
	return x
}

func TestRandomImageNetsMatchTheReference(t *testing.T) {
	for seed := range 80 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g := build(func(b *ir.Builder) []*ir.Node {
				return []*ir.Node{randomImageNet(b, rand.New(rand.NewPCG(uint64(seed), 13)))}
			})
			checkGraph(t, g)
			if seed%5 > 0 {
				return
			}
			b := ir.NewBuilder()
			y := randomImageNet(b, rand.New(rand.NewPCG(uint64(seed), 13)))
			scale := b.Named("loss").Param("scale", ir.Init{Kind: ir.InitNormal, Scale: 1}, ir.F32, y.Shape...)
			b.Output(ir.LossOutput, nn.Mean(b, b.Mul(b.Mul(y, y), b.Mul(scale, scale)), false))
			checkGraph(t, must(passes.Gradients(must(b.Finish()))))
		})
	}
}

// Lines are of lengths on both sides of a strip, and channels on both sides of a vector.
func TestDepthwiseStripsMatchTheReference(t *testing.T) {
	for seed := range 36 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			checkGraph(t, build(func(b *ir.Builder) []*ir.Node {
				random := rand.New(rand.NewPCG(uint64(seed), 14))
				size, stride, dilation := 3+seed%3*2, []int{1, 2, 1, 2}[seed/3%4], []int{1, 1, 2, 2}[seed/3%4]
				channels, padding := []int{8, 11, 16}[random.IntN(3)], size/2*dilation
				x := b.Permute(b.Input("x", ir.F32, 1+random.IntN(2), 4*stride, (5+random.IntN(9))*max(stride, dilation)-random.IntN(2), channels), 0, 3, 1, 2)
				w := nn.Window{Size: []int{3, size}, Stride: []int{stride}, Dilation: []int{dilation}, Padding: []int{dilation, padding}}
				y := nn.Conv(b.Named("conv"), x, channels, w, channels, random.IntN(3) > 0)
				if stride == 1 && random.IntN(2) == 0 {
					y = b.Add(y, x)
				}
				return []*ir.Node{b.Permute(activations(b)[random.IntN(len(activations(b)))](y), 0, 2, 3, 1)}
			}))
		})
	}
}

func TestDeepSumsAndLargeWeights(t *testing.T) {
	for _, c := range []struct{ in, out, size, groups int }{{300, 130, 1, 1}, {40, 100, 3, 1}, {64, 10, 3, 2}, {600, 140, 1, 2}} {
		checkGraph(t, build(func(b *ir.Builder) []*ir.Node {
			w := nn.Window{Size: []int{c.size, c.size}, Padding: []int{c.size / 2}}
			return []*ir.Node{nn.Conv(b.Named("conv"), b.Input("x", ir.F32, 1, c.in, 3, 3), c.out, w, c.groups, true)}
		}))
	}
}

// A value that two stages compute must have the same bits in each, whichever way they run.
func TestLayerKernelsEqualTheSeparateOnes(t *testing.T) {
	values := []float64{0, math.Copysign(0, -1), math.NaN(), math.Inf(1), math.Inf(-1), 0.3, -0.7, 2.5, -90, 1e-40, 0.5}
	x := ir.NewTensor(ir.F32, 3, 27)
	for i := range x.Shape.Len() {
		x.SetFloat(i, values[i%len(values)])
	}
	for i := range activations(nil) {
		g := build(func(b *ir.Builder) []*ir.Node {
			x := b.Input("x", ir.F32, 3, 27)
			row := func(r int) *ir.Node { return b.Slice(x, 0, r, r+1, 1) }
			return []*ir.Node{activations(b)[i](b.Add(b.Mul(x, row(0)), row(2)))}
		})
		var results [2]*ir.Tensor
		for j, noFuse := range []bool{false, true} {
			l := load(t, open(1, simd.Best()), g, passes.Options{Target: Target, NoFuse: noFuse}, []*ir.Tensor{x})
			must(0, l.step())
			got, _ := l.results()
			results[j] = got[0]
		}
		for at := range x.Shape.Len() {
			if fused, apart := results[0].Float(at), results[1].Float(at); math.Float64bits(fused) != math.Float64bits(apart) && (!math.IsNaN(fused) || !math.IsNaN(apart)) {
				t.Errorf("activation %d, element %d: %v fused and %v apart", i, at, fused, apart)
			}
		}
	}
}

func TestPackedWeightsFollowTheStateAndAreShared(t *testing.T) {
	conv := func(rows int, trains bool) *ir.Graph {
		return build(func(b *ir.Builder) []*ir.Node {
			w := b.Param("w", ir.Init{Kind: ir.InitNormal, Scale: 1}, ir.F32, 16, 8, 3)
			if trains {
				b.Update(w, b.Add(w, w))
			}
			return []*ir.Node{nn.Convolve(b, b.Input("x", ir.F32, 1, 8, rows), w, nil, nn.Window{Padding: []int{1}}, 1)}
		})
	}
	d, o := open(1, simd.Best()), passes.Options{Target: Target}
	var programs []*loaded
	for i, g := range []*ir.Graph{conv(9, false), conv(70, false), conv(70, true)} {
		l := load(t, d, g, o, samples.Inputs(g, 1))
		if programs = append(programs, l); i > 0 {
			l.call.States = programs[0].call.States
			l.recording = must(d.Record(l.call))
		}
	}
	check := func(when string) {
		for _, l := range programs[:2] {
			must(0, l.step())
			got, _ := l.results()
			want, _, err := ref.Eval(l.plan.Graph, samples.Inputs(l.plan.Graph, 1), got[1:])
			if must(0, err); samples.Diff(want[0], got[0]) != "" {
				t.Errorf("%s: %s", when, samples.Diff(want[0], got[0]))
			}
		}
		if len(d.packs.byKey) != 1 {
			t.Errorf("%s: there are %d packed copies", when, len(d.packs.byKey))
		}
	}
	check("at first")
	must(0, programs[2].step())
	check("after another plan's update")
	must(0, d.Upload(programs[0].call.States[0], make([]byte, 400)))
	check("after an upload")
	if must(0, d.Close()); len(d.packs.byKey) != 0 {
		t.Error("packed weights outlive their programs")
	}
}

func TestWinogradMatchesTheReference(t *testing.T) {
	for _, c := range []struct{ batch, in, out, height, width, padding, dilation int }{
		{1, 32, 32, 12, 12, 1, 1}, {1, 32, 35, 21, 13, 1, 1}, {3, 40, 70, 7, 7, 1, 1}, {1, 32, 32, 15, 17, 0, 1},
		{9, 264, 32, 4, 4, 1, 1}, {1, 32, 32, 9, 9, 2, 1}, {1, 32, 32, 12, 12, 2, 2},
	} {
		g := build(func(b *ir.Builder) []*ir.Node {
			x := b.Permute(b.Input("x", ir.F32, c.batch, c.height, c.width, c.in), 0, 3, 1, 2)
			w := nn.Window{Size: []int{3, 3}, Padding: []int{c.padding}, Dilation: []int{c.dilation}}
			return []*ir.Node{nn.Conv(b.Named("conv"), x, c.out, w, 1, true)}
		})
		checkGraph(t, g)
		packed := must(open(1, simd.Best()).load(must(passes.Compile(g, passes.Options{Target: Target})))).(*program).packed[0].bytes
		if transformed := packed >= 4*16*c.in*c.out; transformed != (c.dilation == 1) {
			t.Errorf("%+v: the packed weights take %d bytes", c, packed)
		}
	}
}
