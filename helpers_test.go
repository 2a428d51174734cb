package nnc_test

import (
	"math/rand/v2"
	"testing"

	"github.com/nnc-compiler/nnc"
	"github.com/nnc-compiler/nnc/internal/testing/testenv"
	"github.com/nnc-compiler/nnc/runtime/cuda"
)

// onEachDevice runs test on the reference, and fused and unfused on the CPU and the GPU.
func onEachDevice(t *testing.T, test func(t *testing.T, options nnc.Options)) {
	for name, options := range map[string]nnc.Options{
		"ref": {Device: nnc.Reference},
		"cpu": {Device: nnc.CPU}, "cpu-unfused": {Device: nnc.CPU, NoFuse: true},
		"cuda": {Device: nnc.CUDA}, "cuda-unfused": {Device: nnc.CUDA, NoFuse: true},
	} {
		t.Run(name, func(t *testing.T) {
			if options.Device == nnc.CUDA {
				if _, err := cuda.PresentTarget(); err != nil {
					t.Skip(err)
				}
			}
			test(t, options)
		})
	}
}

func mayAllocate(options nnc.Options) bool {
	return options.Device == nnc.Reference || options.Device == nnc.CUDA && testenv.RaceDetector
}

// must ends the test on an error: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

var check = testenv.Check

var wantError = testenv.WantError

func parse(t testing.TB, text string) *nnc.Model {
	t.Helper()
	return must(nnc.Parse("model.json", []byte(text)))(t)
}

func compile(t testing.TB, text string, options nnc.Options) *nnc.Program {
	t.Helper()
	program := must(parse(t, text).Compile(options))(t)
	t.Cleanup(func() { check(t, program.Close()) })
	return program
}

func newTrainer(t testing.TB, text string, options nnc.Options) *nnc.Trainer {
	t.Helper()
	trainer := must(parse(t, text).NewTrainer(options))(t)
	t.Cleanup(func() { check(t, trainer.Close()) })
	return trainer
}

func floats(t testing.TB, tensor *nnc.Tensor) []float64 {
	t.Helper()
	return must(nnc.Values[float64](tensor))(t)
}

// classifier has every kind of state: parameters, statistics, moments, a schedule and the random step.
const classifier = `{"nnc": 1, "dims": {"batch": 4},
  "inputs": [{"name": "x", "shape": ["batch", 3]}, {"name": "label", "shape": ["batch"], "dtype": "i64"}],
  "nodes": [
    {"name": "fc1", "op": "linear", "inputs": ["x"], "out_features": 16},
    {"name": "norm", "op": "batch_norm", "inputs": ["fc1"]},
    {"name": "act", "op": "relu", "inputs": ["norm"]},
    {"name": "drop", "op": "dropout", "inputs": ["act"], "p": 0.1, "always": true},
    {"name": "fc2", "op": "linear", "inputs": ["drop"], "out_features": 2},
    {"name": "loss", "op": "cross_entropy", "inputs": ["fc2", "label"]}],
  "outputs": ["fc2"],
  "train": {"loss": "loss", "optimizer": {"kind": "adam", "lr": 0.02}, "schedule": {"kind": "exponential", "gamma": 0.995}}}`

// twoClouds returns rows for classifier whose class is the sign of the first feature.
func twoClouds(rows int) nnc.Tensors {
	random := rand.New(rand.NewPCG(1, uint64(rows)))
	x, label := make([]float32, 3*rows), make([]uint8, rows)
	for row := range rows {
		label[row] = uint8(random.IntN(2))
		for i := range 3 {
			x[3*row+i] = float32(random.NormFloat64())
		}
		x[3*row] += 8*float32(label[row]) - 4
	}
	return nnc.Tensors{"x": nnc.NewTensor(x, rows, 3), "label": nnc.NewTensor(label, rows)}
}
