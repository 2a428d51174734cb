package cuda

import (
	"strings"
	"testing"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/passes"
)

func (s standIn) productPlan() *kernel.Plan {
	b := ir.NewBuilder()
	b.Output("y", nn.MatMul(b, b.Input("x", ir.F32, 128, 96), b.Input("w", ir.F32, 96, 160)))
	g, err := b.Finish()
	check(s.T, err)
	plan, err := passes.Compile(g, passes.Options{Target: s.Target()})
	check(s.T, err)
	return plan
}

func TestForksShareTheCodeOfAPlanUntilTheLastIsDone(t *testing.T) {
	s := openStandIn(t)
	load, err := s.Precompile(s.productPlan())
	check(t, err)
	fork, err := s.fork()
	check(t, err)
	own, err := load(s.device)
	check(t, err)
	other, err := load(fork)
	check(t, err)
	if own.(*program).modules[0] != other.(*program).modules[0] {
		t.Error("each has a module of its own")
	}
	if check(t, own.Free()); len(s.modules.loaded) != 1 {
		t.Errorf("%d modules are loaded for the fork", len(s.modules.loaded))
	}
	if check(t, fork.Close()); len(s.modules.loaded) != 0 {
		t.Errorf("%d modules outlive their users", len(s.modules.loaded))
	}
}

// Another process may tune the same product meanwhile, and find another schedule fastest.
func TestATunedDeviceAndItsForksKeepToTheirFirstChoice(t *testing.T) {
	s := openStandIn(t)
	s.Tune()
	plan, first := s.productPlan(), ""
	for _, rank := range []int{2, 5} {
		_, err := codegen.GenerateWith(plan, func(product string, candidates []string) int {
			if check(t, s.compiler.cache.put(s.tuningKey(plan.Target, product), []byte(candidates[rank]+"\t1ms\n"))); first == "" {
				first = candidates[rank]
			}
			return 0
		})
		check(t, err)
		module, err := s.generate(plan)
		if check(t, err); !strings.Contains(module.Functions[0].Schedule, first) {
			t.Errorf("with candidate %d in the cache, the schedule is %s, want %s", rank, module.Functions[0].Schedule, first)
		}
	}
}
