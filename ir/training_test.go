package ir_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nnc-compiler/nnc/ir"
)

// The factors follow the closed forms of torch.optim.lr_scheduler.
func TestScheduleFactors(t *testing.T) {
	for schedule, want := range map[ir.Schedule][]float64{
		{}:          {1, 1},
		{Warmup: 4}: {0.25, 0.5, 0.75, 1, 1},
		{Kind: ir.StepLR, StepSize: 2, Gamma: 0.1}:      {1, 1, 0.1, 0.1, 0.01},
		{Kind: ir.ExponentialLR, Gamma: 0.5, Warmup: 2}: {0.5, 1, 1, 0.5, 0.25},
		{Kind: ir.CosineLR, TMax: 3, MinFactor: 0.2}:    {1, 0.8, 0.4, 0.2, 0.4},
	} {
		got := make([]float64, len(want))
		for step := range got {
			got[step] = schedule.Factor(int64(step))
		}
		if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-12, 0)); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", schedule, diff)
		}
	}
}

func TestFrozenCoversWholeNames(t *testing.T) {
	training := ir.Training{Frozen: []string{"fc1", "fc2.bias"}}
	for name, want := range map[string]bool{"fc1": true, "fc1.weight": true, "fc10.weight": false, "fc2.bias": true, "fc2.weight": false} {
		if got := training.IsFrozen(name); got != want {
			t.Errorf("IsFrozen(%q) = %v", name, got)
		}
	}
}
