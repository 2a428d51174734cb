package nnc_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nnc-compiler/nnc"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
)

// encoder has all that padding could spoil: a look-up, a softmax, a mask that is drawn, and a mean.
const encoder = `{"nnc": 1, "dims": {"batch": 2, "time": 5},
  "inputs": [{"name": "ids", "shape": ["batch", "time"], "dtype": "i64"}, {"name": "label", "shape": ["batch"], "dtype": "i64"}],
  "nodes": [
    {"name": "table", "op": "embedding", "inputs": ["ids"], "num_embeddings": 11, "embedding_dim": 8},
    {"name": "mix", "op": "self_attention", "inputs": ["table"], "num_heads": 2},
    {"name": "drop", "op": "dropout", "inputs": ["mix"], "p": 0.25, "always": true},
    {"name": "pool", "op": "mean", "inputs": ["drop"], "axes": [1]},
    {"name": "loss", "op": "cross_entropy", "inputs": ["pool", "label"]}],
  "outputs": ["drop", "pool"],
  "train": {"loss": "loss", "optimizer": {"kind": "sgd", "lr": 0.1}}}`

func sentences(batch, length int) nnc.Tensors {
	random, ids := rand.New(rand.NewPCG(uint64(batch), uint64(length))), make([]int64, batch*length)
	for i := range ids {
		ids[i] = random.Int64N(11)
	}
	return nnc.Tensors{"ids": nnc.NewTensor(ids, batch, length), "label": nnc.NewTensor(make([]int64, batch), batch)}
}

func wantClose(t *testing.T, got, want nnc.Tensors) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d outputs, want %d", len(got), len(want))
	}
	for name, w := range want {
		if diff := cmp.Diff(w.Shape, got[name].Shape) + cmp.Diff(floats(t, w), floats(t, got[name]), cmpopts.EquateApprox(1e-4, 1e-5)); diff != "" {
			t.Fatalf("%s (-want +got):\n%s", name, diff)
		}
	}
}

// fused runs a test on each device, with fusion.
func fused(t *testing.T, test func(t *testing.T, options nnc.Options)) {
	onEachDevice(t, func(t *testing.T, options nnc.Options) {
		if options.NoFuse {
			t.Skip("fusion has no part in this")
		}
		test(t, options)
	})
}

var exactly = nnc.Options{Device: nnc.Reference, ExactShapes: true}

func TestChangingShapesGiveWhatExactPlansGive(t *testing.T) {
	fused(t, func(t *testing.T, options nnc.Options) {
		var log []string
		options.Log = func(line string) { log = append(log, line) }
		program, exact := compile(t, encoder, options), compile(t, encoder, exactly)
		for _, shape := range [][2]int{{2, 5}, {2, 9}, {3, 4}, {8, 32}, {5, 1}, {2, 5}, {1, 7}, {0, 3}, {4, 2}} {
			inputs := sentences(shape[0], shape[1])
			wantClose(t, must(program.Run(t.Context(), inputs))(t), must(exact.Run(t.Context(), inputs))(t))
		}
		if text := strings.Join(log, "\n"); !strings.Contains(text, `["time"] change`) || !strings.Contains(text, `["batch"] change`) || strings.Contains(text, "each size") {
			t.Errorf("the log is:\n%s", text)
		}
		inputs, outputs := sentences(3, 17), nnc.Tensors{}
		if allocations := testing.AllocsPerRun(5, func() { check(t, program.RunInto(t.Context(), inputs, outputs)) }); allocations > 0 && !mayAllocate(options) {
			t.Errorf("a padded call makes %v allocations", allocations)
		}
	})
}

// At these capacities the CPU runs attention in bands of rows, and a length ends before, within or after each.
func TestLongPaddedCallsGiveWhatExactPlansGive(t *testing.T) {
	fused(t, func(t *testing.T, options nnc.Options) {
		options.Ranges = map[string]nnc.Range{"batch": {Low: 3, High: 4}, "time": {Low: 65, High: 131}}
		program, exact := compile(t, encoder, options), compile(t, encoder, exactly)
		for _, shape := range [][2]int{{4, 131}, {3, 65}, {4, 88}, {3, 89}} {
			inputs := sentences(shape[0], shape[1])
			wantClose(t, must(program.Run(t.Context(), inputs))(t), must(exact.Run(t.Context(), inputs))(t))
		}
	})
}

