package passes

import (
	"fmt"
	"slices"
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/tma"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
)

// effect is a small model, and something true of its plan that one pass brings about.
type effect struct {
	what      string
	precision kernel.Precision
	trains    bool // the plan is of a step of SGD on the sum of the result's squares
	onCPU     bool
	build     func(b *ir.Builder) *ir.Node
	holds     func(*kernel.Plan) bool
}

func (e effect) plan(t *testing.T) (*kernel.Plan, error) {
	b := ir.NewBuilder().Named("test")
	if y := e.build(b); e.trains {
		b.Output(ir.LossOutput, nn.Sum(b, b.Mul(y, y), false))
	} else {
		b.Output("y", y)
	}
	g := graphOr(t)(b.Finish())
	if e.trains {
		g = graphOr(t)(Training(g, ir.Training{Optimizer: ir.NewOptimizer(ir.SGD)}))
	}
	if e.onCPU {
		return Compile(g, Options{Target: kernel.Target{Processors: 8}})
	}
	return Compile(g, Options{Target: kernel.Hopper, Precision: e.precision, Derive: true})
}

func countStages(plan *kernel.Plan, match func(*kernel.Stage) bool) (count int) {
	for _, k := range plan.Kernels {
		for _, s := range k.Stages() {
			if match(s) {
				count++
			}
		}
	}
	return count
}

func some(match func(*kernel.Stage) bool) func(*kernel.Plan) bool {
	return func(plan *kernel.Plan) bool { return countStages(plan, match) > 0 }
}

func none(match func(*kernel.Stage) bool) func(*kernel.Plan) bool {
	return func(plan *kernel.Plan) bool { return countStages(plan, match) == 0 }
}

func stages(want int) func(*kernel.Plan) bool {
	return func(plan *kernel.Plan) bool {
		return countStages(plan, func(*kernel.Stage) bool { return true }) == want
	}
}

func launches(want int) func(*kernel.Plan) bool {
	return func(plan *kernel.Plan) bool { return len(plan.Launches) == want }
}

// sumsUp matches a plain reduction over so many terms in all.
func sumsUp(terms int) func(*kernel.Stage) bool {
	return func(s *kernel.Stage) bool {
		return s.Skeleton == kernel.Reduce && len(s.Parallel) > 0 && s.Parallel.Len()*s.Reduced.Len() == terms && s.Stores[0].Buffer.Len < 1<<16
	}
}

func input(b *ir.Builder, shape ...int) *ir.Node {
	return b.Input(fmt.Sprint("x", shape), ir.F32, shape...)
}

func linear(b *ir.Builder, name string, x *ir.Node, features int) *ir.Node {
	return nn.Linear(b.Named(name), x, features, true)
}

func lstm(batch int) func(b *ir.Builder) *ir.Node {
	return func(b *ir.Builder) *ir.Node {
		y, _, _ := nn.LSTM(b, input(b, batch, 100, 60), nn.Recurrent{Hidden: 96, Layers: 1})
		return y
	}
}

func attend(b *ir.Builder, q, k, v *ir.Node) *ir.Node {
	return nn.MatMul(b, nn.Softmax(b, nn.MatMul(b, q, b.Permute(k, 0, 2, 1)), -1), v)
}

func lookUp(b *ir.Builder) *ir.Node {
	return nn.Embedding(b, b.Input("ids", ir.I64, 8192), 100_000, 32)
}

func softmax(b *ir.Builder) *ir.Node { return nn.Softmax(b, input(b, 1024, 256), -1) }

var sumsColumnsOnTheWay = effect{
	what: "the gradient of a residual layer norm sums the columns for its own parameters and for the bias before it", trains: true,
	build: func(b *ir.Builder) *ir.Node {
		x := linear(b, "in", input(b, 8192, 64), 768)
		x = b.Add(x, nn.Dropout(b, linear(b, "fc", x, 768), 0.1))
		return linear(b, "out", nn.LayerNorm(b.Named("norm"), x, 1e-5), 64)
	},
	holds: func(plan *kernel.Plan) bool {
		sums := 0
		for _, k := range plan.Kernels {
			for _, task := range k.Tasks {
				for _, s := range task.Stages() {
					if task.Rowwise && s.Skeleton == kernel.Reduce && len(s.Parallel) == 2 {
						sums += len(s.Reductions)
					}
				}
			}
		}
		return sums >= 3
	},
}

