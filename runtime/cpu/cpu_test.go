package cpu

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nnc-compiler/nnc/format/modeljson"
	"github.com/nnc-compiler/nnc/internal/engine/initial"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/testing/samples"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/passes"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
	"github.com/nnc-compiler/nnc/runtime/ref"
)

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

// loaded is a graph that is ready to run.
type loaded struct {
	*device
	plan      *kernel.Plan
	call      runtime.Call
	recording runtime.Recording
}

func load(t testing.TB, d *device, g *ir.Graph, o passes.Options, inputs []*ir.Tensor) *loaded {
	t.Cleanup(func() { must(0, d.Close()) })
	plan := must(passes.Compile(g, o))
	return place(d, plan, must(d.Load(plan)), inputs)
}

// place gives a loaded plan its memory.
func place(d *device, plan *kernel.Plan, program runtime.Program, inputs []*ir.Tensor) *loaded {
	l := &loaded{device: d, plan: plan}
	upload := func(tensors []*ir.Tensor) (spans []runtime.Span) {
		for _, tensor := range tensors {
			spans = append(spans, runtime.Span{Memory: must(d.Alloc(len(tensor.Data)))})
			must(0, d.Upload(spans[len(spans)-1], tensor.Data))
		}
		return spans
	}
	l.call = runtime.Call{Program: program, Inputs: upload(inputs), States: upload(firstStates(plan.Graph))}
	for _, out := range plan.Graph.Outputs {
		l.call.Outputs = append(l.call.Outputs, runtime.Span{Memory: must(d.Alloc(out.Node.Bytes()))})
	}
	l.recording = must(d.Record(l.call))
	return l
}

func firstStates(g *ir.Graph) (states []*ir.Tensor) {
	for _, s := range g.States {
		states = append(states, initial.Value(s, 7))
	}
	return states
}

func (l *loaded) step() error {
	must(0, l.recording.Launch())
	return runtime.Sync(l)
}

// results returns the outputs and then the states, with their names.
func (l *loaded) results() (tensors []*ir.Tensor, names []string) {
	read := func(name string, t ir.Type, span runtime.Span) {
		tensor := ir.NewTensor(t.DType, t.Shape...)
		must(0, l.Download(tensor.Data, span))
		tensors, names = append(tensors, tensor), append(names, name)
	}
	for i, out := range l.plan.Graph.Outputs {
		read(out.Name, out.Node.Type, l.call.Outputs[i])
	}
	for i, s := range l.plan.Graph.States {
		read(s.Node.Name, s.Node.Type, l.call.States[i])
	}
	return tensors, names
}

// checkGraph holds two steps to the reference, with every instruction set and kind of plan.
func checkGraph(t *testing.T, g *ir.Graph) {
	inputs, states := samples.Inputs(g, 1), firstStates(g)
	var outputs []*ir.Tensor
	for range 2 {
		var err error
		if outputs, states, err = ref.Eval(g, inputs, states); err != nil {
			t.Fatal(err)
		}
	}
	want := append(outputs, states...)
	check := func(name string, d *device, o passes.Options) []*ir.Tensor {
		l := load(t, d, g, o, inputs)
		for range 2 {
			if err := l.step(); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
		got, names := l.results()
		for i := range want {
			if diff := samples.Diff(want[i], got[i]); diff != "" {
				t.Errorf("%s: %s: %s", name, names[i], diff)
			}
		}
		return got
	}
	cpu := passes.Options{Target: Target}
	for _, set := range simd.Sets() {
		alone := check(set.Name, open(1, set), cpu)
		if set != simd.Best() {
			continue
		}
		for i, together := range check("five threads", open(5, set), cpu) {
			if !bytes.Equal(alone[i].Data, together.Data) {
				t.Errorf("result %d depends on the number of threads", i)
			}
		}
	}
	check("unfused", open(2, simd.Best()), passes.Options{Target: cpu.Target, NoFuse: true})
	check("plan for a GPU", open(2, simd.Best()), passes.Options{Target: kernel.Hopper})
}

func TestSamplesMatchTheReference(t *testing.T) {
	for _, sample := range samples.All() {
		for _, batch := range []int{1, 3, 41} {
			if batch == 1 && strings.HasPrefix(sample.Name, "ops") {
				continue
			}
			t.Run(fmt.Sprint(sample.Name, "/", batch), func(t *testing.T) {
				checkGraph(t, must(sample.Build(ir.Binding{Dims: map[string]int{"batch": batch}})))
			})
		}
	}
}

func readModel(path string) ir.Model { return must(modeljson.Parse(path, must(os.ReadFile(path)))) }

func TestCasesMatchTheReference(t *testing.T) {
	paths := must(filepath.Glob("../../testdata/cases/*/model.json"))
	if len(paths) == 0 {
		t.Fatal("no cases were found")
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			model := readModel(path)
			checkGraph(t, must(model.Build(ir.Binding{})))
			if model.Signature().Training != nil {
				checkGraph(t, must(passes.Gradients(must(model.Build(ir.Binding{Mode: ir.Train})))))
			}
		})
	}
}

func build(outputs func(b *ir.Builder) []*ir.Node) *ir.Graph {
	b := ir.NewBuilder()
	for i, n := range outputs(b) {
		b.Output(fmt.Sprint("out", i), n)
	}
	return must(b.Finish())
}

func TestStatesThatSwapReadOldValues(t *testing.T) {
	checkGraph(t, build(func(b *ir.Builder) []*ir.Node {
		normal := ir.Init{Kind: ir.InitNormal, Scale: 1}
		x, y := b.Param("a", normal, ir.F32, 3000), b.Param("b", normal, ir.F32, 3000)
		b.Update(x, b.Add(x, y))
		b.Update(y, x)
		return []*ir.Node{y}
	}))
}

