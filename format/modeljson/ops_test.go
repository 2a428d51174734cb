package modeljson_test

import (
	"math"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nnc-compiler/nnc/format/tensorfile"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime/ref"
)

func elements(t *ir.Tensor) []float64 {
	all := make([]float64, t.Shape.Len())
	for i := range all {
		all[i] = t.Float(i)
	}
	return all
}

func TestOpsMatchPyTorch(t *testing.T) {
	text, err := os.ReadFile("testdata/ops.json")
	if err != nil {
		t.Fatal(err)
	}
	record, err := tensorfile.Read("testdata/ops.npz")
	if err != nil {
		t.Fatal(err)
	}
	g := build(t, parse(t, string(text)), ir.Binding{})
	var inputs, states []*ir.Tensor
	for _, in := range g.Inputs {
		inputs = append(inputs, record[in.Name])
	}
	for _, s := range g.States {
		states = append(states, record[s.Node.Name])
	}
	outputs, _, err := ref.Eval(g, inputs, states)
	if err != nil {
		t.Fatal(err)
	}
	for i, out := range g.Outputs {
		want, got := record[out.Name], outputs[i]
		if diff := cmp.Diff(elements(want), elements(got), cmpopts.EquateApprox(1e-5, 1e-6)); diff != "" || !got.Equal(want.Type) {
			t.Errorf("%s is %v, want %v (-want +got):\n%s", out.Name, got.Type, want.Type, diff)
		}
	}
}

// The expected scales are those of torch.nn.init for a fan in of 12 and a fan out of 20.
func TestFirstValuesOfFreeParameters(t *testing.T) {
	bound := math.Sqrt(6.0 / 32)
	for name, want := range map[string]ir.Init{
		"zeros": {}, "ones": {Offset: 1}, "normal": {Kind: ir.InitNormal, Scale: 1}, "uniform": {Kind: ir.InitUniform, Scale: 1},
		"glorot_uniform": {Kind: ir.InitUniform, Offset: -bound, Scale: 2 * bound},
		"he_normal":      {Kind: ir.InitNormal, Scale: math.Sqrt(2.0 / 12)},
	} {
		m := parse(t, `{"nnc": 1, "params": [{"name": "w", "shape": [5, 3, 4], "init": "`+name+`"}], "outputs": ["w"]}`)
		if diff := cmp.Diff(want, build(t, m, ir.Binding{}).States[0].Init); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
