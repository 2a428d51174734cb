package nnc_test

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/nnc-compiler/nnc"
	"github.com/nnc-compiler/nnc/ir"
)

const scaler = `{"nnc": 1, "dims": {"batch": 2},
  "inputs": [{"name": "x", "shape": ["batch", 2]}],
  "params": [{"name": "w", "shape": [2], "init": "normal"}],
  "nodes": [{"name": "y", "op": "mul", "inputs": ["x", "w"]}], "outputs": ["y"]}`

func scalerOptions(options nnc.Options) nnc.Options {
	options.Weights = nnc.Tensors{"w": nnc.NewTensor([]float32{2, 3}, 2)}
	return options
}

// scalerCase returns an input of so many rows of value, and the right output.
func scalerCase(rows int, value float32) (inputs, outputs nnc.Tensors) {
	return nnc.Tensors{"x": nnc.NewTensor(slices.Repeat([]float32{value, value}, rows), rows, 2)},
		nnc.Tensors{"y": nnc.NewTensor(slices.Repeat([]float32{2 * value, 3 * value}, rows), rows, 2)}
}

func TestCallerOwnsInputsAndResults(t *testing.T) {
	onEachDevice(t, func(t *testing.T, options nnc.Options) {
		program := compile(t, scaler, scalerOptions(options))
		inputs, want := scalerCase(2, 1)
		first := must(program.Run(t.Context(), inputs))(t)
		other, _ := scalerCase(2, 5)
		must(program.Run(t.Context(), other))(t)["y"].Shape[0] = 99
		fresh, _ := scalerCase(2, 1)
		if diff := cmp.Diff(floats(t, want["y"]), floats(t, first["y"])) + cmp.Diff(fresh["x"].Data, inputs["x"].Data); diff != "" {
			t.Error(diff)
		}
		if got := must(program.Run(t.Context(), inputs))(t)["y"]; !got.Equal(want["y"].Type) {
			t.Errorf("changing a result's shape made the next result %v", got.Type)
		}
	})
}

func TestManyGoroutinesBesideLoadingAndClosing(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1))
	onEachDevice(t, func(t *testing.T, options nnc.Options) {
		options = scalerOptions(options)
		options.MaxPlans = 2
		model, program := parse(t, scaler), compile(t, scaler, options)
		run := func(program *nnc.Program, rows int, value float32) {
			inputs, want := scalerCase(rows, value)
			if got, err := program.Run(t.Context(), inputs); err != nil {
				t.Error(err)
			} else if !slices.Equal(got["y"].Data, want["y"].Data) {
				t.Errorf("the caller with %v got another's answer", value)
			}
		}
		var callers sync.WaitGroup
		for id := range 64 {
			callers.Go(func() {
				for range 3 {
					run(program, 1+id/22, float32(id))
				}
			})
		}
		for range 5 {
			second := must(model.Compile(options))(t)
			run(second, 2, -1)
			check(t, second.Close())
		}
		callers.Wait()
	})
}

func TestUseAfterClose(t *testing.T) {
	onEachDevice(t, func(t *testing.T, options nnc.Options) {
		program, trainer := compile(t, scaler, options), newTrainer(t, classifier, options)
		check(t, errors.Join(program.Close(), trainer.Close(), program.Close()))
		inputs, _ := scalerCase(2, 1)
		_, run := program.Run(t.Context(), inputs)
		_, step := trainer.Step(t.Context(), twoClouds(4))
		_, fit := trainer.Fit(t.Context(), twoClouds(4), nnc.FitOptions{})
		_, evaluate := trainer.Evaluate(t.Context(), twoClouds(4))
		_, weights := trainer.Weights()
		for i, err := range []error{run, program.Warm(t.Context(), nil), step, fit, evaluate, weights, trainer.Save(t.TempDir() + "/c")} {
			if !errors.Is(err, nnc.ErrClosed) {
				t.Errorf("call %d gave %v, want ErrClosed", i, err)
			}
		}
	})
}

