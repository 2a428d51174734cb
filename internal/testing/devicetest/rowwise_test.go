package devicetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/rowwise"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/passes"
)

func noise(r *rand.Rand, dtype ir.DType, shape ir.Shape, scale float64) *ir.Tensor {
	return filled(dtype, shape, func(int) float64 { return scale * r.NormFloat64() })
}

// rowSchedules lists the schedules of the plan's rowwise tasks.
func rowSchedules(plan *kernel.Plan) (schedules []*rowwise.Schedule) {
	for _, k := range plan.Kernels {
		for _, task := range k.Tasks {
			if task.Rowwise {
				schedules = append(schedules, rowwise.Find(task.Stages(), plan.Target))
			}
		}
	}
	return schedules
}

// runRowwise compares a graph with the reference. On a small Hopper one of its tasks must have the wanted schedule.
func runRowwise(t *testing.T, r trial, g *ir.Graph, given tensors, tolerance tolerance, wanted func(*rowwise.Schedule) bool) {
	plan, err := passes.Compile(g, passes.Options{Target: smallHopper})
	check(t, err)
	if schedules := rowSchedules(plan); !r.large && !slices.ContainsFunc(schedules, wanted) {
		t.Errorf("the schedules are %v", schedules)
	}
	configs := slices.Clone(onGPU)
	if !r.large {
		configs = append(configs, onHost[2-r.seed%3/2])
	}
	want := evaluate(t, g, given, 2)
	on(t, configs, func(d device) {
		got := d.start(g, given).run(2)
		compare(d.T, got, want, tolerance)
		if d.config.isGPU() {
			compare(d.T, d.start(g, given).run(2), got, exactly)
		}
	})
}

// A bias, a dropout and a residual come before the norm, so that three column sums ride along with its gradient.
func TestNormsInOnePass(t *testing.T) {
	shapes := []ir.Shape{{36, 768}, {2, 52, 100}, {44, 333}, {300, 32}}
	trials(t, len(shapes), func(t *testing.T, r trial) {
		shape, random := shapes[r.seed%len(shapes)], r.random()
		if r.large {
			shape = shape.With(0, shape[0]*64)
		}
		g := gradients(t, build(t, func(b *ir.Builder) {
			x := b.Param("x", ir.Init{}, ir.F32, shape...)
			branch := b.Add(b.Input("branch", ir.F32, shape...), b.Param("bias", ir.Init{}, ir.F32, shape[len(shape)-1]))
			y := nn.LayerNorm(b.Named("norm"), b.Add(x, nn.Dropout(b, branch, 0.25)), 1e-5)
			b.Update(b.State("y", ir.Statistic, ir.Init{}, ir.F32, shape...), y)
			b.Output(ir.LossOutput, nn.Mean(b, b.Mul(y, b.Input("dy", ir.F32, shape...)), false))
		}))
		vector := shape[len(shape)-1:]
		given := tensors{
			"x": noise(random, ir.F32, shape, 1), "branch": noise(random, ir.F32, shape, 1), "dy": noise(random, ir.F32, shape, float64(vector[0])),
			"bias": noise(random, ir.F32, vector, 1), "norm.weight": noise(random, ir.F32, vector, 1),
		}
		runRowwise(t, r, g, given, within(2e-5), func(s *rowwise.Schedule) bool { return len(s.ColumnSums) == 3 && len(s.Last().Stores) > 0 })
	})
}

// vocabularyLoss has logits that a product stores in 16 bits, and of which the first `classes` columns count.
func vocabularyLoss(t testing.TB, rows, pitch, classes int) *ir.Graph {
	return gradients(t, build(t, func(b *ir.Builder) {
		logits := nn.MatMul(b, b.Param("x", ir.Init{}, ir.BF16, rows, 2), b.Input("w", ir.BF16, 2, pitch))
		b.Output(ir.LossOutput, nn.CrossEntropy(b, b.Cast(b.Slice(logits, 1, 0, classes, 1), ir.F32), b.Input("labels", ir.I64, rows)))
	}))
}

func TestLossOverAVocabulary(t *testing.T) {
	cases := []struct{ pitch, classes, cluster int }{{20000, 20000, 1}, {57608, 57601, 2}, {20004, 20004, 1}}
	trials(t, len(cases), func(t *testing.T, r trial) {
		c, random, rows := cases[r.seed%len(cases)], r.random(), 4
		if r.large {
			rows = 140
		}
		labels := tensor(ir.I64, ir.Shape{rows}, float64(c.classes-1), nn.IgnoredLabel, float64(random.IntN(c.classes)))
		given := tensors{"x": noise(random, ir.BF16, ir.Shape{rows, 2}, 1), "w": noise(random, ir.BF16, ir.Shape{2, c.pitch}, 1), "labels": labels}
		tolerance := func(name string, want float64) float64 {
			if name == ir.LossOutput {
				return 1e-4
			}
			return within(1.0/128)(name, want) / 2
		}
		runRowwise(t, r, vocabularyLoss(t, rows, c.pitch, c.classes), given, tolerance, func(s *rowwise.Schedule) bool { return s.SharedTurns > 0 && s.Cluster == c.cluster })
	})
}