func convolutionBlock(b *ir.Builder) *ir.Node {
	w := nn.Window{Size: []int{3, 3}, Padding: []int{1}}
	x := nn.Conv(b.Named("first"), input(b, 32, 64, 28, 28), 128, w, 1, false)
	x = nn.BatchNorm(b.Named("norm"), x, 1e-5, 0.1, true)
	return nn.Conv(b.Named("second"), b.Apply(ir.OpRelu, x), 64, w, 1, false)
}

var normRidesOnConvolutions = effect{
	what: "batch norm's two sums leave with a convolution, in each direction", precision: kernel.BF16, trains: true, build: convolutionBlock,
	holds: func(plan *kernel.Plan) bool {
		return countStages(plan, func(s *kernel.Stage) bool { return s.IsBoxed() && tma.EpilogueOf(s).Totals == 2 }) == 2
	},
}

var effects = map[string]effect{
	"writes": {
		what: "a write into an input leaves the input alone",
		build: func(b *ir.Builder) *ir.Node {
			return b.Write(input(b, 16, 8), input(b, 2, 8), b.Input("start", ir.I64), 0)
		},
		holds: func(plan *kernel.Plan) bool {
			return countStages(plan, func(s *kernel.Stage) bool {
				return s.Stores[0].Buffer.Storage == kernel.Output && s.Parallel.Len() == 16*8
			}) == 1 && stages(1)(plan)
		},
	},
	"hoist": {
		what: "the gradient of the weights is one product after the loop", trains: true, build: lstm(32),
		holds: some(func(s *kernel.Stage) bool {
			return s.Product != nil && s.Parallel.Len()%(96*4*96) == 0 && s.Reduced.Len() > 32
		}),
	},
	"simplify": {
		what: "equal products are computed once",
		build: func(b *ir.Builder) *ir.Node {
			x := input(b, 64, 64)
			return b.Add(nn.MatMul(b, x, x), nn.MatMul(b, x, x))
		},
		holds: stages(1),
	},
	"attention": {
		what: "the scale of the queries takes no pass",
		build: func(b *ir.Builder) *ir.Node {
			x := input(b, 64, 128, 32)
			return attend(b, b.Mul(x, b.Scalar(ir.F32, 0.2)), x, x)
		},
		holds: func(plan *kernel.Plan) bool {
			return len(plan.Launches) == 1 && plan.Kernels[0].Stages()[0].Product.A.Kind == kernel.Load
		},
	},
	"layout": {
		what: "a convolution's results have their channels side by side", precision: kernel.BF16, build: convolutionBlock,
		holds: some(func(s *kernel.Stage) bool { return s.IsBoxed() && s.Parallel.Equal(ir.Shape{32, 28, 28, 128}) }),
	},
	"gathers": {
		what: "a convolution too small for boxes sums its channels last, and reads its weights in that order", precision: kernel.TF32,
		build: func(b *ir.Builder) *ir.Node {
			w := nn.Window{Size: []int{3, 3}, Padding: []int{1}}
			x := nn.Conv(b.Named("first"), input(b, 1, 3, 28, 28), 32, w, 1, false)
			return nn.Conv(b.Named("second"), x, 48, w, 1, false)
		},
		holds: some(func(s *kernel.Stage) bool {
			if !s.Reduced.Equal(ir.Shape{3, 3, 32}) {
				return false
			}
			stride, _ := s.Product.B.Index.Stride(kernel.ReducedVar(2))
			return stride == 1
		}),
	},
	"groups": {
		what: "a convolution of narrow groups is fed by the copy engine", precision: kernel.BF16,
		build: func(b *ir.Builder) *ir.Node {
			return nn.Conv(b, input(b, 32, 128, 28, 28), 128, nn.Window{Size: []int{3, 3}, Padding: []int{1}}, 32, false)
		},
		holds: some((*kernel.Stage).IsBoxed),
	},
	"stencils": {
		what: "a thread of a depthwise convolution makes four points", precision: kernel.BF16,
		build: func(b *ir.Builder) *ir.Node {
			w := nn.Window{Size: []int{3, 3}, Padding: []int{1}}
			x := nn.Conv(b.Named("wide"), input(b, 32, 64, 28, 28), 128, w, 1, false)
			return nn.Conv(b.Named("each"), x, 128, w, 128, false)
		},
		holds: some(func(s *kernel.Stage) bool {
			return s.Skeleton == kernel.Map && s.Parallel.Equal(ir.Shape{32, 14, 14, 128})
		}),
	},
	"moments":       normRidesOnConvolutions,
	"epilogue sums": normRidesOnConvolutions,
	"derive": {
		what: "the update writes a weight's bf16 copy, and no other stage does", precision: kernel.BF16, trains: true,
		build: func(b *ir.Builder) *ir.Node { return linear(b, "fc", input(b, 256, 1024), 512) },
		holds: func(plan *kernel.Plan) bool {
			return plan.Prepare != nil && none(func(s *kernel.Stage) bool { return s.Skeleton == kernel.Map && s.Parallel.Len() == 512*1024 })(plan)
		},
	},
	"totals": {
		what: "a loop sums the gradient of its bias", trains: true, build: lstm(512),
		holds: none(func(s *kernel.Stage) bool {
			return s.Skeleton == kernel.Reduce && s.Parallel.Len()*s.Reduced.Len() >= 512*100*4*96
		}),
	},
	"scales": normRidesInAThinProduct,
	"thin":   normRidesInAThinProduct,
	"autocast": {
		what: "operands are rounded", precision: kernel.BF16,
		build: func(b *ir.Builder) *ir.Node { return linear(b, "fc", input(b, 256, 256), 256) },
		holds: some(func(s *kernel.Stage) bool { return s.Product != nil && s.Product.A.DType == ir.BF16 }),
	},
	"ones": {
		what: "a product also sums its large operand",
		build: func(b *ir.Builder) *ir.Node {
			x, other := b.Apply(ir.OpTanh, input(b, 64, 1<<18)), b.Apply(ir.OpTanh, input(b, 1<<18, 27))
			return b.Add(nn.MatMul(b, x, other), nn.Sum(b, x, true, 1))
		},
		holds: none(sumsUp(64 << 18)),
	},
	"columns": sumsColumnsOnTheWay,
	"split": {
		what:  "a long sum is shared out",
		build: func(b *ir.Builder) *ir.Node { return nn.Sum(b, input(b, 1<<22), false) },
		holds: none(func(s *kernel.Stage) bool { return s.Reduced.Len() == 1<<22 }),
	},
	"narrow": {
		what: "a residual stream of rounded terms is stored in 16 bits alone", precision: kernel.BF16,
		build: func(b *ir.Builder) *ir.Node {
			x := linear(b, "first", input(b, 4096, 512), 512)
			for block := range 6 {
				x = b.Apply(ir.OpRelu, b.Add(x, linear(b, fmt.Sprint("block", block), x, 512)))
			}
			return linear(b, "last", x, 64)
		},
		holds: none(func(s *kernel.Stage) bool {
			return slices.ContainsFunc(s.Stores, func(store kernel.Store) bool { return store.Buffer.DType == ir.F32 && store.Buffer.Len == 4096*512 })
		}),
	},
	"operands": {
		what: "a product of an odd width is fed by the copy engine", precision: kernel.BF16,
		build: func(b *ir.Builder) *ir.Node { return linear(b, "fc", input(b, 4096, 827), 1024) },
		holds: some((*kernel.Stage).IsBoxed),
	},
	"lower": {what: "the graph becomes stages", build: softmax, holds: some(func(*kernel.Stage) bool { return true })},
	"sweeps": {
		what: "a map is the epilogue of attention",
		build: func(b *ir.Builder) *ir.Node {
			x := input(b, 64, 128, 32)
			return b.Apply(ir.OpTanh, attend(b, x, x, x))
		},
		holds: launches(1),
	},
	"fuse": {
		what:  "bias and activation are the product's epilogue",
		build: func(b *ir.Builder) *ir.Node { return b.Apply(ir.OpRelu, linear(b, "fc", input(b, 256, 256), 256)) },
		holds: stages(1),
	},
	"commit": {
		what: "the gradient's product updates the weight", trains: true,
		build: func(b *ir.Builder) *ir.Node { return linear(b, "fc", input(b, 256, 256), 256) },
		holds: some(func(s *kernel.Stage) bool { return s.Product != nil && s.Stores[0].Buffer.Storage == kernel.State }),
	},
	"scatters": {
		what: "a table that is looked up twice has one sparse update", trains: true,
		build: func(b *ir.Builder) *ir.Node {
			table := b.Param("table", ir.Init{}, ir.F32, 100_000, 32)
			return b.Mul(nn.Lookup(b, table, b.Input("ids", ir.I64, 512, 8)), nn.Lookup(b, table, b.Input("target", ir.I64, 512, 1)))
		},
		holds: some(func(s *kernel.Stage) bool { return s.Sparse && s.Stores[0].Buffer.Storage == kernel.State }),
	},
	"sparse": {
		what: "SGD visits only the rows that were looked up", trains: true, build: lookUp,
		holds: some(func(s *kernel.Stage) bool { return s.Sparse && s.Stores[0].Buffer.Storage == kernel.State }),
	},
	"sort":    {what: "a long scatter is sorted", trains: true, build: lookUp, holds: some(func(s *kernel.Stage) bool { return s.Sort != nil })},
	"rowwise": sumsColumnsOnTheWay,
	"bands": {
		what: "a CPU keeps attention's scores out of memory", onCPU: true,
		build: func(b *ir.Builder) *ir.Node {
			x := input(b, 12, 512, 32)
			return attend(b, x, x, x)
		},
		holds: func(plan *kernel.Plan) bool { return len(plan.Launches) == 1 && plan.ArenaBytes == 0 },
	},
	"rows": {what: "a loop is one launch", build: lstm(32), holds: func(plan *kernel.Plan) bool {
		return slices.ContainsFunc(plan.Kernels, func(k *kernel.Kernel) bool { return k.Tasks[0].Cell })
	}},
	"schedule": {what: "the stages are launched", build: softmax, holds: launches(1)},
	"prefetch": {
		what: "a kernel asks for the next one's weights",
		build: func(b *ir.Builder) *ir.Node {
			x := input(b, 128, 1500)
			for layer := range 4 {
				x = linear(b, fmt.Sprint("fc", layer), x, 1500)
			}
			return x
		},
		holds: func(plan *kernel.Plan) bool { return len(plan.Kernels[0].Prefetch) > 0 },
	},
	"memory": {
		what:  "what passes between kernels has a place",
		build: func(b *ir.Builder) *ir.Node { return linear(b, "b", linear(b, "a", input(b, 1024, 1024), 1024), 1024) },
		holds: func(plan *kernel.Plan) bool { return plan.ArenaBytes == 4<<20 },
	},
}

// Each effect must show with the whole pipeline, and be lost when its pass is left out.
func TestEveryPassHasItsEffect(t *testing.T) {
	whole := pipeline
	defer func() { pipeline = whole }()
	for i, p := range whole {
		e, ok := effects[p.name]
		if !ok {
			t.Errorf("the pass %s has no entry in effects", p.name)
			continue
		}
		t.Run(p.name, func(t *testing.T) {
			pipeline = whole
			if plan, err := e.plan(t); err != nil || !e.holds(plan) {
				t.Fatalf("want that %s, got the error %v and the plan\n%v", e.what, err, plan)
			}
			pipeline = slices.Delete(slices.Clone(whole), i, i+1)
			if plan, err := e.plan(t); err == nil && e.holds(plan) {
				t.Errorf("even without the pass, %s:\n%v", e.what, plan)
			}
		})
	}
}
