package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nnc-compiler/nnc/internal/engine/bind"
	"github.com/nnc-compiler/nnc/internal/engine/padded"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime"
)

// ErrClosed is the error of a Runner that is used after Close.
var ErrClosed = errors.New("nnc: used after Close")

// forker is a device that can open another queue, which shares its compiler and may use its memory.
// It may do so from any goroutine.
type forker interface {
	Fork() (runtime.Device, error)
}

// lanes lets calls run side by side over one copy of the weights. They open as they are needed.
type lanes struct {
	root     *Engine
	counts   bool          // each call gets its random step from steps, so drawing changes no shared state
	steps    atomic.Int64  // calls that have drawn numbers
	turns    chan struct{} // has a token for each lane in use; unlike a mutex, waiting for it can be cancelled
	updating chan struct{} // has a token while a step changes shared state
	loading  sync.Mutex    // guards the engine's list of states

	closing   chan struct{}
	closeOnce sync.Once
	work      sync.WaitGroup // in the background

	mu        sync.Mutex
	all, idle []*lane // the last of idle has the warmest caches
}

func (e *Engine) openLanes(mode ir.Mode) *lanes {
	count := 1
	if _, forks := e.Device.(forker); forks && mode == ir.Infer {
		count = max(e.Calls, 1)
	}
	first := newLane(e)
	return &lanes{
		root: e, counts: count > 1, all: []*lane{first}, idle: []*lane{first},
		turns: make(chan struct{}, count), updating: make(chan struct{}, 1), closing: make(chan struct{}),
	}
}

func (ls *lanes) check(ctx context.Context) error {
	select {
	case <-ls.closing:
		return ErrClosed
	default:
		return ctx.Err()
	}
}

func (ls *lanes) await(ctx context.Context, tokens chan struct{}) error {
	select {
	case tokens <- struct{}{}:
	default:
		select {
		case tokens <- struct{}{}:
		case <-ls.closing:
			return ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := ls.check(ctx)
	if err != nil {
		<-tokens
	}
	return err
}

// take waits for a lane, and gives the preferred one if that is idle.
func (ls *lanes) take(ctx context.Context, preferred *lane) (*lane, error) {
	if err := ls.await(ctx, ls.turns); err != nil {
		return nil, err
	}
	ls.mu.Lock()
	if i := len(ls.idle) - 1; i >= 0 {
		if preferred == nil && len(ls.idle) == len(ls.all) {
			preferred = ls.all[0] // whose kernels may take the whole device
		}
		if at := slices.Index(ls.idle, preferred); at >= 0 {
			i = at
		}
		l := ls.idle[i]
		ls.idle = slices.Delete(ls.idle, i, i+1)
		ls.mu.Unlock()
		return l, nil
	}
	ls.mu.Unlock()
	device, err := ls.root.Device.(forker).Fork()
	if err != nil {
		<-ls.turns
		return nil, err
	}
	ls.loading.Lock()
	forked := *ls.root
	ls.loading.Unlock()
	forked.Device = device
	l := newLane(&forked)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.all = append(ls.all, l)
	return l, nil
}

func (ls *lanes) release(l *lane) {
	ls.mu.Lock()
	ls.idle = append(ls.idle, l)
	ls.mu.Unlock()
	<-ls.turns
}

// isOwn reports whether a state is kept by a lane or a conversation, and not by the engine.
func (ls *lanes) isOwn(s ir.State) bool {
	return isTied(s.Node) || padded.IsAppend(s.Node) || ls.counts && s.Node.Name == ir.StepState
}

func (ls *lanes) run(ctx context.Context, j job, inputs, outputs bind.Tensors, c *Conversation) error {
	shared := slices.ContainsFunc(j.updates, func(s ir.State) bool { return !ls.isOwn(s) })
	if shared {
		if err := ls.await(ctx, ls.updating); err != nil {
			return err
		}
		defer func() { <-ls.updating }()
	}
	l, err := ls.take(ctx, c.lastLane())
	if err != nil {
		return err
	}
	defer ls.release(l)
	call, err := l.callFor(ls, ls.formFor(j.plan), c)
	if err = cmp.Or(err, ctx.Err()); err != nil { // loading may have taken a while
		return err
	}
	if call.numbers = j.numbers; j.rung != nil && j.numbers == nil {
		l.numbers = j.rung.Predict(l.numbers[:0], j.at)
		call.numbers = l.numbers
	}
	if err := call.upload(inputs); err != nil {
		return err
	}
	if call.step.Memory != nil {
		l.step.Set(0, ir.Scalar{I: ls.steps.Add(1) - 1})
		if err := l.Upload(call.step, l.step.Data); err != nil {
			return err
		}
	}
	// A step that changes state runs to its end, so that none is left half changed.
	device, stops := l.Device.(interface{ StopOn(<-chan struct{}) })
	if stops = stops && !shared && c == nil; stops {
		device.StopOn(ctx.Done())
		defer device.StopOn(nil)
	}
	if err = call.launch(outputs, stops); errors.Is(err, context.Canceled) {
		return ctx.Err()
	}
	return err
}

func (ls *lanes) withStep(ctx context.Context, p *plan, use func(*Step, runtime.Device) error) error {
	l, err := ls.take(ctx, nil)
	if err != nil {
		return err
	}
	defer ls.release(l)
	call, err := l.callFor(ls, p, nil)
	if err != nil {
		return err
	}
	return use(call.Step, l.Device)
}

// background runs work on a goroutine that close waits for. Once that has begun, work gets ErrClosed.
func (ls *lanes) background(work func(error)) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if err := ls.check(context.Background()); err != nil {
		go work(err)
		return
	}
	ls.work.Go(func() { work(nil) })
}

// evict lets each lane free its part of a plan, when it next loads one.
func (ls *lanes) evict(p *plan) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	p.evicted = true
}

func (ls *lanes) isEvicted(p *plan) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return cmp.Or(p.first, p).evicted
}

func (ls *lanes) close() (err error) {
	ls.closeOnce.Do(func() {
		ls.mu.Lock()
		close(ls.closing)
		ls.mu.Unlock()
		for range cap(ls.turns) {
			ls.turns <- struct{}{}
		}
		ls.work.Wait()
		for _, l := range slices.Backward(ls.all) {
			err = errors.Join(err, l.Device.Close())
		}
		clear(ls.root.states)
		clear(ls.root.derived.states)
		ls.all, ls.idle = nil, nil
	})
	return err
}
