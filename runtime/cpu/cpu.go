// Package cpu runs fused plans on the host's cores.
//
// Load compiles each stage into vector instructions over small tiles, and products run on the
// micro-kernels of runtime/internal/simd. The bits of a result depend on the plan and the instruction
// set, but not on the number of threads.
package cpu

import (
	"errors"
	goruntime "runtime"
	"time"

	"github.com/nnc-compiler/nnc/internal/hostdevice"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/internal/pool"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
)

// Open returns a device that uses at most the given number of threads, or GOMAXPROCS if that
// number is not positive. The device also has the method
//
//	Profile(runtime.Call) ([]time.Duration, error)
//
// which times each launch of one step and leaves the state as it was.
func Open(threads int) runtime.Device {
	if cores := goruntime.GOMAXPROCS(0); threads <= 0 || threads > cores {
		threads = cores
	}
	return open(threads, simd.Best())
}

// Target is that of every device, so that plans, and with them results, are the same for any number of threads.
var Target = kernel.Target{Processors: 8}

type device struct {
	hostdevice.Device
	*sharing
	pools   map[int]*pool.Pool // by size
	copying copying
	done    <-chan struct{}
	set     *simd.Set
	peers   hostdevice.Peers // nil if the device is alone
	profile *profile         // while Profile runs
}

type profile struct {
	times []time.Duration
	fault error
}

func open(threads int, set *simd.Set) *device { return openShared(&sharing{threads: threads}, set) }

func openShared(s *sharing, set *simd.Set) *device {
	d := &device{sharing: s, pools: map[int]*pool.Pool{}, set: set}
	d.Device = hostdevice.NewCopying("cpu", Target, d.load, d.copy)
	return d
}

func (d *device) Close() error {
	for _, p := range d.pools {
		p.Close()
	}
	return d.Device.Close()
}

// Profile returns the time of each launch of one step, and leaves the state as it was.
func (d *device) Profile(call runtime.Call) ([]time.Duration, error) {
	recording, err := d.Record(call)
	if err != nil {
		return nil, err
	}
	p := &profile{}
	d.profile = p
	err = recording.Launch()
	d.profile = nil
	if err = errors.Join(err, p.fault, recording.Free()); err != nil {
		return nil, err
	}
	return p.times, nil
}
