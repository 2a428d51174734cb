package cuda

import (
	"testing"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

func TestOnlyLoneSmallGridsAreSpread(t *testing.T) {
	const processors, shared = 100, 200 << 10
	plan, functions := &kernel.Plan{}, []codegen.Function{}
	cases := []struct {
		blocks int
		after  []int
		spread bool
	}{{100, nil, true}, {101, []int{0}, false}, {50, []int{1}, false}, {50, []int{1}, false}, {50, []int{2, 3}, true}}
	for i, c := range cases {
		plan.Launches = append(plan.Launches, kernel.Launch{Kernel: i, After: c.after})
		functions = append(functions, codegen.Function{Blocks: c.blocks, SharedBytes: 64, Overlaps: true})
	}
	for i, f := range spread(plan, functions, processors, shared) {
		if got := 2*f.SharedBytes > shared; got != cases[i].spread || !got && f.SharedBytes != 64 || functions[i].SharedBytes != 64 {
			t.Errorf("launch %d asks for %d bytes", i, f.SharedBytes)
		}
	}
}
