package cuda

import (
	"errors"
	"fmt"
	"time"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/cost"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime"
)

// Fork returns another stream on the same GPU. It may be called beside any other use of the device.
func (d *device) Fork() (runtime.Device, error) {
	f, err := d.fork()
	if err != nil {
		return nil, err
	}
	f.shares = true
	return f, nil
}

func (d *device) fork() (_ *device, err error) {
	if d.lent {
		return nil, errors.New("a device on the caller's stream has no other")
	}
	f := &device{
		gpu: d.gpu, target: d.target, compiler: d.compiler, modules: d.modules, picks: d.picks,
		overlap: d.overlap, tune: d.tune, newStream: d.newStream, owned: map[resource]struct{}{},
	}
	if f.stream, err = d.newStream(d.gpu); err != nil {
		return nil, fmt.Errorf("opening another stream on %s: %w", d.gpu.Name, err)
	}
	return f, nil
}

// priorityOf lets a short call overtake the long ones of other forks, by a level for each factor of four below
// 4 ms. It concerns calls that borrow their scratch, since those are the ones that run side by side.
func (d *device) priorityOf(calls []runtime.Call) (priority int) {
	if d.lent || len(calls) != 1 || calls[0].Scratch.Memory == nil {
		return 0
	}
	p, ok := calls[0].Program.(*program)
	if !ok {
		return 0
	}
	const highest = -3
	for predicted := cost.Of(p.plan.Graph).Step(d.target); priority > highest && predicted < 4*time.Millisecond; predicted *= 4 {
		priority--
	}
	return priority
}

// Precompile does the slow part of Load once, beside any other use of the device. The result loads the
// plan on the device or on a fork of it. Such a program takes scratch memory only for a call that lends none.
func (d *device) Precompile(plan *kernel.Plan) (func(runtime.Device) (runtime.Program, error), error) {
	module, err := d.generate(plan)
	if err != nil {
		return nil, err
	}
	binaries, err := d.compiler.compile(sourcesOf(module))
	functions := module.Functions
	return func(on runtime.Device) (runtime.Program, error) {
		return on.(*device).install(plan, functions, binaries, false)
	}, err
}

func (d *device) generate(plan *kernel.Plan) (_ *codegen.Module, err error) {
	if t := plan.Target; !t.IsGPU() || t.Arch > d.gpu.Arch || t.SharedBytes > d.gpu.SharedBytes {
		return nil, fmt.Errorf("the plan was compiled for %+v; compile it for this device's %+v", t, d.target)
	}
	if !d.tune {
		return codegen.Generate(plan)
	}
	if !d.lent { // trials then disturb no call
		if d, err = d.fork(); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, d.Close()) }()
	}
	return d.tuned(plan)
}
