package engine

import (
	"context"
	"slices"

	"github.com/nnc-compiler/nnc/internal/engine/bind"
	"github.com/nnc-compiler/nnc/internal/engine/padded"
	"github.com/nnc-compiler/nnc/ir"
)

// plan is compiled code, and the inputs that it serves: those of one shape, or all on a rung.
type plan struct {
	*code
	shape *exactShape
	rung  *padded.Rung

	measured   map[padded.Sizes]padded.Numbers // nil for sizes that the rung does not serve after all
	predicts   bool
	unfinished bool // another part of the model follows
	evicted    bool // guarded by the mutex of the lanes

	crowding crowding
	first    *plan // if this is the second form of another
}

// mostMeasured bounds what a plan remembers of the sizes that it has seen.
const mostMeasured = 4096

// job is a plan at some of its sizes.
type job struct {
	*plan
	at      padded.Sizes
	numbers padded.Numbers // nil if they can be predicted, or the plan is exact
}

// request is what a plan is wanted for. Without inputs it has only dims.
type request struct {
	inputs bind.Tensors
	found  []string // the tensors of inputs that earlier parts found
	dims   map[string]int
	point  padded.Point
	padded bool // point is set, and a rung may serve it
	ahead  bool // no call waits for it
}

// jobFor returns the plan for a request, and waits for it to compile if it must. It allocates nothing for sizes that it has seen.
func (r *Runner) jobFor(ctx context.Context, q request) (job, error) {
	for {
		r.mu.Lock()
		j, known := r.lookUp(q)
		r.mu.Unlock()
		if known {
			return j, nil
		}
		if j.plan != nil {
			if err := r.measure(j, q.point); err != nil {
				return job{}, err
			}
			continue
		}
		if j, err := r.awaitPlan(ctx, q); j.plan != nil || err != nil {
			return j, err
		}
	}
}

// lookUp may return, as not yet known, a rung that has to be measured at these sizes.
func (r *Runner) lookUp(q request) (j job, known bool) {
	for i, p := range r.plans {
		if p.shape != nil && q.dims == nil && p.shape.part == len(q.found) && p.shape.takes(r.extra, q.inputs) {
			return job{plan: r.promote(i)}, true
		}
	}
	best := -1
	for i := 0; i < len(r.plans) && q.padded; i++ {
		p := r.plans[i]
		if p.rung == nil {
			continue
		}
		at, covers := p.rung.Covers(q.point)
		if numbers, seen := p.measured[at]; covers && (numbers != nil || !seen) && (best < 0 || p.rung.Tighter(r.plans[best].rung)) {
			best, j, known = i, job{p, at, numbers}, seen || p.predicts && p.rung.Predicts(at)
		}
	}
	if best >= 0 {
		r.promote(best)
	}
	return j, known
}

func (r *Runner) promote(i int) *plan {
	p := r.plans[i]
	copy(r.plans[1:], r.plans[:i])
	r.plans[0] = p
	return p
}

// measure builds the model at a point on a rung, and remembers the numbers or that the graph is another.
func (r *Runner) measure(j job, point padded.Point) error {
	exact, err := r.sizer.build(point)
	if err != nil {
		return err
	}
	numbers, err := j.rung.Measure(exact)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(j.measured) == mostMeasured {
		clear(j.measured)
	}
	if j.measured[j.at] = numbers; err != nil {
		setOnesApart(&r.sizer.ladder, point)
	}
	return nil
}

// compilation is a plan under way.
type compilation struct {
	done chan struct{}
	job  job
	err  error
}

