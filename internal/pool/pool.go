// Package pool runs numbered tasks on a fixed set of goroutines. Jobs follow each other within
// microseconds, so an idle goroutine spins for a moment before it sleeps.
package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Job is work in independent parts.
type Job interface {
	// Do runs one part. No two parts run at once with the same worker, which is below the pool's size.
	Do(worker, task int)
}

const patience = 200 * time.Microsecond

// Pool is used by one goroutine at a time, which is its worker 0.
type Pool struct {
	size    int
	started bool
	wake    chan struct{}
	stopped sync.WaitGroup
	job     Job // stays the same while any task is unfinished
	tasks   int

	_          [64]byte
	unclaimed  atomic.Int64
	_          [64]byte
	unfinished atomic.Int64
	_          [64]byte
	sleepers   atomic.Int64
	closed     atomic.Bool
}

// New returns a pool of size workers. Its goroutines start with the first job that needs them.
func New(size int) *Pool { return &Pool{size: size, wake: make(chan struct{}, size)} }

// Size returns the number of workers.
func (p *Pool) Size() int { return p.size }

// Run does the tasks and returns when all are done. It never waits for a worker that has not begun one.
func (p *Pool) Run(job Job, tasks int) {
	if p.size == 1 || tasks == 1 {
		for task := range tasks {
			job.Do(0, task)
		}
		return
	}
	if !p.started {
		p.started = true
		for worker := 1; worker < p.size; worker++ {
			p.stopped.Go(func() { p.serve(worker) })
		}
	}
	p.job, p.tasks = job, tasks
	p.unfinished.Store(int64(tasks))
	p.unclaimed.Store(int64(tasks))
	for range min(int(p.sleepers.Load()), tasks-1) {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
	p.work(0)
	for spins := 1; p.unfinished.Load() != 0; spins++ {
		if spins%4096 == 0 {
			runtime.Gosched()
		}
	}
	p.job = nil
}

func (p *Pool) work(worker int) {
	for {
		left := p.unclaimed.Load()
		if left == 0 {
			return
		}
		if p.unclaimed.CompareAndSwap(left, left-1) {
			p.job.Do(worker, p.tasks-int(left))
			p.unfinished.Add(-1)
		}
	}
}

func (p *Pool) serve(worker int) {
	for !p.closed.Load() {
		if p.await() {
			p.work(worker)
			continue
		}
		p.sleepers.Add(1)
		if p.unclaimed.Load() == 0 {
			<-p.wake
		}
		p.sleepers.Add(-1)
	}
}

// await spins for a while, and reports whether a task appeared.
func (p *Pool) await() bool {
	for start := time.Now(); time.Since(start) < patience; runtime.Gosched() {
		for range 4096 {
			if p.unclaimed.Load() != 0 {
				return true
			}
		}
	}
	return false
}

// Close stops the goroutines. The pool must not be used again.
func (p *Pool) Close() {
	if !p.closed.Swap(true) {
		close(p.wake)
		p.stopped.Wait()
	}
}
