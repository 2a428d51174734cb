package cuda

import (
	"strings"
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

func TestOnlyLoneSmallGridsAreSpread(t *testing.T) {
	plan, functions := &kernel.Plan{Target: kernel.Target{Arch: 90, Processors: 100}}, []Function{}
	cases := []struct {
		blocks         int
		after          []int
		spread, admits bool
	}{
		{100, nil, true, true},
		{7, []int{0}, true, false},
		{101, []int{1}, false, false},
		{50, []int{2}, false, false},
		{50, []int{2}, false, false},
		{50, []int{3, 4}, true, false},
	}
	for i, c := range cases {
		plan.Launches = append(plan.Launches, kernel.Launch{Kernel: i, After: c.after})
		functions = append(functions, Function{Blocks: c.blocks, Code: awaitEarlier, Overlaps: true})
	}
	spread(plan, functions)
	for i, f := range functions {
		if f.Spread != cases[i].spread || strings.Contains(f.Code, "admit_next_launch") != cases[i].admits {
			t.Errorf("launch %d has Spread %t and the code %q", i, f.Spread, f.Code)
		}
	}
}
