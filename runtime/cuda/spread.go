package cuda

import (
	"slices"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

// spread returns the functions with shared memory to spare for those that could give each block a multiprocessor
// of its own, so that no two fit on one. A kernel that starts while the one before it ends would otherwise
// pile its blocks on the first multiprocessors to come free. Kernels that run side by side are left to share.
func spread(plan *kernel.Plan, functions []codegen.Function, processors, sharedBytes int) []codegen.Function {
	followers := map[int]int{} // by the first launch waited for, or -1
	waitsFor := func(l kernel.Launch) int { return append(slices.Clip(l.After), -1)[0] }
	for _, l := range plan.Launches {
		followers[waitsFor(l)]++
	}
	functions = slices.Clone(functions)
	for _, l := range plan.Launches {
		if f := &functions[l.Kernel]; f.Overlaps && f.Cluster <= 1 && f.Blocks > 1 && f.Blocks <= processors && followers[waitsFor(l)] == 1 {
			f.SharedBytes = max(f.SharedBytes, sharedBytes/2+1<<10)
		}
	}
	return functions
}
