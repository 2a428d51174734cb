package passes

import (
	"maps"
	"slices"
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
)

// predecessors returns, for each launch, those that end before it starts.
func predecessors(plan *kernel.Plan) []map[int]bool {
	follows := make([]map[int]bool, len(plan.Launches))
	for i, l := range plan.Launches {
		follows[i] = map[int]bool{}
		for _, j := range l.After {
			follows[i][j] = true
			maps.Copy(follows[i], follows[j])
		}
	}
	return follows
}

// conflict reports whether one kernel writes memory that the other uses.
func conflict(a, b *kernel.Kernel) bool {
	for _, first := range a.Stages() {
		for _, second := range b.Stages() {
			for _, x := range first.Accesses() {
				for _, y := range second.Accesses() {
					p, q := x.Buffer, y.Buffer
					overlap := p.Storage == kernel.Arena && q.Storage == kernel.Arena && p.Offset < q.Offset+q.Bytes() && q.Offset < p.Offset+p.Bytes()
					if (x.Writes || y.Writes) && (p == q && !p.InParts || p != q && overlap) {
						return true
					}
				}
			}
		}
	}
	return false
}

func TestGradientsOfWeightsLagWithoutRaces(t *testing.T) {
	g := languageModel(t, 3, transformerLayer)
	for name, training := range map[string]ir.Training{"plain": {}, "accumulate": {Accumulate: 2}, "recompute": {Recompute: true, ClipNorm: 1}} {
		plan := dividedPlan(t, g, training, 1)
		follows, lagging := predecessors(plan), map[int]bool{}
		for i, later := range plan.Launches {
			for j, earlier := range plan.Launches[:i] {
				if follows[i][j] {
					continue
				}
				if conflict(plan.Kernels[later.Kernel], plan.Kernels[earlier.Kernel]) {
					t.Fatalf("%s: launch %d races with launch %d", name, i, j)
				}
				if !slices.Equal(later.After, earlier.After) {
					lagging[j] = true
				}
			}
		}
		if len(lagging) < 3*2 {
			t.Errorf("%s: only %d launches run on beside a later level", name, len(lagging))
		}
	}
}

func denseNet(rows int, precision kernel.Precision, layer func(b *ir.Builder, name string, x *ir.Node) *ir.Node) effect {
	return effect{precision: precision, trains: true, build: func(b *ir.Builder) *ir.Node {
		x := linear(b, "in", input(b, rows, 64), 2048)
		for _, name := range []string{"a", "b", "c", "d"} {
			x = layer(b, name, x)
		}
		return x
	}}
}

// In tf32 a weight's gradient reads its layer's input transposed.
func TestTransposedActivationsAreNotAllLiveAtOnce(t *testing.T) {
	const rows, activation = 4096, 4096 * 2048 * 4
	plan, err := denseNet(rows, kernel.TF32, func(b *ir.Builder, name string, x *ir.Node) *ir.Node {
		return linear(b, name, b.Apply(ir.OpTanh, x), 2048)
	}).plan(t)
	if err != nil {
		t.Fatal(err)
	}
	if plan.ArenaBytes > 13*activation { // 14 if each is made as early as can be
		t.Errorf("the arena holds %.1f activations", float64(plan.ArenaBytes)/activation)
	}
}

func residualLayer(b *ir.Builder, name string, x *ir.Node) *ir.Node {
	x = b.Add(x, nn.Dropout(b, linear(b, name, x, 2048), 0.1))
	return nn.LayerNorm(b.Named(name+".norm"), x, 1e-5)
}

func storesMaskOver(elements int) func(*kernel.Stage) bool {
	return func(s *kernel.Stage) bool {
		return slices.ContainsFunc(s.Stores, func(s kernel.Store) bool { return s.Buffer.DType == ir.Bool && s.Buffer.Len > elements })
	}
}

// The mask alone would fit the cache, but not the activation that it is made from.
func TestTiesOfALargeMaximumAreNotStored(t *testing.T) {
	plan, err := effect{trains: true, build: func(b *ir.Builder) *ir.Node {
		x := nn.Conv(b.Named("conv"), input(b, 32, 3, 200, 200), 48, nn.Window{Size: []int{3, 3}, Stride: []int{2}}, 1, true)
		x = nn.Gelu(b, nn.BatchNorm(b.Named("norm"), x, 1e-5, 0.1, true))
		return b.Reduce(ir.OpMax, nn.Dropout(b, x, 0.5), 2, 3)
	}}.plan(t)
	if err != nil || some(storesMaskOver(1<<20))(plan) {
		t.Errorf("got the error %v and the plan\n%v", err, plan)
	}
}

func TestMasksThatWouldLeaveTheCacheAreDrawnAgain(t *testing.T) {
	plan, err := denseNet(3072, kernel.BF16, residualLayer).plan(t)
	if err != nil {
		t.Fatal(err)
	}
	if masks := countStages(plan, storesMaskOver(0)); masks > 1 {
		t.Errorf("%d masks are stored, though only the last layer's would still be in the cache", masks)
	}
}

func TestPartsOfAColumnSumAreNotRounded(t *testing.T) {
	plan, err := denseNet(2048, kernel.BF16, residualLayer).plan(t)
	if err != nil {
		t.Fatal(err)
	}
	stored := map[ir.DType]int{}
	for _, b := range plan.Buffers {
		if b.Len == 256*2048 { // a sum for each 8 rows
			stored[b.DType]++
		}
	}
	if stored[ir.F32] == 0 || stored[ir.BF16] > 0 {
		t.Errorf("the parts are stored as %v", stored)
	}
}
