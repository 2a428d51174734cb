package nnc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/nnc-compiler/nnc/internal/engine"
	"github.com/nnc-compiler/nnc/internal/engine/bind"
	"github.com/nnc-compiler/nnc/internal/engine/devices"
	"github.com/nnc-compiler/nnc/internal/packing"
	"github.com/nnc-compiler/nnc/internal/target"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cuda"
)

// Device names where a model runs.
type Device string

// The devices.
const (
	Auto      Device = "auto" // CUDA or CPU, whichever is predicted to be faster
	CUDA      Device = "cuda" // the first visible GPU; it never falls back
	CPU       Device = "cpu"
	Reference Device = "ref" // a slow interpreter that sums in float64
)

// Precision says how far the operands of float32 products may be rounded.
type Precision string

// The precisions.
const (
	F32  Precision = "f32"  // not at all
	TF32 Precision = "tf32" // to 10 bits of fraction, for tensor cores
	BF16 Precision = "bf16" // to 7 bits, and they may be stored so; weights and sums stay float32
)

// Options says how a model is compiled. The zero value is ready to use.
type Options struct {
	Device    Device       // default Auto
	Precision Precision    // default F32
	Quantize  Quantization // for inference only

	// Weights holds parameters and running statistics by name; other tensors are passed over.
	// If it is nil they are drawn from Seed. It must not change until the first call returns.
	Weights Tensors
	// Seed decides the first weights, random draws and the order of training data.
	Seed int64
	// Dims overrides the model's default sizes. The shapes of inputs override it in turn,
	// except that "batch" is the batch size of Trainer.Fit and Trainer.Evaluate.
	Dims map[string]int
	// Ranges declares dimensions whose size is given at run time, so that a few plans serve the whole
	// range. Without it, a dimension becomes such a one when its size is seen to change.
	Ranges map[string]Range
	// ExactShapes gives each shape outside Ranges a plan of its own, however many there are.
	ExactShapes bool
	// Ties maps an input to the output that becomes its next value, for [Program.NewState].
	// A * in the input stands for any text, and for the same text in the output.
	Ties map[string]string

	NoFuse   bool // give each operation a kernel of its own
	Tune     bool // on a GPU, time several schedules of each product and cache the fastest; sums may change their order
	Threads  int  // most cores that the CPU device uses; default all
	MaxPlans int  // most plans that stay compiled, with those made ahead of their sizes; default 16
	MaxCalls int  // most calls of a Program that run side by side; default 16, or Threads on the CPU if that is set

	// Arch shapes GPU code for an older architecture than the card's, such as "sm_75". NoF64Sums keeps strict
	// float32 products off the float64 tensor cores. Both change the last bits of results.
	Arch      string
	NoF64Sums bool

	// Kernels holds results of Model.ExportKernels. With them the CUDA device needs only the
	// driver, and NVRTC only for a shape that they lack.
	Kernels []byte

	// ExpectedSteps tells Auto how many runs or training steps must repay the GPU's
	// start-up. With 0, start-up does not count.
	ExpectedSteps int64
	// Log receives a line for each choice made on the caller's behalf, such as Auto's.
	Log func(message string)

	openDevice func(Device, *cuda.Saved) (runtime.Device, error) // if the caller lends a stream
}

func (o Options) limits() target.Limits { return target.Limits{Arch: o.Arch, NoF64Sums: o.NoF64Sums} }

// Range is the sizes from Low to High, both included.
type Range struct{ Low, High int }

// ErrClosed is the error of a Program, State or Trainer that is used after Close.
var ErrClosed = engine.ErrClosed

var (
	errNoModel    = errors.New("nnc: a Program or Trainer must come from a Model")
	errNilContext = errors.New("nnc: the context is nil")
)

// session is an engine and the lock that makes its device one goroutine's at a time.
type session struct {
	turn   chan struct{} // holds a token while locked; unlike a mutex, waiting for it can be cancelled
	engine *engine.Engine
	device Device
}