func TestClosingUnderManyGoroutines(t *testing.T) {
	onEachDevice(t, func(t *testing.T, options nnc.Options) {
		program := compile(t, scaler, scalerOptions(options))
		var running, callers sync.WaitGroup
		for id := range 64 {
			running.Add(1)
			callers.Go(func() {
				inputs, want := scalerCase(2, float32(id))
				got, err := program.Run(t.Context(), inputs)
				for running.Done(); err == nil; got, err = program.Run(t.Context(), inputs) {
					if !slices.Equal(got["y"].Data, want["y"].Data) {
						t.Errorf("caller %d got another's answer", id)
					}
				}
				if !errors.Is(err, nnc.ErrClosed) {
					t.Errorf("caller %d got %v, want ErrClosed", id, err)
				}
			})
		}
		running.Wait()
		check(t, program.Close())
		callers.Wait()
	})
}

func TestPlanCacheKeepsTheMostRecentShapes(t *testing.T) {
	var builds atomic.Int64
	model := nnc.Define(ir.Signature{
		Dims: map[string]int{"batch": 1}, Outputs: []string{"y"},
		Inputs: []ir.Port{{Name: "x", Shape: []ir.Dim{{Name: "batch"}, {Size: 2}}}},
	}, func(b *ir.Builder, in nnc.Nodes, _ ir.Mode) nnc.Nodes {
		builds.Add(1)
		return nnc.Nodes{"y": b.Named("y").Mul(in["x"], b.Param("w", ir.Init{}, ir.F32, 2))}
	})
	program := must(model.Compile(scalerOptions(nnc.Options{Device: nnc.CPU, MaxPlans: 2, ExactShapes: true})))(t)
	defer func() { check(t, program.Close()) }()
	check(t, program.Warm(t.Context(), map[string]int{"batch": 3}))
	var built []bool
	for _, rows := range []int{3, 4, 3, 5, 3, 4, 0} {
		before := builds.Load()
		inputs, want := scalerCase(rows, 7)
		if diff := cmp.Diff(floats(t, want["y"]), floats(t, must(program.Run(t.Context(), inputs))(t)["y"])); diff != "" {
			t.Error(diff)
		}
		built = append(built, builds.Load() > before)
	}
	if diff := cmp.Diff([]bool{false, true, false, true, false, true, true}, built); diff != "" {
		t.Errorf("which runs compiled (-want +got):\n%s", diff)
	}
}

func TestRunIntoAllocatesNothing(t *testing.T) {
	onEachDevice(t, func(t *testing.T, options nnc.Options) {
		if mayAllocate(options) {
			t.Skip("the reference allocates each value, and so do calls of the driver under the race detector")
		}
		program, inputs, outputs, ctx := compile(t, classifier, options), twoClouds(8), nnc.Tensors{}, t.Context()
		if allocations := testing.AllocsPerRun(20, func() { check(t, program.RunInto(ctx, inputs, outputs)) }); allocations > 0 {
			t.Errorf("a call makes %v allocations", allocations)
		}
	})
}

