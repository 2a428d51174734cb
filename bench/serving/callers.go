package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nnc-compiler/nnc"
)

// smallLength is that of a short query.
const smallLength = 12

// beside times a small query while three goroutines run the largest shape, and a large call that has a deadline.
func (b *bench) beside() (result, error) {
	r, small, large := result{}, b.inputs(1, smallLength), b.inputs(b.batch, b.length)
	return r, b.with(b.options, func(program *nnc.Program) error {
		for range 2 {
			for name, inputs := range map[string]nnc.Tensors{"small_ms": small, "large_ms": large} {
				ms, err := b.call(program, inputs, nil)
				if r[name] = ms; err != nil {
					return err
				}
			}
		}
		short, cancel := context.WithTimeout(b.ctx, 50*time.Millisecond)
		defer cancel()
		r["deadline_of_50_ms"], _ = timed(func() error { return program.RunInto(short, large, nnc.Tensors{}) })

		busy, stop := context.WithCancel(b.ctx)
		var others sync.WaitGroup
		defer others.Wait()
		defer stop()
		for range 3 {
			others.Go(func() {
				for outputs := (nnc.Tensors{}); program.RunInto(busy, large, outputs) == nil; {
				}
			})
		}
		times, err := b.latencies(program, small, 5*time.Millisecond)
		if err == nil {
			r["small_beside_p50_ms"], r["small_beside_p99_ms"] = percentile(times, 50), percentile(times, 99)
		}
		return err
	})
}

func (b *bench) latencies(program *nnc.Program, inputs nnc.Tensors, pause time.Duration) (times []float64, err error) {
	times, outputs := make([]float64, b.count), nnc.Tensors{}
	for i := 0; i < b.count && err == nil; i++ {
		time.Sleep(pause)
		times[i], err = b.call(program, inputs, outputs)
	}
	return times, err
}

// load compares the throughput of one goroutine at batch 1 with that of many. The last run of each counts.
func (b *bench) load() (result, error) {
	r, inputs := result{}, b.inputs(1, b.length)
	return r, b.with(b.options, func(program *nnc.Program) error {
		for _, run := range []struct {
			name    string
			callers int
			pause   time.Duration // before it
		}{{"one", 1, 0}, {"one", 1, 0}, {"many", b.callers, 0}, {"many", b.callers, b.pause}, {"many", b.callers, 0}} {
			time.Sleep(run.pause)
			times, faults := make([][]float64, run.callers), make([]error, run.callers)
			ms, err := timed(func() error {
				var all sync.WaitGroup
				for i := range run.callers {
					all.Go(func() { times[i], faults[i] = b.latencies(program, inputs, 0) })
				}
				all.Wait()
				return errors.Join(faults...)
			})
			if err != nil {
				return err
			}
			all := slices.Concat(times...)
			r[run.name] = result{"calls_per_s": float64(len(all)) / ms * 1e3, "p50_ms": percentile(all, 50), "p99_ms": percentile(all, 99)}
		}
		return nil
	})
}

// repeat times one caller at the largest shape.
func (b *bench) repeat() (result, error) {
	r := result{}
	return r, b.with(b.options, func(program *nnc.Program) error {
		times, err := b.latencies(program, b.inputs(b.batch, b.length), 0)
		r["p50_ms"], r["p10_ms"] = percentile(times, 50), percentile(times, 10)
		return err
	})
}
