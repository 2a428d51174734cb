package nnctest_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nnc-compiler/nnc"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/nnctest"
)

// recorder keeps a test's messages instead of failing it.
type recorder struct {
	testing.TB
	errors, logs string
}

func (r *recorder) Errorf(format string, args ...any) { r.errors += fmt.Sprintf(format, args...) }
func (r *recorder) Logf(format string, args ...any)   { r.logs += fmt.Sprintf(format, args...) }

// network lets a test change the activation.
func network(activate func(b *ir.Builder, x *ir.Node) *ir.Node) *nnc.Model {
	return nnc.Define(ir.Signature{
		Inputs:  []ir.Port{{Name: "x", Shape: []ir.Dim{{Size: 8}, {Size: 5}}}, {Name: "label", DType: ir.I64, Shape: []ir.Dim{{Size: 8}}}},
		Outputs: []string{"y"}, Training: &ir.Training{Optimizer: ir.NewOptimizer(ir.SGD)},
	}, func(b *ir.Builder, in nnc.Nodes, _ ir.Mode) nnc.Nodes {
		hidden := nn.Linear(b.Named("fc1"), in["x"], 7, true)
		hidden = activate(b.Named("act"), hidden)
		hidden = nn.Dropout(b.Named("drop"), hidden, 0.5)
		y := nn.Linear(b.Named("fc2"), hidden, 3, true)
		return nnc.Nodes{"y": y, ir.LossOutput: nn.CrossEntropy(b.Named("loss"), y, in["label"])}
	})
}

func TestEachFileCatchesItsKindOfChange(t *testing.T) {
	dir, original := filepath.Join(t.TempDir(), "case"), network(nn.Gelu)
	check := func(model *nnc.Model, options nnctest.Options) *recorder {
		r := &recorder{TB: t}
		nnctest.Model(r, model, dir, options)
		return r
	}
	if r := check(original, nnctest.Options{}); !strings.Contains(r.errors, "inputs.safetensors is missing") {
		t.Errorf("an empty case gave %q", r.errors)
	}
	if r := check(original, nnctest.Options{Update: true}); r.errors != "" || strings.Count(r.logs, "wrote") != 4 {
		t.Fatalf("the first update gave %+v", r)
	}
	if r := check(original, nnctest.Options{Update: true}); r.errors+r.logs != "" {
		t.Errorf("the second update gave %+v", r)
	}

	detached := network(func(b *ir.Builder, x *ir.Node) *ir.Node { return b.Detach(nn.Gelu(b, x)) })
	for name, c := range map[string]struct {
		model     *nnc.Model
		options   nnctest.Options
		want, not string
	}{
		"values":    {network(nn.GeluTanh), nnctest.Options{Tolerance: 1e-5}, "outputs.safetensors:\n\"y\": ", "is missing"},
		"gradients": {detached, nnctest.Options{}, `"fc1.weight.grad": 35 of 35 values differ`, "outputs.safetensors"},
		"fusion":    {original, nnctest.Options{Compile: nnc.Options{NoFuse: true}}, `kernel: drop"`, ".safetensors"},
	} {
		if got := check(c.model, c.options).errors; !strings.Contains(got, c.want) || strings.Contains(got, c.not) {
			t.Errorf("%s: want %q without %q, got\n%s", name, c.want, c.not, got)
		}
	}

	if err := os.WriteFile(filepath.Join(dir, "outputs.safetensors"), []byte("torn"), 0o666); err != nil {
		t.Fatal(err)
	}
	if r := check(detached, nnctest.Options{Update: true}); r.errors != "" || check(detached, nnctest.Options{}).errors != "" {
		t.Errorf("updating a changed and damaged case gave %+v", r)
	}
}

func TestDir(t *testing.T) { nnctest.Dir(t, "../testdata/cases/conv_block", nnctest.Options{}) }

func TestApprox(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	one := func(values ...float64) *nnc.Tensor { return nnc.NewTensor(values, len(values)) }
	for i, c := range []struct {
		x, y  *nnc.Tensor
		equal bool
	}{
		{one(100, 0, nan, inf), one(100.1, 0.009, nan, inf), true},
		{one(100, 0), one(100, 0.011), false},
		{one(1, nan), one(1, 1), false},
		{one(inf), one(1e300), false},
		{one(1), nnc.NewTensor([]float32{1}, 1), false},
		{one(1), nnc.NewTensor([]float64{1}), false},
		{one(1), nil, false},
		{nnc.NewTensor([]int64{1 << 60}), nnc.NewTensor([]int64{1<<60 + 1}), false},
	} {
		if got := cmp.Equal(nnc.Tensors{"y": c.x}, nnc.Tensors{"y": c.y}, nnctest.Approx(1e-3)); got != c.equal {
			t.Errorf("pair %d: equal is %t", i, got)
		}
	}
}

func ExampleDiff() {
	want := nnc.Tensors{"y": nnc.NewTensor([]float32{1, 2, 3, 4}, 2, 2)}
	got := nnc.Tensors{"y": nnc.NewTensor([]float32{1, 2.00001, 3.5, 4}, 2, 2)}
	fmt.Print(nnctest.Diff(want, got, 0))
	// Output:
	// "y": 1 of 4 values differ
	//   [1,0] want 3, got 3.5
}
