package engine

import (
	"slices"
	"strings"
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime/cpu"
)

// beside makes calls while so many others are in flight.
func (r watchedRunner) beside(others, calls int) {
	for range others {
		r.lanes.turns <- struct{}{}
	}
	for range calls {
		r.sum(2, 2)
	}
	for range others {
		<-r.lanes.turns
	}
}

func TestCallsInACrowdGetKernelsForOne(t *testing.T) {
	r := watch(t, rowSums{}, &observer{target: kernel.Hopper}, Config{Calls: 16}, 1)
	for _, step := range []struct {
		others, calls, compiled int
		crowded                 bool
	}{
		{crowd - 2, 2 * crowdedCalls, 1, false},
		{crowd - 1, crowdedCalls - 1, 1, false},
		{crowd - 1, 1, 2, false},
		{crowd - 1, 2 * crowdedCalls, 2, true},
		{0, 1, 2, false},
	} {
		if r.beside(step.others, step.calls); len(r.compiled) != step.compiled || r.launched.Crowded != step.crowded {
			t.Fatalf("%+v: %d plans were compiled, and the last call was crowded: %t", step, len(r.compiled), r.launched.Crowded)
		}
	}
	if r.sum(3, 3); len(r.lanes.all[0].loaded) != 1 {
		t.Errorf("%d forms are loaded after their plan was evicted for another", len(r.lanes.all[0].loaded))
	}
}

func TestCallsGoOnIfTheKernelsForACrowdCannotBeMade(t *testing.T) {
	r := watch(t, rowSums{}, &observer{target: kernel.Hopper, refusesCrowd: true}, Config{Calls: 16}, 4)
	r.beside(crowd, 3*crowdedCalls)
	if len(r.compiled) != 2 || r.launched.Crowded || !slices.ContainsFunc(r.log, func(line string) bool { return strings.Contains(line, "busy GPU") }) {
		t.Errorf("%d plans were compiled, and the log is %q", len(r.compiled), r.log)
	}
}

func TestTheCPUHasNoKernelsForACrowd(t *testing.T) {
	r := watch(t, rowSums{}, &observer{target: cpu.Target}, Config{Calls: 16}, 4)
	if r.beside(crowd, 2*crowdedCalls); len(r.compiled) != 1 {
		t.Errorf("%d plans were compiled", len(r.compiled))
	}
}