// open checks the options, opens the device and hands it to setUp, with the graph at the default sizes.
func (s *session) open(m *Model, mode ir.Mode, o Options, resume bool, setUp func(dims map[string]int, sample *ir.Graph, plans int) error) error {
	precision, err := engine.Precision(string(o.Precision))
	lengths, badRange := o.lengths(m, mode)
	if err = cmp.Or(m.check(), err, bind.CheckDims(m.Signature(), o.Dims), badRange); err != nil {
		return err
	}
	if o.Quantize != "" && mode != ir.Infer {
		return packing.ErrTraining
	}
	if o.Threads < 0 || o.MaxPlans < 0 || o.MaxCalls < 0 || o.ExpectedSteps < 0 {
		return errors.New("the options Threads, MaxPlans, MaxCalls and ExpectedSteps cannot be negative")
	}
	dims, log := bind.Merge(o.Dims), o.Log
	sample, err := engine.Sample(m.definition, mode, dims)
	if err != nil {
		return err
	}
	var logging sync.Mutex
	logf := func(format string, args ...any) {
		if log != nil {
			logging.Lock()
			defer logging.Unlock()
			log(fmt.Sprintf(format, args...))
		}
	}
	job := devices.Job{Graph: sample, Steps: o.ExpectedSteps, Copies: mode == ir.Infer, Threads: o.Threads, Limits: o.limits()}
	job.InParts = sample == nil && cmp.Or(o.Device, Auto) == Auto && engine.RunsInParts(m.definition, mode, dims)
	if len(o.Kernels) > 0 {
		if job.Kernels, err = cuda.ParseSaved(o.Kernels); err != nil {
			return err
		}
	}
	var device runtime.Device
	if o.openDevice != nil {
		if device, err = o.openDevice(o.Device, job.Kernels); err == nil {
			device, err = devices.Limit(device, job.Limits)
		}
	} else {
		device, err = devices.Open(string(cmp.Or(o.Device, Auto)), job, logf)
	}
	if err != nil {
		return err
	}
	s.turn, s.device = make(chan struct{}, 1), Device(device.Name())
	s.engine = engine.New(device, engine.Config{
		Passes: passes.Options{Precision: precision, NoFuse: o.NoFuse},
		Seed:   o.Seed, Weights: o.Weights, Resume: resume, Tune: o.Tune, Logf: logf,
		Calls: o.calls(s.device), Lengths: lengths,
	})
	if err := setUp(dims, sample, cmp.Or(o.MaxPlans, 16)); err != nil {
		return errors.Join(err, device.Close())
	}
	return nil
}

// lengths checks the ranges, and says when a dimension starts to vary.
func (o Options) lengths(m *Model, mode ir.Mode) (engine.Lengths, error) {
	lengths := engine.Lengths{Ranges: map[string]engine.Range{}, Exact: 1, Regular: m != nil && m.fromFile}
	switch {
	case o.ExactShapes || len(o.Kernels) > 0: // saved kernels are for the shapes that were exported
		lengths.Exact = 0
	case mode == ir.Train: // a full batch and a short last one keep their bits from run to run
		lengths.Exact = 4
	}
	for name, r := range o.Ranges {
		if r.Low < 0 || r.High < max(r.Low, 1) {
			return lengths, fmt.Errorf("dimension %q has the range %d..%d; it must run upwards, from 0 or more to 1 or more", name, r.Low, r.High)
		}
		if err := bind.CheckDims(m.Signature(), map[string]int{name: r.Low}); err != nil {
			return lengths, err
		}
		lengths.Ranges[name] = engine.Range(r)
	}
	return lengths, nil
}

func (o Options) calls(device Device) int {
	switch {
	case o.openDevice != nil: // all work is on the caller's stream
		return 1
	case device == CPU && o.Threads > 0:
		return cmp.Or(o.MaxCalls, o.Threads)
	}
	return cmp.Or(o.MaxCalls, 16)
}

func (s *session) lock(ctx context.Context) error {
	switch {
	case s.turn == nil:
		return errNoModel
	case ctx == nil:
		return errNilContext
	}
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := ctx.Err()
	if s.engine == nil {
		err = ErrClosed
	}
	if err != nil {
		s.unlock()
	}
	return err
}

func (s *session) unlock() { <-s.turn }

// close closes the device, and calls forget to drop what refers to its memory.
func (s *session) close(forget func()) error {
	switch err := s.lock(context.Background()); {
	case errors.Is(err, ErrClosed):
		return nil
	case err != nil:
		return err
	}
	defer s.unlock()
	device := s.engine.Device
	s.engine = nil
	forget()
	return device.Close()
}
