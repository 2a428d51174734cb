package devicetest

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/engine/initial"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/ref"
)

// tensors holds inputs, outputs and states by name.
type tensors map[string]*ir.Tensor

const defaultSeed = 7

// first returns the given value of a state, or its own first value.
func (given tensors) first(s ir.State) *ir.Tensor {
	if t := given[s.Node.Name]; t != nil {
		return t
	}
	if s.Node.Name == ir.SeedState {
		return tensor(ir.I64, nil, defaultSeed)
	}
	return initial.Value(s, defaultSeed)
}

// session is a graph that is loaded on a device, with memory for all its tensors.
type session struct {
	device
	graph     *ir.Graph
	call      runtime.Call
	recording runtime.Recording
	inputs    tensors
}

// fence surrounds each tensor, to show stray writes and to give no more alignment than is promised.
var fence = bytes.Repeat([]byte{0xa5}, kernel.Alignment)

func (d device) compile(g *ir.Graph, precision kernel.Precision) *kernel.Plan {
	d.Helper()
	if d.config.name == reference.name {
		return &kernel.Plan{Graph: g}
	}
	target := d.Target()
	if d.config.target.IsGPU() {
		target = d.config.target
	}
	target.CacheBytes = cmp.Or(d.config.cacheBytes, target.CacheBytes)
	plan, err := passes.Compile(g, passes.Options{Target: target, Precision: precision, NoFuse: d.config.noFuse})
	check(d.T, err)
	plan.Crowded = d.config.crowded
	d.Cleanup(func() {
		if d.Failed() && testing.Verbose() {
			d.Logf("\n%v\n%v", g, plan)
		}
	})
	if *thoroughFlag && d.config.isHost() {
		module, err := codegen.Generate(plan)
		check(d.T, err)
		compileWithNVRTC(d.T, module, target.Arch)
	}
	return plan
}

func (d device) start(g *ir.Graph, given tensors) *session {
	d.Helper()
	return d.startAt(kernel.Strict, g, given)
}

func (d device) startAt(precision kernel.Precision, g *ir.Graph, given tensors) *session {
	d.Helper()
	s := &session{device: d, graph: g, inputs: tensors{}}
	var err error
	s.call.Program, err = d.Load(d.compile(g, precision))
	check(d.T, err)
	place := func(t *ir.Tensor) runtime.Span {
		m, err := d.Alloc(len(t.Data) + 2*len(fence))
		check(d.T, err)
		check(d.T, d.Upload(runtime.Span{Memory: m}, slices.Concat(fence, t.Data, fence)))
		return runtime.Span{Memory: m, Offset: len(fence)}
	}
	for _, in := range g.Inputs {
		t := given[in.Name]
		if t == nil || !t.Equal(in.Type) {
			d.Fatalf("the test has no input %s of type %v", in.Name, in.Type)
		}
		s.inputs[in.Name] = t
		s.call.Inputs = append(s.call.Inputs, place(t))
	}
	for _, out := range g.Outputs {
		s.call.Outputs = append(s.call.Outputs, place(&ir.Tensor{Data: bytes.Repeat([]byte{0xff}, out.Node.Bytes())}))
	}
	for _, state := range g.States {
		s.call.States = append(s.call.States, place(given.first(state)))
	}
	s.recording, err = d.Record(s.call)
	check(d.T, err)
	return s
}

// set replaces an input or a state.
func (s *session) set(name string, t *ir.Tensor) {
	if i := slices.IndexFunc(s.graph.Inputs, func(n *ir.Node) bool { return n.Name == name }); i >= 0 {
		s.inputs[name] = t
		check(s.T, s.Upload(s.call.Inputs[i], t.Data))
		return
	}
	i := slices.IndexFunc(s.graph.States, func(state ir.State) bool { return state.Node.Name == name })
	check(s.T, s.Upload(s.call.States[i], t.Data))
}

func (s *session) read(span runtime.Span, name string, t ir.Type) *ir.Tensor {
	s.Helper()
	data := make([]byte, span.Memory.Len())
	check(s.T, s.Download(data, runtime.Span{Memory: span.Memory}))
	check(s.T, runtime.Sync(s.Device))
	if !bytes.HasPrefix(data, fence) || !bytes.HasSuffix(data, fence) {
		s.Errorf("the memory beside %s was written", name)
	}
	return &ir.Tensor{Type: t, Data: data[len(fence):][:t.Bytes()]}
}