func TestOnlyRunsAdvanceTheRandomStep(t *testing.T) {
	const model = `{"nnc": 1, "dims": {"n": 256}, "inputs": [{"name": "x", "shape": ["n"]}],
	  "nodes": [{"name": "y", "op": "dropout", "inputs": ["x"], "p": 0.5, "always": true}], "outputs": ["y"]}`
	inputs := nnc.Tensors{"x": nnc.NewTensor(slices.Repeat([]float32{1}, 256), 256)}
	plain := compile(t, model, nnc.Options{Device: nnc.Reference, Seed: 9})
	var want []string
	for range 4 {
		want = append(want, fmt.Sprint(floats(t, must(plain.Run(t.Context(), inputs))(t)["y"])))
	}
	if len(slices.Compact(slices.Sorted(slices.Values(want)))) != 4 {
		t.Fatal("four runs did not draw four masks")
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	onEachDevice(t, func(t *testing.T, options nnc.Options) {
		options.Seed, options.MaxPlans = 9, 1
		program := compile(t, model, options)
		for i := range want {
			check(t, program.Warm(t.Context(), map[string]int{"n": 8})) // evicts the plan in use
			if _, err := program.Run(cancelled, inputs); !errors.Is(err, context.Canceled) {
				t.Errorf("a cancelled run gave %v", err)
			}
			if got := fmt.Sprint(floats(t, must(program.Run(t.Context(), inputs))(t)["y"])); got != want[i] {
				t.Errorf("run %d drew another mask than the reference", i)
			}
		}
	})
}

func TestBadIndexNamesTheNodeAndTheNextRunWorks(t *testing.T) {
	const model = `{"nnc": 1, "inputs": [{"name": "table", "shape": [3]}, {"name": "i", "shape": [1], "dtype": "i64"}],
	  "nodes": [{"name": "pick", "op": "gather", "inputs": ["table", "i"], "axis": 0}], "outputs": ["pick"]}`
	onEachDevice(t, func(t *testing.T, options nnc.Options) {
		program := compile(t, model, options)
		run := func(i int64) (nnc.Tensors, error) {
			return program.Run(t.Context(), nnc.Tensors{"table": nnc.NewTensor([]float32{5, 6, 7}, 3), "i": nnc.NewTensor([]int64{i}, 1)})
		}
		for _, i := range []int64{3, 1 << 32} {
			_, err := run(i)
			wantError(t, err, `node "pick"`, "out of range")
			if got := floats(t, must(run(2))(t)["pick"]); got[0] != 7 {
				t.Errorf("the next run gave %v, want 7", got)
			}
		}
	})
}

func TestWrongInputs(t *testing.T) {
	const model = `{"nnc": 1, "dims": {"n": 2},
	  "inputs": [{"name": "left", "shape": ["n"], "dtype": "i32"}, {"name": "right", "shape": ["n"], "dtype": "i32"}],
	  "nodes": [{"name": "y", "op": "add", "inputs": ["left", "right"]}], "outputs": ["y"]}`
	program, pair := compile(t, model, nnc.Options{Device: nnc.CPU}), nnc.NewTensor([]float64{1, 2}, 2)
	if got := floats(t, must(program.Run(t.Context(), nnc.Tensors{"left": pair, "right": pair, "spare": nil}))(t)["y"]); !slices.Equal(got, []float64{2, 4}) {
		t.Errorf("whole floats gave %v", got)
	}
	for _, c := range []struct {
		inputs nnc.Tensors
		want   []string
	}{
		{nil, []string{`"left" (i32[n]) is missing`, `"right" (i32[n]) is missing`}},
		{nnc.Tensors{"left": pair, "rihgt": pair}, []string{`nearest name given is "rihgt"`}},
		{nnc.Tensors{"left": nil, "right": nnc.NewTensor([]int32{1, 2}, 1, 2)}, []string{"nil", "has shape [1,2]"}},
		{nnc.Tensors{"left": pair, "right": nnc.NewTensor([]int32{1}, 1)}, []string{`"n" is 1`, `"left" makes it 2`}},
		{nnc.Tensors{"left": pair, "right": nnc.NewTensor([]int32{1}, 2)}, []string{"needs 8 bytes"}},
		{nnc.Tensors{"left": pair, "right": nnc.NewTensor([]int32{1}, -1)}, []string{"negative"}},
		{nnc.Tensors{"left": pair, "right": {Type: ir.Type{DType: 200, Shape: ir.Shape{2}}}}, []string{"not an element type"}},
		{nnc.Tensors{"left": pair, "right": nnc.NewTensor([]float32{1, 2.5}, 2)}, []string{`"right"`, "2.5"}},
	} {
		_, err := program.Run(t.Context(), c.inputs)
		wantError(t, err, c.want...)
	}
}

func TestWrongOptions(t *testing.T) {
	for _, c := range []struct {
		options nnc.Options
		want    []string
	}{
		{nnc.Options{Device: "tpu"}, []string{`no device "tpu"`}},
		{nnc.Options{Precision: "f8"}, []string{`no precision "f8"`}},
		{nnc.Options{Dims: map[string]int{"bach": 2}}, []string{`"bach"`, `"batch"`}},
		{nnc.Options{MaxPlans: -1}, []string{"negative"}},
		{nnc.Options{Weights: nnc.Tensors{"fc1.bias": nnc.NewTensor([]float32{1}, 1)}},
			[]string{`"fc1.weight" (f32[16,3]) is missing`, `"fc1.bias" has shape [1]`, `"norm.running_var"`}},
	} {
		_, err := parse(t, classifier).Compile(c.options)
		wantError(t, err, c.want...)
	}
}

func TestWeightsReplaceThoseInTheModel(t *testing.T) {
	model := nnc.Define(ir.Signature{Outputs: []string{"y"}}, func(b *ir.Builder, _ nnc.Nodes, _ ir.Mode) nnc.Nodes {
		own := ir.Init{Kind: ir.InitData, Data: nnc.NewTensor([]float32{1})}
		return nnc.Nodes{"y": b.Add(b.Param("a", own, ir.F32), b.Param("b", own, ir.F32))}
	})
	weights := nnc.Tensors{"b": nnc.NewTensor([]float64{10})}
	program := must(model.Compile(nnc.Options{Weights: weights}))(t)
	defer func() { check(t, program.Close()) }()
	if got := floats(t, must(program.Run(t.Context(), nil))(t)["y"]); got[0] != 11 || len(weights) != 1 {
		t.Errorf("got %v, and %d weights are left in the caller's map", got, len(weights))
	}
	_, err := model.Compile(nnc.Options{Weights: nnc.Tensors{"c": weights["b"]}})
	wantError(t, err, "none of the weights", `"a"`)
}

func TestMistakesInGoAreErrors(t *testing.T) {
	signature := ir.Signature{Inputs: []ir.Port{{Name: "x", Shape: []ir.Dim{{Size: 2}}}}, Outputs: []string{"y"}}
	for want, model := range map[string]*nnc.Model{
		"the model is empty": {},
		"is nil":             nnc.Define(signature, nil),
		`no node for "y"`:    nnc.Define(signature, func(*ir.Builder, nnc.Nodes, ir.Mode) nnc.Nodes { return nil }),
		"panic while":        nnc.Define(signature, func(*ir.Builder, nnc.Nodes, ir.Mode) nnc.Nodes { panic("oops") }),
		`node "flat"`: nnc.Define(signature, func(b *ir.Builder, in nnc.Nodes, _ ir.Mode) nnc.Nodes {
			return nnc.Nodes{"y": b.Named("flat").Reshape(in["x"], 3)}
		}),
	} {
		_, err := model.Compile(nnc.Options{})
		wantError(t, err, want)
	}
	_, err := new(nnc.Program).Run(t.Context(), nil)
	wantError(t, err, "must come from a Model")
	_, err = parse(t, scaler).NewTrainer(nnc.Options{})
	wantError(t, err, `no "train" section`)
}

func TestLoadFS(t *testing.T) {
	model := must(nnc.LoadFS(fstest.MapFS{"m/model.json": {Data: []byte(scaler)}}, "m/model.json"))(t)
	model.Signature().Inputs[0].Shape[1].Size = 9
	want := []ir.Port{{Name: "x", DType: ir.F32, Shape: []ir.Dim{{Name: "batch"}, {Size: 2}}}}
	if diff := cmp.Diff(want, model.Signature().Inputs); diff != "" {
		t.Error(diff)
	}
}
