package cuda

import (
	"errors"
	"slices"
	"time"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cuda/internal/driver"
)

// Profiler is a device that can time launches.
type Profiler interface {
	// Profile returns the time of each launch of the call's plan when it is repeated alone,
	// and so with a warm cache. It leaves the call's states and outputs as they were.
	Profile(runtime.Call) ([]time.Duration, error)
}

// A launch is repeated to fill about profileRound, and the median of profileRounds counts.
const (
	profileRound  = 2 * time.Millisecond
	profileRounds = 5
	minRepeats    = 4
	maxRepeats    = 400
)

func (d *device) Profile(call runtime.Call) (times []time.Duration, err error) {
	err = d.do(func() error {
		bound, err := d.bind(call)
		if err != nil {
			return err
		}
		return d.preserving(bound, func() error {
			// In plan order, each launch finds the kind of values that it would in a step.
			// Kernels with the same code, such as those of equal layers, are timed once.
			byCode := map[driver.Function]time.Duration{}
			for _, l := range bound.plan.Launches {
				code := bound.modules[l.Kernel].entry
				if _, ok := byCode[code]; !ok {
					byCode[code], err = d.timeLaunch(bound, l)
				} else { // it still runs, since a later kernel may take addresses from its results
					_, err = d.timeRepeats(bound, l, 1)
				}
				if err != nil {
					return err
				}
				times = append(times, byCode[code])
			}
			return nil
		})
	})
	return times, err
}

// preserving runs work, and then undoes what it did to the call's lasting buffers and faults.
func (d *device) preserving(call boundCall, work func() error) (err error) {
	var lasting []*kernel.Buffer
	total := 0
	for _, b := range call.plan.Buffers {
		if b.Len > 0 && (b.Storage == kernel.State || b.Storage == kernel.Output || b.Storage == kernel.Zeroed) {
			lasting = append(lasting, b)
			total += roundUp(b.Bytes())
		}
	}
	backup, err := d.allocZeroed(total)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.stream.Free(backup)) }()
	copyAll := func(restore bool) error {
		saved := backup
		for _, b := range lasting {
			dst, src := saved, call.addresses[b.ID]
			if restore {
				dst, src = src, dst
			}
			if err := d.stream.Copy(dst, src, b.Bytes()); err != nil {
				return err
			}
			saved += driver.Address(roundUp(b.Bytes()))
		}
		return d.drain()
	}
	if err := copyAll(false); err != nil {
		return err
	}
	call.collectFault()
	err = errors.Join(work(), copyAll(true))
	clear(call.faults.Bytes)
	return err
}

func (d *device) timeLaunch(call boundCall, l kernel.Launch) (time.Duration, error) {
	rough, err := d.timeRepeats(call, l, minRepeats)
	repeats := min(int(profileRound/max(rough, 1)), maxRepeats)
	if err != nil || repeats <= minRepeats {
		return rough, err
	}
	return d.timeRepeats(call, l, repeats)
}

func (d *device) timeRepeats(call boundCall, l kernel.Launch, repeats int) (_ time.Duration, err error) {
	executable, err := d.buildGraph(func(g *graph) error {
		for range repeats {
			node, err := g.addLaunch(call, l, g.last)
			if err != nil {
				return err
			}
			g.last = []driver.Node{node}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, d.stream.DestroyExecutable(executable)) }()
	rounds := make([]time.Duration, profileRounds)
	for i := range rounds {
		start := time.Now()
		if err := errors.Join(d.stream.Launch(executable), d.drain()); err != nil {
			return 0, err
		}
		rounds[i] = time.Since(start)
	}
	slices.Sort(rounds)
	return rounds[profileRounds/2] / time.Duration(repeats), nil
}
