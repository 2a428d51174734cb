package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/nnc-compiler/nnc/internal/engine/bind"
	"github.com/nnc-compiler/nnc/internal/engine/padded"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime"
)

// Runner runs one mode of a model on inputs of any shape, and keeps the most recently used plans.
// It is safe for concurrent use, as long as nothing else uses the engine meanwhile.
type Runner struct {
	Ports []ir.Port // the inputs that the mode needs
	extra []ir.Port // those that may be left out, but change the graph if they are given
	lanes *lanes
	model ir.Model
	mode  ir.Mode
	dims  map[string]int
	ahead sync.Mutex // held while plans that no call has asked for compile

	mu        sync.Mutex
	limit     int
	plans     []*plan // the most recently used comes first
	compiling map[string]*compilation
	sizer     *sizer // nil if each shape has a plan of its own
}

// NewRunner returns a runner that keeps up to limit plans. sample is the mode's graph at
// the default dims, or nil for a model whose graph depends on the inputs themselves.
func (e *Engine) NewRunner(model ir.Model, mode ir.Mode, dims map[string]int, sample *ir.Graph, limit int) (*Runner, error) {
	r := &Runner{Ports: model.Signature().Inputs, model: model, mode: mode, dims: dims, limit: limit, compiling: map[string]*compilation{}}
	r.extra, r.lanes = slices.Clone(model.Signature().Optional), e.openLanes(mode)
	if sample == nil {
		return r, nil
	}
	all := r.Ports
	r.Ports = bind.Used(all, sample)
	for _, port := range all {
		if port.Untied && !slices.ContainsFunc(r.Ports, func(used ir.Port) bool { return used.Name == port.Name }) {
			r.extra = append(r.extra, port)
		}
	}
	r.sizer = newSizer(model, mode, r.Ports, sample, dims, e.Lengths, e.Passes)
	if err := e.Declare(sample.States); err != nil {
		return nil, err
	}
	return r, runtime.Sync(e.Device) // other lanes read the weights
}

// Sample returns the graph that NewRunner takes.
func Sample(model ir.Model, mode ir.Mode, dims map[string]int) (*ir.Graph, error) {
	if bind.HasStatic(model.Signature().Inputs) {
		return nil, nil
	}
	g, err := Build(model, ir.Binding{Mode: mode, Dims: dims})
	if nextPart(err) != nil {
		return nil, nil
	}
	return g, err
}

// Run does one step. It fills the tensors in outputs that have the right type, and replaces the rest.
// It allocates nothing if it has seen the shapes before.
func (r *Runner) Run(ctx context.Context, inputs, outputs bind.Tensors) error {
	return r.run(ctx, inputs, outputs, nil)
}

func (r *Runner) run(ctx context.Context, inputs, outputs bind.Tensors, c *Conversation) error {
	if err := r.lanes.check(ctx); err != nil {
		return err
	}
	q := request{inputs: inputs}
	if r.sizer != nil && !slices.ContainsFunc(r.extra, func(port ir.Port) bool { return inputs[port.Name] != nil }) {
		q.point, q.padded = r.sizer.pointOf(inputs)
	}
	j, err := r.jobFor(ctx, q)
	if err == nil && j.unfinished {
		j, inputs, err = r.lastPart(ctx, j, inputs)
	}
	if err != nil {
		return err
	}
	return r.lanes.run(ctx, j, inputs, outputs, c)
}

// Warm compiles and loads the plan for some sizes, or those for all sizes of the declared ranges that dims leaves open.
func (r *Runner) Warm(ctx context.Context, dims map[string]int) error {
	idle := func(*Step, runtime.Device) error { return nil }
	if r.sizer == nil || len(r.sizer.Ranges) == 0 {
		return r.WithStep(ctx, dims, idle)
	}
	warmed := map[*plan]bool{}
	return r.sizer.covering(dims, func(p padded.Point) (*padded.Rung, error) {
		if err := r.lanes.check(ctx); err != nil {
			return nil, err
		}
		q := request{dims: bind.Merge(dims), point: p, padded: true}
		for d, name := range r.sizer.names {
			if r.sizer.Ranges[name].High > 0 && p[d] != r.sizer.pointAt(dims)[d] {
				q.dims[name] = p[d]
			}
		}
		r.mu.Lock()
		r.limit = max(r.limit, len(warmed)+1) // none of them may push another out
		r.mu.Unlock()
		j, err := r.finishedJob(ctx, q)
		if err != nil {
			return nil, err
		}
		warmed[j.plan] = true
		return j.rung, r.lanes.withStep(ctx, j.plan, idle)
	})
}

// WithStep lends use the step for exactly these sizes, and the device that it is loaded on.
func (r *Runner) WithStep(ctx context.Context, dims map[string]int, use func(*Step, runtime.Device) error) error {
	if err := r.lanes.check(ctx); err != nil {
		return err
	}
	j, err := r.finishedJob(ctx, request{dims: bind.Merge(dims)})
	if err != nil {
		return err
	}
	return r.lanes.withStep(ctx, j.plan, use)
}

func (r *Runner) finishedJob(ctx context.Context, q request) (job, error) {
	if bind.HasStatic(r.Ports) {
		return job{}, errors.New("this model's plan depends on the values of its inputs; warm it up by running it once")
	}
	j, err := r.jobFor(ctx, q)
	if err == nil && j.unfinished {
		err = errors.New("this model has sizes that depend on data, so its plans come from running it")
	}
	return j, err
}

func (r *Runner) logf(format string, args ...any) { r.lanes.root.Logf(format, args...) }

// Close waits for the calls and compilations under way, and closes the engine's device. Later calls get ErrClosed.
func (r *Runner) Close() error {
	err := r.lanes.close()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.plans = nil
	return err
}