// head is the gradients of a linear layer with a bias, and its cross-entropy.
func head(t testing.TB, rows, width, classes int) *ir.Graph {
	return gradients(t, build(t, func(b *ir.Builder) {
		logits := nn.Linear(b.Named("head"), b.Input("x", ir.F32, rows, width), classes, true)
		b.Output(ir.LossOutput, nn.CrossEntropy(b, logits, b.Input("labels", ir.I64, rows)))
	}))
}

func TestGradientOfLogitsTakesTheirPlace(t *testing.T) {
	const rows = 8192
	for _, classes := range []int{50304, 50257, 128256} {
		plan, err := passes.Compile(head(t, rows, 128, classes), passes.Options{Target: kernel.Hopper, Precision: kernel.BF16})
		check(t, err)
		if logits := 2 * rows * classes; plan.ArenaBytes > logits+logits/10 {
			t.Errorf("%d bytes of scratch memory for %d bytes of logits", plan.ArenaBytes, logits)
		}
	}
}

func TestHeadOfOddWidth(t *testing.T) {
	trials(t, 1, func(t *testing.T, r trial) {
		rows, classes, random := r.size(64, 600), r.size(2051, 10007), r.random()
		g := head(t, rows, 96, classes)
		given := tensors{"x": noise(random, ir.F32, ir.Shape{rows, 96}, 1), "labels": skewedIndices(random, ir.Shape{rows}, classes)}
		want, precision := evaluate(t, g, given, 1), []kernel.Precision{kernel.BF16, kernel.TF32}[r.seed/2%2]
		on(t, []config{onHost[2], onGPU[0]}[r.size(0, 1):], func(d device) {
			if schedules := rowSchedules(d.compile(g, precision)); precision == kernel.BF16 && (d.config.isHost() || r.large) && (len(schedules) != 1 || schedules[0].Width < 4) {
				d.Errorf("the schedules are %v", schedules)
			}
			compare(d.T, d.startAt(precision, g, given).run(1), want, func(_ string, want float64) float64 { return 5e-4 + math.Abs(want)/64 })
		})
	})
}

// Chains of work on rows, in random orders and widths, cut from wider matrices.
func TestRandomRows(t *testing.T) {
	trials(t, 2, func(t *testing.T, r trial) {
		random, given := r.random(), tensors{}
		rows, width := 4*extent(random, r.size(12, 600)), 31+extent(random, r.size(700, 3000))
		g := gradients(t, build(t, func(b *ir.Builder) {
			param := func(shape ...int) *ir.Node {
				name := fmt.Sprint("p", len(given))
				given[name] = noise(random, ir.F32, shape, 1)
				return b.Param(name, ir.Init{}, ir.F32, shape...)
			}
			x := b.Slice(param(rows, width+pick(random, 0, 0, -width&7, 5)), 1, 0, width, 1)
			for i, earlier := 0, x; i < 5; i++ {
				switch b.Named(fmt.Sprint("step", i)); random.IntN(8) {
				case 0, 1:
					x, earlier = nn.LayerNorm(b, x, 1e-2), x
				case 2:
					x = b.Mul(x, b.Apply(ir.OpRsqrt, b.Add(nn.Mean(b, b.Mul(x, x), true, 1), b.Scalar(ir.F32, 0.1))))
				case 3:
					x = b.Add(x, b.Mul(nn.Softmax(b, x, 1), b.Scalar(ir.F32, 10)))
				case 4:
					x = b.Mul(nn.LogSoftmax(b, x, 1), b.Scalar(ir.F32, 0.25))
				case 5:
					x = b.Add(earlier, nn.Dropout(b, b.Add(x, param(width)), 0.25))
				case 6:
					x = b.Sub(x, b.Mul(param(rows, 1), nn.Mean(b, b.Flip(earlier, 1), true, 1)))
				default:
					x = b.Add(b.Apply(ir.OpTanh, x), nn.Mean(b, x, true, 0))
				}
			}
			b.Output(ir.LossOutput, nn.Mean(b, b.Mul(x, param(rows, width)), false))
		}))
		want := evaluate(t, g, given, 1)
		on(t, slices.Concat(onHost[2-r.seed%2:][:r.size(1, 0)], onGPU), func(d device) {
			bounds := map[string]float64{}
			for name, w := range want {
				bounds[name] = 1e-7 + 1e-3*distance(w, ir.NewTensor(w.DType, w.Shape...))
			}
			compare(d.T, d.start(g, given).run(1), want, func(name string, _ float64) float64 { return bounds[name] })
		})
	})
}
