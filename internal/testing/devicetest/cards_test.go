package devicetest

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/thin"
	"github.com/nnc-compiler/nnc/internal/target"
	"github.com/nnc-compiler/nnc/internal/testing/testenv"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/passes"
	"github.com/nnc-compiler/nnc/runtime/cuda"
)

// These tests aim at cards other than Hopper, and at the oldest NVRTC.

var assembleFlag = flag.String("assemble", "", "assemble the models that match this pattern, in place of a sample")

func contains(module *codegen.Module, mark string) bool {
	return slices.ContainsFunc(module.Functions, func(f codegen.Function) bool { return strings.Contains(f.Code, mark) })
}

func TestEachCardMultipliesOnItsOwnUnits(t *testing.T) {
	t.Parallel()
	turing, ampere, geForce, blackwell := onHost[1], otherCards[0], otherCards[1], otherCards[2]
	for _, c := range []struct {
		host      config
		dtype     ir.DType
		precision kernel.Precision
		tile      string
	}{
		{turing, ir.F16, kernel.Strict, "HalfTile<false"},
		{ampere, ir.BF16, kernel.Strict, "HalfTile<true"},
		{geForce, ir.F32, kernel.TF32, "TensorTile<float"},
		{blackwell, ir.F64, kernel.Strict, "ScalarTile<double"},
		{blackwell, ir.F32, kernel.Strict, "ScalarTile<float"},
	} {
		t.Run(c.dtype.String(), func(t *testing.T) {
			e := exactTrial{Builder: ir.NewBuilder().Named("test"), Rand: trial{}.random(), dtype: c.dtype, given: tensors{}}
			e.values("x", ir.Shape{70, 136})
			e.Output("y", nn.MatMul(e.Builder, e.Input("x", c.dtype, 70, 136), e.operand("w", 136, 56)))
			g, err := e.Finish()
			check(t, err)
			on(t, []config{c.host}, func(d device) {
				if _, module := generate(d.T, g, passes.Options{Target: d.Target(), Precision: c.precision}); !contains(module, c.tile) {
					d.Errorf("no kernel contains %q", c.tile)
				}
				compare(d.T, d.startAt(c.precision, g, e.given).run(1), evaluate(d.T, g, e.given, 1), exactly)
			})
		})
	}
}

func TestCellsOnOtherCards(t *testing.T) {
	t.Parallel()
	c := cellCase{kind: "lstm", batch: 2, steps: 30, width: 96, layers: 1, dtype: ir.F32}
	c.check(t, rand.New(rand.NewPCG(1, 2)), []config{otherCards[0], otherCards[2]}, func(d device, plan *kernel.Plan) {
		if !slices.ContainsFunc(plan.Kernels, func(k *kernel.Kernel) bool { return k.Tasks[0].Cell }) {
			d.Error("no loop is a cell")
		}
	})
}

// everyKindOfKernel has a recurrence that wants a cluster, attention, products small and large, and a softmax.
func everyKindOfKernel(t *testing.T) *ir.Graph {
	return build(t, func(b *ir.Builder) {
		x, _, _ := nn.LSTM(b, b.Input("x", ir.F32, 8, 128, 64), nn.Recurrent{Hidden: 128, Layers: 1})
		x = nn.MatMul(b, nn.Softmax(b, nn.MatMul(b, x, b.Permute(x, 0, 2, 1)), -1), x)
		b.Output("y", nn.Softmax(b, nn.Linear(b.Named("head"), nn.Dropout(b, x, 0.5), 4096, true), -1))
		b.Output("half", nn.MatMul(b, b.Input("a", ir.F16, 64, 64), b.Input("b", ir.F16, 64, 64)))
	})
}

func assemble(t *testing.T, arch int, precisions ...kernel.Precision) {
	random := trial{}.random()
	graphs := map[string]*ir.Graph{
		"sample":   everyKindOfKernel(t),
		"one row":  thinCase{rows: 1, cols: 32, depth: 256, codes: thin.Nibbles}.graph(t, random),
		"few rows": thinCase{rows: 16, cols: 32, depth: 2048, codes: thin.BF16}.graph(t, random),
	}
	if *assembleFlag != "" {
		paths, err := filepath.Glob(*assembleFlag)
		check(t, err)
		if len(paths) == 0 {
			t.Fatalf("nothing matches %s", *assembleFlag)
		}
		clear(graphs)
		for _, path := range paths {
			graphs[filepath.Base(path)] = mainStep(t, path)
		}
		precisions = []kernel.Precision{kernel.Strict, kernel.TF32, kernel.BF16}
	}
	for name, g := range graphs {
		for _, precision := range precisions {
			t.Run(fmt.Sprintf("%s/%v", name, precision), func(t *testing.T) {
				_, module := generate(t, g, passes.Options{Target: cuda.Assemblable(target.OfArch(arch)), Precision: precision})
				compileWithNVRTC(t, module, arch)
			})
		}
	}
}

func TestAssemblesForEveryCard(t *testing.T) {
	t.Parallel()
	for i, arch := range []int{75, 80, 86, 89, 90, 100, 120} {
		t.Run(fmt.Sprint("sm_", arch), func(t *testing.T) {
			t.Parallel()
			assemble(t, arch, []kernel.Precision{kernel.BF16, kernel.TF32}[i%2])
		})
	}
}

func TestAssemblesWithTheOldestNVRTC(t *testing.T) {
	path := os.Getenv("NNC_TEST_OLDEST_NVRTC")
	if path == "" {
		testenv.Need(t, errors.New("NNC_TEST_OLDEST_NVRTC does not name the library of NVRTC 12.0"))
	}
	t.Setenv("NNC_NVRTC", path)
	if d := cuda.Diagnose(); d.NVRTCVersion != "12.0" || d.GPUErr != nil && !strings.Contains(d.String(), "cannot spread a recurrence") {
		t.Errorf("the diagnosis is\n%v", d)
	}
	assemble(t, 90, kernel.Strict, kernel.BF16)
}
