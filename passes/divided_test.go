package passes

import (
	"fmt"
	"slices"
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
)

// languageModel returns a loss of tokens [16, 256] whose table is tied to its head, with the given layers between.
func languageModel(t *testing.T, layers int, layer func(b *ir.Builder, name string, x *ir.Node) *ir.Node) *ir.Graph {
	b := ir.NewBuilder()
	tokens, table := b.Input("tokens", ir.I64, 16, 256), b.Param("table", ir.Init{}, ir.F32, 1024, 512)
	x := b.Reshape(b.Named("embed").Gather(table, b.Reshape(tokens, -1, 1), 0), 16, 256, 512)
	for i := range layers {
		x = layer(b, string(rune('a'+i)), x)
	}
	logits := nn.Affine(b.Named("head"), b.Reshape(x, -1, 512), table, nil)
	b.Output(ir.LossOutput, nn.CrossEntropy(b, logits, b.Reshape(tokens, -1)))
	return graphOr(t)(b.Finish())
}

func transformerLayer(b *ir.Builder, name string, x *ir.Node) *ir.Node {
	normed := nn.LayerNorm(b.Named(name+".norm"), x, 1e-5)
	x = b.Add(x, nn.SelfAttention(b.Named(name+".attention"), normed, 8, 0.1, true))
	hidden := nn.Gelu(b, nn.Linear(b.Named(name+".up"), x, 2048, true))
	return b.Add(x, nn.Dropout(b, nn.Linear(b.Named(name+".down"), hidden, 512, true), 0.1))
}

func recurrentLayer(b *ir.Builder, name string, x *ir.Node) *ir.Node {
	y, _, _ := nn.LSTM(b.Named(name), x, nn.Recurrent{Hidden: 256, Layers: 2, Bidirectional: true, Dropout: 0.1})
	return y
}

