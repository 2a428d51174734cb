package attention

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/tma"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// Members marks the pairs and the sums of fused attention.
func Members(c *pass.State) map[*ir.Node]bool {
	members := map[*ir.Node]bool{}
	regions, _ := Fusable(c)
	for _, r := range regions {
		for _, n := range slices.Concat(r.Pairs, r.Sums) {
			members[n] = true
		}
	}
	return members
}

// LargeProducts marks the products, other than attention's, that are worth running on boxes.
func LargeProducts(c *pass.State) map[*ir.Node]bool {
	large, thin := map[*ir.Node]bool{}, c.ThinProducts()
	for _, n := range c.Graph.Nodes {
		if n.Op != ir.OpDot || thin[n].Widening != nil {
			continue
		}
		batch, rows, cols, depth := pass.DotSizes(n)
		if n.Args[0].DType == ir.F32 && pass.GatheredChannel(n) >= len(n.Shape) {
			batch *= tma.WindowGain
		}
		if tma.Pays(c.Target, c.Precision, n.Args[0].DType, batch, rows, cols, depth) {
			if c.Precision == kernel.BF16 || pass.TurningPays(n) { // at bf16, f32 operands are yet to be rounded
				large[n] = true
			}
		}
	}
	if len(large) > 0 {
		for n := range Members(c) {
			delete(large, n)
		}
	}
	return large
}
