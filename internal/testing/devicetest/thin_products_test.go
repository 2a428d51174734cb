package devicetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/thin"
	"github.com/nnc-compiler/nnc/internal/testing/hostcuda"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/passes"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cuda"
)

// thinCase is a product whose operands are all exact in bf16, so that only the order of its sums is free.
type thinCase struct {
	rows, cols, depth int
	codes             thin.Codes
	processors        int
	schedule          string // a part of the one that the case is there for
}

func (c thinCase) graph(t *testing.T, random *rand.Rand) *ir.Graph {
	return build(t, func(b *ir.Builder) {
		state := func(name string, dtype ir.DType, value func(int) float64, shape ...int) *ir.Node {
			return b.State(name, ir.Internal, ir.Init{Kind: ir.InitData, Data: filled(dtype, shape, value)}, dtype, shape...)
		}
		below := func(n, less int) func(int) float64 {
			return func(int) float64 { return float64(random.IntN(n) - less) }
		}
		groups := c.depth / 32
		scales := state("scales", ir.BF16, func(int) float64 { return math.Ldexp(1, -10-random.IntN(3)) }, c.cols, groups, 1)
		var weight *ir.Node
		switch c.codes {
		case thin.BF16:
			weight = b.Cast(state("codes", ir.BF16, func(int) float64 { return random.NormFloat64() / 32 }, c.cols, c.depth), ir.F32)
		case thin.Signed:
			weight = nn.Dequantize(b, state("codes", ir.I8, below(256, 128), c.cols, groups, 32), scales, nil)
		case thin.Unsigned:
			weight = nn.Dequantize(b, state("codes", ir.U8, below(256, 0), c.cols, groups, 32), scales, state("zeros", ir.U8, below(256, 0), c.cols, groups, 1))
		default:
			weight = nn.Dequantize(b, nn.Nibbles(b, state("codes", ir.U8, below(256, 0), c.cols, groups, 16)), scales, b.Scalar(ir.F32, 8))
		}
		b.Output("y", nn.Affine(b, b.Cast(b.Input("x", ir.BF16, c.rows, c.depth), ir.F32), b.Reshape(weight, c.cols, c.depth), nil))
	})
}

func (c thinCase) run(t *testing.T, x func(i int) float64, bound tolerance) {
	target := smallHopper
	target.Processors = c.processors
	g, given := c.graph(t, rand.New(rand.NewPCG(1, 2))), tensors{"x": filled(ir.BF16, ir.Shape{c.rows, c.depth}, x)}
	if _, module := generate(t, g, passes.Options{Target: target, Precision: kernel.BF16}); !strings.Contains(module.Functions[0].Schedule, c.schedule) {
		t.Fatalf("the case is there for %q, but gets %s", c.schedule, module.Functions[0].Schedule)
	}
	want := evaluate(t, g, given, 1)
	configs := []config{{name: "cuda-thin", open: cuda.Open, target: target}, {name: "host-90-thin", open: func() (runtime.Device, error) { return hostcuda.Open(target) }}}
	on(t, configs, func(d device) { compare(d.T, d.startAt(kernel.BF16, g, given).run(1), want, bound) })
}

func TestThinProductsWithEachFeed(t *testing.T) {
	t.Parallel()
	for _, c := range []thinCase{
		{1, 70, 2080, thin.Nibbles, 1, "as whole numbers"},
		{2, 130, 1120, thin.Signed, 1, "as whole numbers"},
		{2, 24, 96, thin.Unsigned, 3, "as whole numbers"},
		{7, 40, 1120, thin.Nibbles, 2, "from shared memory"},
		{32, 60, 1568, thin.BF16, 4, "32 columns a pass, terms split over 2"},
		{24, 150, 3072, thin.BF16, 4, "80 columns a pass, terms split over 2"},
		{19, 300, 1600, thin.BF16, 1, "in registers"},
		{21, 200, 1600, thin.Signed, 1, "in registers"},
		{10, 30, 4096, thin.Nibbles, 2, "terms split over 2"},
	} {
		t.Run(fmt.Sprint(c.rows, "x", c.cols, "x", c.depth, c.codes), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(3, 4))
			c.run(t, func(int) float64 { return random.NormFloat64() }, within(3e-4))
		})
	}
}

func TestRandomThinProducts(t *testing.T) {
	trials(t, 4, func(t *testing.T, r trial) {
		random := r.random()
		c := thinCase{rows: pick(random, 1+random.IntN(32), 2+2*random.IntN(16)), cols: 8 + random.IntN(300), depth: 32 * (2 + random.IntN(100)),
			codes: pick(random, thin.BF16, thin.BF16, thin.Signed, thin.Unsigned, thin.Nibbles), processors: 1 + random.IntN(8), schedule: "thin product"}
		t.Logf("%+v", c)
		c.run(t, func(int) float64 { return random.NormFloat64() }, within(3e-4))
	})
}

// Rows far from 1, the value whose high byte could overflow, zeros, and a NaN, which must reach its own row alone.
func TestWholeNumbersCoverTheRangeOfBF16(t *testing.T) {
	t.Parallel()
	c := thinCase{2, 16, 64, thin.Signed, 1, "as whole numbers"}
	for first := range 2 {
		t.Run(fmt.Sprint(first), func(t *testing.T) {
			t.Parallel()
			c.run(t, func(i int) float64 {
				row, term := first+i/c.depth*2, i%c.depth
				return []float64{math.Ldexp(float64(term-40), 100), math.Ldexp(float64(term-9), -100), 255.0 / 128 * float64(term/32), math.Sqrt(float64(term - 1))}[row]
			}, func(_ string, want float64) float64 { return 1e-5 * math.Abs(want) })
		})
	}
}
