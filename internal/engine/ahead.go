package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/nnc-compiler/nnc/internal/engine/padded"
	"github.com/nnc-compiler/nnc/ir"
)

// errNoRung ends a compilation ahead of any call, which must not pin a dimension for the sizes that do occur.
var errNoRung = errors.New("these sizes have no rung")

// compileAhead compiles the plans under the rungs that calls have met, one at a time. Among sizes that range
// widely the small ones are rare, so their callers would otherwise be kept waiting long after the start.
//
// It leaves out models whose code is the user's, and those with a cache, where most of the plans would never run.
func (r *Runner) compileAhead() {
	if r.mode != ir.Infer || !r.sizer.Regular || r.lanes.root.Tune {
		return
	}
	r.ahead.Lock()
	defer r.ahead.Unlock()
	for tried := map[padded.Point]bool{}; r.lanes.check(context.Background()) == nil; {
		p, found := r.nextAhead(tried)
		if !found {
			return
		}
		tried[p] = true
		q := request{dims: r.sizer.binding(p).Dims, point: p, padded: true, ahead: true}
		_, _ = r.awaitPlan(context.Background(), q) // a call that needs these sizes gets the error
	}
}

// nextAhead returns a point just under a rung that no rung covers, once there are two and while a plan evicts none.
func (r *Runner) nextAhead(tried map[padded.Point]bool) (padded.Point, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var rungs []*padded.Rung
	for _, p := range r.plans {
		if p.rung != nil {
			rungs = append(rungs, p.rung)
		}
	}
	if len(rungs) < 2 || len(r.plans) >= r.limit || slices.ContainsFunc(r.sizer.ladder.Dims, func(d padded.Dim) bool { return d.Past }) {
		return padded.Point{}, false
	}
	for _, rung := range rungs {
		for _, p := range r.sizer.ladder.Under(rung) {
			covers := func(rung *padded.Rung) bool { _, ok := rung.Covers(p); return ok }
			if !tried[p] && !slices.ContainsFunc(rungs, covers) {
				return p, true
			}
		}
	}
	return padded.Point{}, false
}
