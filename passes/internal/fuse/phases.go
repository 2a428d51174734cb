package fuse

import (
	"cmp"
	"math"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// separatePhases holds each unit back until the phases before its own have ended, so that their
// buffers are free by then. Exchanges hold back only the units that need their results.
//
//	phase 0: a → b        a at level 0, b at 1,
//	phase 1: c            and c at 2, though it waits for nothing
func (c *Compilation) separatePhases() {
	for _, u := range c.Units {
		u.inheritPhase()
	}
	slices.SortStableFunc(c.Units, func(a, b *Unit) int { return cmp.Compare(a.Phase, b.Phase) })
	phase, first, next := 0, 0, 0
	for _, u := range c.Units {
		if u.Phase != phase {
			phase, first = u.Phase, next
		}
		if u.level = max(first, u.earliest(nil)); u.Exchange == nil {
			next = max(next, u.level+1)
		}
	}
	slices.SortFunc(c.Units, byLevel)
}

func (u *Unit) inheritPhase() {
	for p := range u.before {
		u.Phase = max(u.Phase, p.Phase)
	}
}

// lastLevel returns the last level that u may still be running beside.
func (u *Unit) lastLevel() int {
	if u.Exchange == nil {
		return u.level + u.lag
	}
	last := math.MaxInt
	for next := range u.After {
		if next.Exchange == nil {
			last = min(last, next.level-1)
		}
	}
	return last
}

// exchanges are the launches of those that no level has waited for yet.
type exchanges struct {
	units    []*Unit
	launches []int
	latest   []int // the launch of the last one, waited for or not
}

// due removes and returns the launches that a level must wait for.
func (e *exchanges) due(level int) []int {
	for i := len(e.units) - 1; i >= 0; i-- {
		if e.units[i].lastLevel() < level { // it has waited for those before it
			launch := e.launches[i]
			e.units, e.launches = e.units[i+1:], e.launches[i+1:]
			return []int{launch}
		}
	}
	return nil
}

// launchExchanges starts those of a level, and returns its other units.
func (c *Compilation) launchExchanges(level []*Unit, after []int, e *exchanges) []*Unit {
	return slices.DeleteFunc(level, func(u *Unit) bool {
		if u.Exchange != nil {
			e.latest = c.launch(c.addKernel(&kernel.Kernel{Tasks: []*kernel.Task{&u.Task}}), 0, pass.Union(slices.Clone(after), e.latest...))
			c.Plan.Launches[e.latest[0]].Exchange = u.Exchange
			e.units, e.launches = append(e.units, u), append(e.launches, e.latest...)
		}
		return u.Exchange != nil
	})
}
