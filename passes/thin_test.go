package passes

import (
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
)

var normRidesInAThinProduct = effect{
	what: "a product of one row takes the sum of the norm before it",
	build: func(b *ir.Builder) *ir.Node {
		weight := b.State("nnc.packed", ir.Internal, ir.Init{}, ir.BF16, 512, 256)
		return nn.Affine(b, nn.RMSNormalize(b, input(b, 1, 256), 1e-5, -1), b.Cast(weight, ir.F32), nil)
	},
	holds: func(plan *kernel.Plan) bool { return len(plan.Launches) == 1 },
}

// The norm's sum is as long as the product's, but needs the product's results.
func TestANormAfterASquareThinProductWaitsForIt(t *testing.T) {
	plan, err := effect{build: func(b *ir.Builder) *ir.Node {
		weight := b.State("nnc.packed", ir.Internal, ir.Init{}, ir.BF16, 256, 256)
		return nn.RMSNormalize(b, nn.Affine(b, input(b, 4, 256), b.Cast(weight, ir.F32), nil), 1e-5, -1)
	}}.plan(t)
	if err != nil || len(plan.Launches) != 2 {
		t.Errorf("want two launches, got the error %v and the plan\n%v", err, plan)
	}
}
