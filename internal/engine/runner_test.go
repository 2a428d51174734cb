package engine

import (
	"errors"
	"sync"
	"testing"

	"github.com/nnc-compiler/nnc/internal/engine/bind"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/testing/testenv"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cpu"
)

// rowSums is a model of x[batch, time]. Below its least length it has another graph at each size.
type rowSums struct{ least int }

func (rowSums) Signature() ir.Signature {
	return ir.Signature{
		Dims: map[string]int{"batch": 2, "time": 2}, Outputs: []string{"y"},
		Inputs: []ir.Port{{Name: "x", DType: ir.F32, Shape: []ir.Dim{{Name: "batch"}, {Name: "time"}}}},
	}
}

func (m rowSums) Build(binding ir.Binding) (*ir.Graph, error) {
	b, dims := ir.NewBuilder(), bind.Merge(m.Signature().Dims, binding.Dims)
	x := b.Input("x", ir.F32, dims["batch"], dims["time"])
	for range m.least - dims["time"] {
		x = b.Apply(ir.OpAbs, x)
	}
	b.Output("y", nn.Sum(b, x, false, 1))
	return b.Finish()
}

// watched is a CPU that notes what it compiles and launches, and may pass for a GPU.
type watched struct {
	runtime.Device
	*observer
}

type observer struct {
	target       kernel.Target
	refusesCrowd bool

	mu       sync.Mutex
	compiled []*kernel.Plan
	programs map[runtime.Program]*kernel.Plan
	launched *kernel.Plan
	log      []string
}

func (o *observer) note(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
}

func (w watched) Target() kernel.Target { return w.target }

func (w watched) Fork() (runtime.Device, error) {
	fork, err := w.Device.(forker).Fork()
	return watched{fork, w.observer}, err
}

func (w watched) Precompile(plan *kernel.Plan) (func(runtime.Device) (runtime.Program, error), error) {
	if w.note(func() { w.compiled = append(w.compiled, plan) }); plan.Crowded && w.refusesCrowd {
		return nil, errors.New("there is no NVRTC")
	}
	return func(on runtime.Device) (runtime.Program, error) {
		program, err := on.Load(plan)
		w.note(func() { w.programs[program] = plan })
		return program, err
	}, nil
}

func (w watched) Record(calls ...runtime.Call) (runtime.Recording, error) {
	recording, err := w.Device.Record(calls...)
	return watchedRecording{recording, w.observer, calls[0].Program}, err
}

type watchedRecording struct {
	runtime.Recording
	*observer
	program runtime.Program
}

func (r watchedRecording) Launch() error {
	r.note(func() { r.launched = r.programs[r.program] })
	return r.Recording.Launch()
}

// watchedRunner is a runner on such a device.
type watchedRunner struct {
	*Runner
	*observer
	t *testing.T
}

func watch(t *testing.T, model ir.Model, o *observer, config Config, limit int) watchedRunner {
	o.programs = map[runtime.Program]*kernel.Plan{}
	config.Logf = func(format string, _ ...any) { o.note(func() { o.log = append(o.log, format) }) }
	sample, err := Sample(model, ir.Infer, nil)
	testenv.Check(t, err)
	r, err := New(watched{cpu.Open(1), o}, config).NewRunner(model, ir.Infer, nil, sample, limit)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, r.Close()) })
	return watchedRunner{r, o, t}
}

// sum runs a call, checks it and waits for what it has set off.
func (r watchedRunner) sum(batch, length int) {
	r.t.Helper()
	x, outputs := ir.NewTensor(ir.F32, batch, length), bind.Tensors{}
	for i := range batch * length {
		x.SetFloat(i, 1)
	}
	testenv.Check(r.t, r.Run(r.t.Context(), bind.Tensors{"x": x}, outputs))
	if got := outputs["y"].Float(batch - 1); got != float64(length) {
		r.t.Errorf("%d ones add up to %v", length, got)
	}
	r.lanes.work.Wait()
}