// awaitPlan has the request's plan compiled, by a goroutine that outlives a cancelled caller.
// If that is under way for another caller, it waits and returns no plan.
func (r *Runner) awaitPlan(ctx context.Context, q request) (job, error) {
	shape, binding, err := r.exactShapeOf(q)
	if err != nil {
		return job{}, err
	}
	r.mu.Lock()
	if j, _ := r.lookUp(q); j.plan != nil {
		r.mu.Unlock()
		return job{}, nil
	}
	if i := slices.IndexFunc(r.plans, shape.isOf); i >= 0 {
		defer r.mu.Unlock()
		return job{plan: r.promote(i)}, nil
	}
	key, varying := shape.String(), []string(nil)
	var ladder *padded.Ladder
	if q.padded {
		varying = r.sizer.observe(q.point)
		if now, rung := r.sizer.snapshot(q.point); rung != "" {
			key, ladder = rung, &now
		}
	}
	c, another := r.compiling[key]
	if !another {
		c = &compilation{done: make(chan struct{})}
		r.compiling[key] = c
	}
	r.mu.Unlock()
	if len(varying) > 0 {
		r.logf("the sizes of %q change, and are given at run time from now on", varying)
	}
	if !another {
		r.lanes.background(func(err error) {
			if c.err = err; err == nil {
				c.job, c.err = r.compile(shape, binding, ladder, q)
			}
			r.mu.Lock()
			delete(r.compiling, key)
			r.mu.Unlock()
			if close(c.done); c.err == nil && c.job.rung != nil && q.dims == nil {
				r.compileAhead()
			}
		})
	}
	select {
	case <-ctx.Done():
		return job{}, ctx.Err()
	case <-c.done:
		if another {
			return job{}, nil
		}
		return c.job, c.err
	}
}

// compile makes the plan of a rung if there is a ladder and the model allows it, or else that of the shape.
func (r *Runner) compile(shape *exactShape, binding ir.Binding, ladder *padded.Ladder, q request) (j job, err error) {
	defer catch(&err, "compiling")
	j.plan = &plan{shape: shape}
	g, err := Build(r.model, binding)
	if first := nextPart(err); first != nil {
		g, err, j.unfinished = first, nil, true
	}
	if err == nil {
		err = shape.adopt(g, r.model.Signature(), binding)
	}
	if err != nil {
		return job{}, err
	}
	if ladder != nil && !j.unfinished {
		if wide, ok := r.compileRung(ladder, q, g); ok {
			return r.keep(wide, q), nil
		} else if q.ahead {
			return job{}, errNoRung
		}
	}
	r.mu.Lock()
	twin := slices.IndexFunc(r.plans, shape.isOf) // the model may have chosen sizes that the request left open
	if twin >= 0 {
		j.plan = r.promote(twin)
	}
	r.mu.Unlock()
	if twin >= 0 {
		return j, nil
	}
	if j.code, err = r.lanes.root.compile(g, r.lanes.root.Passes); err != nil {
		return job{}, err
	}
	return r.keep(j, q), nil
}

// compileRung reports false, and logs why, if the point needs a plan of its own. exact is its graph.
func (r *Runner) compileRung(ladder *padded.Ladder, q request, exact *ir.Graph) (j job, ok bool) {
	c := r.sizer.choose(ladder, q.point, exact)
	if q.ahead && len(c.pins) > 0 {
		return j, false
	}
	if c.Rung != nil {
		j.at, _ = c.Covers(q.point)
		j.numbers, _ = c.Measure(exact) // choose has checked it
		j.plan = &plan{rung: c.Rung, measured: map[padded.Sizes]padded.Numbers{j.at: j.numbers}, predicts: r.sizer.Regular && len(exact.Nodes) >= leastTrustedNodes}
		var err error
		if j.code, err = r.lanes.root.compile(c.Graph.Graph, r.lanes.root.Passes); err != nil {
			c.pins = append(c.pins, c.Refused(err)...)
		}
		ok = err == nil
	}
	if q.ahead {
		return j, ok
	}
	r.mu.Lock()
	notes := r.sizer.learn(c)
	r.mu.Unlock()
	for _, note := range notes {
		r.logf("%s", note)
	}
	return j, ok
}

// keep adds a plan, and evicts those that have gone unused longest. One that is made ahead is the first to go.
func (r *Runner) keep(j job, q request) job {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.plans = append(r.plans, j.plan); !q.ahead {
		r.promote(len(r.plans) - 1)
	}
	for len(r.plans) > r.limit {
		last := len(r.plans) - 1
		r.lanes.evict(r.plans[last])
		r.plans = slices.Delete(r.plans, last, last+1)
	}
	return j
}
