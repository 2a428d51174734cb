package fuse

import (
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/thin"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// A kernel asks for 1/aheadShare of the cache, which memory delivers between two launches. More holds up the next kernel's input.
const aheadShare = 16

// prefetchThin has each kernel of thin products ask for the first columns of the next such kernel's weights, so that memory works between the two.
func (c *Compilation) prefetchThin() {
	var asker *kernel.Kernel
	for _, k := range c.Plan.Kernels {
		if !c.Target.HasOverlap() || len(k.Stages()) == 0 || !k.Stages()[0].IsThin() {
			continue
		}
		var weights []*kernel.Buffer
		for _, stage := range k.Stages() {
			for _, w := range thin.Of(stage).Weights {
				weights = pass.Union(weights, w.Load.Buffer)
			}
		}
		if asker != nil {
			share := min(float64(c.Target.CacheBytes/aheadShare)/float64(totalBytes(weights)), 1)
			for _, b := range weights {
				asker.Ahead = append(asker.Ahead, kernel.Prefix{Buffer: b, Bytes: max(int(share*float64(b.Bytes())), 16)})
			}
		}
		asker = k
	}
}