func (s *session) try() error {
	check(s.T, s.recording.Launch())
	return runtime.Sync(s.Device)
}

// run does some steps, and returns the outputs of the last and the states after it.
func (s *session) run(steps int) tensors {
	s.Helper()
	for range steps {
		check(s.T, s.recording.Launch())
	}
	check(s.T, runtime.Sync(s.Device))
	results := tensors{}
	for i, in := range s.graph.Inputs {
		if !bytes.Equal(s.read(s.call.Inputs[i], in.Name, in.Type).Data, s.inputs[in.Name].Data) {
			s.Errorf("the input %s was written", in.Name)
		}
	}
	for i, out := range s.graph.Outputs {
		results[out.Name] = s.read(s.call.Outputs[i], out.Name, out.Node.Type)
	}
	for i, state := range s.graph.States {
		results[state.Node.Name] = s.read(s.call.States[i], state.Node.Name, state.Node.Type)
	}
	return results
}

// evaluate is like session.run on the reference.
func evaluate(t testing.TB, g *ir.Graph, given tensors, steps int) tensors {
	t.Helper()
	var inputs, outputs, states []*ir.Tensor
	for _, in := range g.Inputs {
		inputs = append(inputs, given[in.Name])
	}
	for _, s := range g.States {
		states = append(states, given.first(s))
	}
	for range steps {
		var err error
		outputs, states, err = ref.Eval(g, inputs, states)
		check(t, err)
	}
	results := tensors{}
	for i, out := range g.Outputs {
		results[out.Name] = outputs[i]
	}
	for i, s := range g.States {
		results[s.Node.Name] = states[i]
	}
	return results
}

// tolerance gives how far an element of the named tensor may be from the wanted value.
type tolerance func(name string, want float64) float64

func exactly(string, float64) float64 { return 0 }

func within(bound float64) tolerance {
	return func(_ string, want float64) float64 { return bound * (1 + math.Abs(want)) }
}

// differs takes all NaNs for equal, and both zeros. Integers and infinities must match exactly.
func differs(got, want *ir.Tensor, i int, tolerance float64) bool {
	g, w := got.At(i), want.At(i)
	if g == w || math.IsNaN(g.F) && math.IsNaN(w.F) {
		return false
	}
	return !want.DType.IsFloat() || math.IsInf(w.F, 0) || !(math.Abs(g.F-w.F) <= tolerance)
}

// compare reports each tensor of want that got lacks or gets wrong.
func compare(t testing.TB, got, want tensors, tolerance tolerance) {
	t.Helper()
	for name, w := range want {
		g := got[name]
		if g == nil || !g.Equal(w.Type) {
			t.Errorf("there is no result %s of type %v", name, w.Type)
			continue
		}
		wrong, examples := 0, ""
		for i := range w.Shape.Len() {
			if differs(g, w, i, tolerance(name, w.Float(i))) {
				if wrong++; wrong <= 3 {
					examples += fmt.Sprintf("; [%d] is %s, want %s", i, g.DType.Format(g.At(i)), w.DType.Format(w.At(i)))
				}
			}
		}
		if wrong > 0 {
			t.Errorf("%s %v has %d wrong elements%s", name, w.Type, wrong, examples)
		}
	}
}

// tensor repeats the values to fill the shape.
func tensor(dtype ir.DType, shape ir.Shape, values ...float64) *ir.Tensor {
	return filled(dtype, shape, func(i int) float64 { return values[i%len(values)] })
}

func filled(dtype ir.DType, shape ir.Shape, value func(i int) float64) *ir.Tensor {
	t := ir.NewTensor(dtype, shape...)
	for i := range shape.Len() {
		t.SetFloat(i, value(i))
	}
	return t
}

func build(t testing.TB, define func(b *ir.Builder)) *ir.Graph {
	t.Helper()
	b := ir.NewBuilder()
	define(b.Named("test"))
	g, err := b.Finish()
	check(t, err)
	return g
}

func gradients(t testing.TB, g *ir.Graph) *ir.Graph {
	t.Helper()
	g, err := passes.Gradients(g)
	check(t, err)
	return g
}

func training(t testing.TB, g *ir.Graph, o ir.Training) *ir.Graph {
	t.Helper()
	g, err := passes.Training(g, o)
	check(t, err)
	return g
}