func TestLongSumsStayAccurate(t *testing.T) {
	const n = 1 << 20
	g := build(func(b *ir.Builder) []*ir.Node {
		x := b.Input("x", ir.F32, n, 2)
		return []*ir.Node{b.Reduce(ir.OpAdd, x, 0), nn.MatMul(b, b.Permute(x, 1, 0), x)}
	})
	x := ir.NewTensor(ir.F32, n, 2)
	for i := range 2 * n {
		x.SetFloat(i, 0.1)
	}
	l := load(t, open(2, simd.Best()), g, passes.Options{}, []*ir.Tensor{x})
	must(0, l.step())
	got, _ := l.results()
	for i, want := range []float64{0.1 * n, 0.01 * n} {
		// One running f32 sum would be out by 1%.
		if sum := got[i].Float(1); math.Abs(sum/want-1) > 1e-5 {
			t.Errorf("sum %d is %g, want %g", i, sum, want)
		}
	}
}

// badLookup returns a lookup of many tasks, indices of which two are out of range, and the error for the first.
func badLookup() (g *ir.Graph, indices *ir.Tensor, want string) {
	const n = 20_000
	g = build(func(b *ir.Builder) []*ir.Node {
		return []*ir.Node{nn.Embedding(b.Named("table"), b.Input("index", ir.I64, n), 3, 8)}
	})
	indices = ir.NewTensor(ir.I64, n)
	indices.Set(n/2, ir.Scalar{I: 1 << 32})
	indices.Set(n-1, ir.Scalar{I: 3})
	return g, indices, `node "table": index 4294967296 is out of range; it must be from 0 to 2`
}

func TestFirstBadIndexIsReportedAndTheDeviceRecovers(t *testing.T) {
	g, bad, want := badLookup()
	l := load(t, open(4, simd.Best()), g, passes.Options{}, []*ir.Tensor{bad})
	if diff := cmp.Diff(want, fmt.Sprint(l.step())); diff != "" {
		t.Error(diff)
	}
	must(0, l.Upload(l.call.Inputs[0], make([]byte, len(bad.Data))))
	if err := l.step(); err != nil {
		t.Errorf("a valid step failed: %v", err)
	}
}

// A worker that has finished its share takes earlier tasks from the others.
func TestFirstBadIndexIsReportedWhenTasksRunBackwards(t *testing.T) {
	g, bad, want := badLookup()
	d := open(4, simd.Best())
	defer func() { must(0, d.Close()) }()
	p := must(d.load(must(passes.Compile(g, passes.Options{})))).(*program)
	must(0, p.Borrow(nil))
	indices := make([]byte, len(bad.Data))
	must(0, p.Run([][]byte{indices}, [][]byte{make([]byte, g.Outputs[0].Node.Bytes())}, [][]byte{firstStates(g)[0].Data}))
	if p.phase.tasks < 4 {
		t.Fatalf("the lookup has %d tasks, so one may hold both indices", p.phase.tasks)
	}

	copy(indices, bad.Data)
	for task := p.phase.tasks - 1; task >= 0; task-- {
		p.Do(0, task)
	}
	if diff := cmp.Diff(want, fmt.Sprint(p.takeFault())); diff != "" {
		t.Error(diff)
	}
}

func loadWorkload(t testing.TB, name string, mode ir.Mode, dims map[string]int, threads int) *loaded {
	model := readModel("../../bench/workloads/" + name + ".json")
	g := must(model.Build(ir.Binding{Mode: mode, Dims: dims}))
	if mode == ir.Train {
		g = must(passes.Training(g, *model.Signature().Training))
	}
	d := Open(threads).(*device)
	return load(t, d, g, passes.Options{Target: d.Target()}, samples.Inputs(g, 1))
}

func TestAStepAllocatesNothing(t *testing.T) {
	l := loadWorkload(t, "lstm_small", ir.Train, nil, 2)
	if allocations := testing.AllocsPerRun(5, func() { must(0, l.step()) }); allocations != 0 {
		t.Errorf("a step makes %g allocations", allocations)
	}
}

func TestProfileLeavesStateAlone(t *testing.T) {
	l := loadWorkload(t, "lstm_small", ir.Train, nil, 2)
	if times := must(l.Profile(l.call)); len(times) != len(l.plan.Launches) {
		t.Errorf("%d times for %d launches", len(times), len(l.plan.Launches))
	}
	got, names := l.results()
	if loss := got[0].Float(0); !(loss > 0) {
		t.Errorf("the loss is %g, so the step did not run", loss)
	}
	for i, want := range firstStates(l.plan.Graph) {
		if !bytes.Equal(want.Data, got[1+i].Data) {
			t.Errorf("%s changed", names[1+i])
		}
	}
}

func BenchmarkWorkloads(b *testing.B) {
	run := func(label, name string, mode ir.Mode, dims map[string]int) {
		b.Run(label, func(b *testing.B) {
			l := loadWorkload(b, name, mode, dims, 0)
			for b.Loop() {
				must(0, l.step())
			}
		})
	}
	for _, name := range []string{"mlp_dropout", "two_layer_f32", "two_layer_f64", "lstm_small", "lstm_stack", "conv_dropout", "encoder"} {
		run(name, name, ir.Train, nil)
	}
	run("infer_lstm", "lstm_stack", ir.Infer, map[string]int{"batch": 1})
	run("infer_dropout", "dropout", ir.Infer, nil)
}