func dividedPlan(t *testing.T, g *ir.Graph, training ir.Training, ranks int) *kernel.Plan {
	t.Helper()
	training.Optimizer = ir.NewOptimizer(ir.AdamW)
	step := graphOr(t)(Batch{Axes: map[string]int{"tokens": 0}, Ranks: ranks}.Training(g, training))
	plan, err := Compile(step, Options{Target: kernel.Hopper, Precision: kernel.BF16})
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestRecomputingAndAccumulatingSaveMemory(t *testing.T) {
	g := languageModel(t, 8, transformerLayer)
	plain := dividedPlan(t, g, ir.Training{}, 1)
	for name, training := range map[string]ir.Training{"recompute": {Recompute: true}, "accumulate": {Accumulate: 8}} {
		plan := dividedPlan(t, g, training, 1)
		if 2*plan.ArenaBytes > plain.ArenaBytes || !slices.Equal(plan.Notes, plain.Notes) {
			t.Errorf("%s takes %d bytes of scratch against %d, and notes %q", name, plan.ArenaBytes, plain.ArenaBytes, plan.Notes)
		}
	}
}

func TestRanksExchangeOnlyGradientsAndTheLoss(t *testing.T) {
	for name, g := range map[string]*ir.Graph{"transformer": languageModel(t, 2, transformerLayer), "lstm": languageModel(t, 1, recurrentLayer)} {
		want := 2 // the sum of the losses, and the count of labels
		for _, s := range g.States {
			if s.Role == ir.Parameter {
				want += s.Node.Shape.Len()
			}
		}
		sent := 0
		for _, n := range dividedPlan(t, g, ir.Training{Accumulate: 2}, 4).Graph.Nodes {
			if n.Op == ir.OpExchange {
				sent += n.Shape.Len()
			}
		}
		if sent > want || sent < want*99/100 { // biases that are added together have one gradient
			t.Errorf("%s: a rank sends %d numbers, want %d", name, sent, want)
		}
	}
}

func TestExchangesOverlapTheBackwardPassWithoutRaces(t *testing.T) {
	g := languageModel(t, 6, transformerLayer)
	for _, training := range []ir.Training{{}, {Recompute: true, ShardOptimizer: true, ClipNorm: 1}} {
		plan := dividedPlan(t, g, training, 4)
		follows := predecessors(plan)
		beside := 0
		for i, exchange := range plan.Launches {
			for j, other := range plan.Launches {
				if exchange.Exchange == nil || i == j || follows[i][j] || follows[j][i] {
					continue
				}
				if beside++; other.Exchange != nil || conflict(plan.Kernels[exchange.Kernel], plan.Kernels[other.Kernel]) {
					t.Fatalf("the exchange in launch %d races with launch %d", i, j)
				}
			}
		}
		if beside < len(plan.Launches)/2 {
			t.Errorf("of %d launches, only %d run beside an exchange", len(plan.Launches), beside)
		}
	}
}

func TestPartsShareOneScatterIntoALargeTable(t *testing.T) {
	for rows, want := range map[int]int{100_000: 1, 100: 4 + 1} { // the terms would outweigh a small table, so each part has its own
		b := ir.NewBuilder()
		y := nn.Embedding(b.Named("embed"), b.Input("tokens", ir.I64, 16, 256), rows, 32)
		b.Output(ir.LossOutput, nn.Sum(b, b.Mul(y, y), false))
		plan := dividedPlan(t, graphOr(t)(b.Finish()), ir.Training{Accumulate: 4}, 1)
		if passes := countStages(plan, func(s *kernel.Stage) bool { return s.Parallel.Len() == rows*32 }); passes != want {
			t.Errorf("the step passes %d times over a table of %d rows, want %d", passes, rows, want)
		}
	}
}

// Passes shape each rank's plan by its own number of rows, and must leave the exchanges alone.
func TestRanksWithOtherRowsMakeTheSameExchanges(t *testing.T) {
	b := ir.NewBuilder()
	x := b.Input("images", ir.F32, 4, 64, 56, 56)
	for _, name := range []string{"a", "b", "c"} {
		x = nn.Conv(b.Named(name), x, 128, nn.Window{Size: []int{3, 3}, Padding: []int{1, 1}}, 1, false)
		x = b.Apply(ir.OpRelu, nn.BatchNorm(b.Named(name+".norm"), x, 1e-5, 0.1, true))
	}
	b.Output(ir.LossOutput, nn.CrossEntropy(b, nn.Mean(b, x, false, 2, 3), b.Input("labels", ir.I64, 4)))
	g := graphOr(t)(b.Finish())
	training := ir.Training{Optimizer: ir.NewOptimizer(ir.Adam), ShardOptimizer: true}
	exchangesOf := func(rank, ranks int, target kernel.Target) (all []string) {
		step := graphOr(t)(Batch{Axes: map[string]int{"images": 0, "labels": 0}, Rank: rank, Ranks: ranks}.Training(g, training))
		plan, err := Compile(step, Options{Target: target, Precision: kernel.BF16, Derive: true})
		if err != nil {
			t.Fatal(err)
		}
		for _, l := range plan.Launches {
			for i := 0; l.Exchange != nil && i < len(l.Exchange.From); i++ {
				all = append(all, fmt.Sprint(i, l.Exchange.Kind, l.Exchange.DType, l.Exchange.From[i].Len, l.Exchange.To[i].Len))
			}
		}
		return all
	}
	for _, ranks := range []int{3, 5} { // the first has two rows or one, and the last one or none
		first, last := exchangesOf(0, ranks, kernel.Hopper), exchangesOf(ranks-1, ranks, kernel.Hopper)
		if onCPU := exchangesOf(0, ranks, kernel.Target{Processors: 8}); len(first) == 0 || !slices.Equal(first, last) || !slices.Equal(first, onCPU) {
			t.Errorf("of %d ranks, the first exchanges\n%q\nthe last\n%q\nand the first on a CPU\n%q", ranks, first, last, onCPU)
		}
	}
}