func TestTrainingAtChangingLengths(t *testing.T) {
	fused(t, func(t *testing.T, options nnc.Options) {
		options.Ranges = map[string]nnc.Range{"batch": {Low: 2, High: 4}, "time": {Low: 2, High: 12}}
		trainer, exact := newTrainer(t, encoder, options), newTrainer(t, encoder, exactly)
		for _, shape := range [][2]int{{2, 5}, {4, 12}, {3, 2}} {
			must(trainer.Step(t.Context(), sentences(shape[0], shape[1])))(t)
			must(exact.Step(t.Context(), sentences(shape[0], shape[1])))(t)
		}
		wantClose(t, must(trainer.Weights())(t), must(exact.Weights())(t))
	})
}

// vectorModel returns a model from x[n] to y.
func vectorModel(layer func(b *ir.Builder, x *ir.Node) *ir.Node) *nnc.Model {
	signature := ir.Signature{Dims: map[string]int{"n": 2}, Inputs: []ir.Port{{Name: "x", Shape: []ir.Dim{{Name: "n"}}}}, Outputs: []string{"y"}}
	return nnc.Define(signature, func(b *ir.Builder, in nnc.Nodes, _ ir.Mode) nnc.Nodes {
		return nnc.Nodes{"y": layer(b.Named("layer"), in["x"])}
	})
}

func open(t *testing.T, model *nnc.Model, options nnc.Options) *nnc.Program {
	program := must(model.Compile(options))(t)
	t.Cleanup(func() { check(t, program.Close()) })
	return program
}

func ones(n int) nnc.Tensors {
	return nnc.Tensors{"x": nnc.NewTensor(slices.Repeat([]float32{1}, n), n)}
}

func TestGoCodeMaySingleOutASize(t *testing.T) {
	var log []string
	options := nnc.Options{Device: nnc.CPU, Log: func(line string) { log = append(log, line) }}
	special := open(t, vectorModel(func(b *ir.Builder, x *ir.Node) *ir.Node {
		if x.Shape[0] == 11 {
			x = b.Apply(ir.OpNeg, x)
		}
		return nn.Sum(b, x, false)
	}), options)
	unrolled := open(t, vectorModel(func(b *ir.Builder, x *ir.Node) *ir.Node {
		for range x.Shape[0] {
			x = b.Add(x, b.Scalar(ir.F32, 1))
		}
		return nn.Max(b, x, false)
	}), options)
	for n := 9; n < 14; n++ {
		got := [2]float64{floats(t, must(special.Run(t.Context(), ones(n)))(t)["y"])[0], floats(t, must(unrolled.Run(t.Context(), ones(n)))(t)["y"])[0]}
		if want := [2]float64{map[bool]float64{true: -11, false: float64(n)}[n == 11], float64(n + 1)}; got != want {
			t.Errorf("at size %d got %v, want %v", n, got, want)
		}
	}
	if pins := slices.DeleteFunc(log, func(line string) bool { return !strings.Contains(line, "each size") }); len(pins) != 1 || !strings.Contains(pins[0], `node "layer"`) {
		t.Errorf("the log names the node that pins the size as %q", pins)
	}
}

func TestAnIndexPastTheLengthIsOutOfRange(t *testing.T) {
	const model = `{"nnc": 1, "dims": {"n": 3}, "inputs": [{"name": "x", "shape": ["n"]}, {"name": "i", "shape": [1], "dtype": "i64"}],
	  "nodes": [{"name": "pick", "op": "gather", "inputs": ["x", "i"], "axis": 0}], "outputs": ["pick"]}`
	fused(t, func(t *testing.T, options nnc.Options) {
		options.Ranges = map[string]nnc.Range{"n": {Low: 2, High: 8}}
		program, inputs := compile(t, model, options), ones(5)
		inputs["i"] = nnc.NewTensor([]int64{4}, 1)
		must(program.Run(t.Context(), inputs))(t)
		inputs["i"] = nnc.NewTensor([]int64{5}, 1)
		_, err := program.Run(t.Context(), inputs)
		wantError(t, err, `node "pick"`, "index 5 is", "to 4")
	})
}

// gate holds up the building of a model at one size.
type gate struct {
	size           int
	builds         atomic.Int64
	reached, opens chan struct{}
}

func (g *gate) model() *nnc.Model {
	g.reached, g.opens = make(chan struct{}, 100), make(chan struct{})
	return vectorModel(func(b *ir.Builder, x *ir.Node) *ir.Node {
		if x.Shape[0] == g.size {
			g.builds.Add(1)
			g.reached <- struct{}{}
			<-g.opens
		}
		return nn.Sum(b, x, false)
	})
}

