package cuda

import (
	"slices"
	"strings"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

const awaitEarlier = "await_earlier_launches();"

// spread marks the functions that run alone and can give each block a multiprocessor of its own, and lets
// them start while the one before them ends. Any other would pile its blocks on the first multiprocessors to come free.
func spread(plan *kernel.Plan, functions []Function) {
	followers := map[int]int{} // by the first launch waited for, or -1
	waitsFor := func(l kernel.Launch) int { return append(slices.Clip(l.After), -1)[0] }
	for _, l := range plan.Launches {
		followers[waitsFor(l)]++
	}
	for _, l := range plan.Launches {
		f := &functions[l.Kernel]
		f.Spread = f.Overlaps && !f.Timed && f.Cluster <= 1 && f.Blocks <= plan.Target.Processors && followers[waitsFor(l)] == 1
		if !f.Spread || len(l.After) != 1 {
			continue
		}
		if before := &functions[plan.Launches[l.After[0]].Kernel]; before.Spread {
			before.Code = strings.Replace(before.Code, awaitEarlier, awaitEarlier+"\n  admit_next_launch();", 1)
		}
	}
}
