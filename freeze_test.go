package nnc_test

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nnc-compiler/nnc"
)

func TestFreezingAndThawingFollowPyTorch(t *testing.T) {
	frozenAt := []bool{true, true, false, false, true, false}
	// u and v after PyTorch's steps, with v.requires_grad_(not frozen) before each.
	for optimizer, want := range map[string][]float64{
		`"adam", "lr": 0.2, "weight_decay": 0.1`:              {1.5996769792229268, 1.0634630269959036},
		`"sgd", "lr": 0.1, "momentum": 0.8, "dampening": 0.3`: {1.6434362778253546, 1.2083694314152575},
	} {
		model := `{"nnc": 1,
		  "params": [{"name": "u", "shape": [1], "dtype": "f64", "init": "ones"}, {"name": "v", "shape": [1], "dtype": "f64", "init": "ones"}],
		  "nodes": [{"name": "uv", "op": "mul", "inputs": ["u", "v"]}, {"name": "angle", "op": "mul", "inputs": ["uv", 3]},
		    {"name": "loss", "op": "sin", "inputs": ["angle"]}],
		  "outputs": ["loss"], "train": {"loss": "loss", "clip_grad_norm": 1, "freezable": ["v"], "optimizer": {"kind": ` + optimizer + `}}}`
		onEachDevice(t, func(t *testing.T, options nnc.Options) {
			stepped, fitted, resumed := newTrainer(t, model, options), newTrainer(t, model, options), newTrainer(t, model, options)
			file := filepath.Join(t.TempDir(), "checkpoint")
			for _, frozen := range frozenAt {
				check(t, stepped.SetFrozen("v", frozen))
				must(stepped.Step(t.Context(), nil))(t)

				check(t, resumed.SetFrozen("v", frozen))
				check(t, resumed.Save(file))
				check(t, resumed.Close())
				resumed = must(parse(t, model).ResumeTrainer(file, options))(t)
				must(resumed.Step(t.Context(), nil))(t)
			}
			defer func() { check(t, resumed.Close()) }()
			check(t, fitted.SetFrozen("v", frozenAt[0]))
			must(fitted.Fit(t.Context(), nil, nnc.FitOptions{Epochs: 6, OnEpoch: func(p nnc.Progress) {
				check(t, fitted.SetFrozen("v", frozenAt[p.Epoch%6]))
			}}))(t)

			for name, trainer := range map[string]*nnc.Trainer{"stepped": stepped, "fitted": fitted, "resumed": resumed} {
				weights := must(trainer.Weights())(t)
				if diff := cmp.Diff(want, append(floats(t, weights["u"]), floats(t, weights["v"])...), cmpopts.EquateApprox(0, 1e-12)); diff != "" {
					t.Errorf("%s with %s: %s", name, optimizer, diff)
				}
			}
			wantError(t, stepped.SetFrozen("u", true), `"u" is not in the "freezable" list`)
		})
	}
}