func TestCompilingHoldsUpOnlyItsCallersAndHappensOnce(t *testing.T) {
	fused(t, func(t *testing.T, options nnc.Options) {
		options.ExactShapes = true
		g := &gate{size: 7}
		program := open(t, g.model(), options)
		impatient, cancel := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		callers.Go(func() {
			if _, err := program.Run(impatient, ones(7)); !errors.Is(err, context.Canceled) {
				t.Errorf("the caller that gave up got %v", err)
			}
		})
		<-g.reached
		cancel()
		callers.Wait()
		for range 8 {
			callers.Go(func() {
				if got, err := program.Run(t.Context(), ones(7)); err != nil || got["y"].Float(0) != 7 {
					t.Errorf("got %v, %v", got, err)
				}
			})
		}
		must(program.Run(t.Context(), ones(3)))(t)
		close(g.opens)
		callers.Wait()
		if n := g.builds.Load(); n != 1 {
			t.Errorf("the plan was built %d times", n)
		}
	})
}

// endless takes many seconds at size 2^16: it is a long recurrence over a wide vector.
func endless(b *ir.Builder, x *ir.Node) *ir.Node {
	last, _ := b.Scan(ir.Loop{Length: x.Shape[0], Carries: []*ir.Node{x}}, func(b *ir.Builder, _ *ir.Node, carries, _ []*ir.Node) (next, outputs []*ir.Node) {
		return []*ir.Node{b.Apply(ir.OpSin, carries[0])}, nil
	})
	return last[0]
}

func TestACallOnTheCPURunsBesideAnotherAndCanBeStopped(t *testing.T) {
	program := open(t, vectorModel(endless), nnc.Options{Device: nnc.CPU, ExactShapes: true})
	check(t, program.Warm(t.Context(), map[string]int{"n": 1 << 16}))
	ctx, stop := context.WithCancel(t.Context())
	long, kept := make(chan error), nnc.Tensors{"y": ones(1 << 16)["x"]}
	go func() { long <- program.RunInto(ctx, ones(1<<16), kept) }()
	time.Sleep(20 * time.Millisecond)
	must(program.Run(t.Context(), ones(1)))(t)
	if stop(); !errors.Is(<-long, context.Canceled) || kept["y"].Float(0) != 1 {
		t.Error("the long call was not cancelled, or changed its outputs")
	}
}

func TestManyGoroutinesWithDeadlinesAndClose(t *testing.T) {
	fused(t, func(t *testing.T, options nnc.Options) {
		options.MaxPlans, options.MaxCalls = 2, 5
		program := compile(t, scaler, scalerOptions(options))
		var answered, callers sync.WaitGroup
		for id := range 64 {
			answered.Add(1)
			callers.Go(func() {
				first := sync.OnceFunc(answered.Done)
				defer first()
				for turn := 0; ; turn++ {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+id)*time.Microsecond<<min(turn, 16))
					inputs, want := scalerCase(1+(id+turn)%12, float32(id))
					got, err := program.Run(ctx, inputs)
					switch cancel(); {
					case errors.Is(err, nnc.ErrClosed):
						return
					case errors.Is(err, context.DeadlineExceeded):
					case err != nil || !slices.Equal(got["y"].Data, want["y"].Data):
						t.Errorf("caller %d got a wrong answer, or %v", id, err)
						return
					default:
						first()
					}
				}
			})
		}
		answered.Wait()
		check(t, program.Close())
		callers.Wait()
	})
}

func TestCallsSideBySideDrawEachStepOnce(t *testing.T) {
	draw := vectorModel(func(b *ir.Builder, x *ir.Node) *ir.Node { return b.Mul(x, b.Uniform(x.Shape...)) })
	count := vectorModel(func(b *ir.Builder, x *ir.Node) *ir.Node {
		total := b.State("total", ir.Statistic, ir.Init{}, ir.F32, 2)
		b.Update(total, b.Add(total, x))
		return total
	})
	fused(t, func(t *testing.T, options nnc.Options) {
		for _, model := range []*nnc.Model{draw, count} {
			together, inTurn := open(t, model, options), open(t, model, exactly)
			got, want := make([]float64, 40), make([]float64, 40)
			var callers sync.WaitGroup
			for i := range got {
				want[i] = must(inTurn.Run(t.Context(), ones(2)))(t)["y"].Float(0)
				callers.Go(func() {
					if outputs, err := together.Run(t.Context(), ones(2)); err == nil {
						got[i] = outputs["y"].Float(0)
					}
				})
			}
			callers.Wait()
			if diff := cmp.Diff(want, got, cmpopts.SortSlices(func(a, b float64) bool { return a < b })); diff != "" {
				t.Error(diff)
			}
		}
	})
}

func TestWrongRanges(t *testing.T) {
	for want, ranges := range map[string]map[string]nnc.Range{"must run upwards": {"time": {Low: 5, High: 2}}, `no dimension "tim"`: {"tim": {Low: 1, High: 2}}} {
		_, err := parse(t, encoder).Compile(nnc.Options{Ranges: ranges})
		wantError(t, err, want)
	}
}
