package cpu

import (
	"sync/atomic"

	"github.com/nnc-compiler/nnc/internal/hostdevice"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/internal/pool"
)

// sharing is what a device has in common with its forks.
type sharing struct {
	threads int
	packs   packs
	running atomic.Int64 // steps
}

// Fork returns another device, whose steps share the threads with those of this one.
// It may be called beside any other use of the device.
func (d *device) Fork() (runtime.Device, error) { return openShared(d.sharing, d.set), nil }

// Precompile does the slow part of Load once, beside any other use of the device. The result loads the plan on the device or on a fork of it.
func (d *device) Precompile(plan *kernel.Plan) (func(runtime.Device) (runtime.Program, error), error) {
	e, err := d.compile(plan)
	return func(on runtime.Device) (runtime.Program, error) {
		fork := on.(*device)
		return fork.LoadWith(plan, func(*kernel.Plan) (hostdevice.Program, error) { return fork.install(e) })
	}, err
}

// StopOn makes later steps stop once done is closed, and fail with context.Canceled. With nil they run to their end.
func (d *device) StopOn(done <-chan struct{}) { d.done = done }

func (d *device) stopped() bool {
	select {
	case <-d.done:
		return true
	default:
		return false
	}
}

// pool returns this step's share of the threads. Idle pools sleep.
func (d *device) pool() *pool.Pool {
	size := max(d.threads/max(int(d.running.Load()), 1), 1)
	if d.pools[size] == nil {
		d.pools[size] = pool.New(size)
	}
	return d.pools[size]
}
