package passes

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// stateUpdate says that next holds the value that state must have when the step ends.
type stateUpdate struct {
	state, next *kernel.Buffer
}

// commitState has each stage that makes a next value write it straight into the state,
// after every other reader of the old value. Where that order is impossible, a copy does it.
func commitState(c *compilation) error {
	readers, writer := map[*kernel.Buffer][]*unit{}, map[*kernel.Buffer]*unit{}
	for _, u := range c.units {
		for _, b := range u.reads {
			readers[b] = append(readers[b], u)
		}
		for _, b := range u.writes {
			writer[b] = u
		}
	}
	for id, update := range c.updates {
		w := writer[update.next]
		others := slices.DeleteFunc(slices.Clone(readers[update.state]), func(u *unit) bool { return u == w })
		if stage := w.soleStage(); stage != nil && readsOnlyOwnElement(stage, update) && !reachesAny(w, others) {
			store := stage.Stores[slices.IndexFunc(stage.Stores, func(s kernel.Store) bool { return s.Buffer == update.next })]
			store.Buffer = update.state
			stage.Stores, w.writes = append(stage.Stores, store), append(w.writes, update.state)
		} else {
			others = append(others, w)
			w = c.copyUnit(update)
			w.id = 1<<30 + id
			c.units = append(c.units, w)
		}
		for _, reader := range others {
			order(reader, w)
		}
		raise(w)
	}
	c.units = survivors(c.units)
	dropUnreadStores(c.units, func(b *kernel.Buffer) bool { return b.Storage != kernel.Arena })
	return nil
}

func readsOnlyOwnElement(stage *kernel.Stage, update stateUpdate) bool {
	isOld := func(v *kernel.Value) bool { return v.Kind == kernel.Load && v.Buffer == update.state }
	if stage.Skeleton == kernel.Scatter || slices.ContainsFunc(stage.Inner(), isOld) {
		return false
	}
	return !slices.ContainsFunc(stage.Outer(), func(v *kernel.Value) bool {
		return isOld(v) && (len(v.Args) > 0 || !v.Index.Equal(stage.Position()))
	})
}

// reachesAny reports whether one of the targets must run after u.
func reachesAny(u *unit, targets []*unit) bool {
	if len(targets) == 0 || len(u.after) == 0 {
		return false
	}
	limit := slices.MaxFunc(targets, byLevel).level
	reached := map[*unit]bool{}
	var visit func(*unit)
	visit = func(u *unit) {
		for next := range u.after {
			if next.level <= limit && !reached[next] {
				reached[next] = true
				visit(next)
			}
		}
	}
	visit(u)
	return slices.ContainsFunc(targets, func(target *unit) bool { return reached[target] })
}

// raise restores the order of levels after u has gained a predecessor.
func raise(u *unit) {
	if level := u.earliest(nil); level > u.level {
		u.level = level
		for next := range u.after {
			raise(next)
		}
	}
}

func (c *compilation) copyUnit(update stateUpdate) *unit {
	at := index.Var(kernel.ParallelVar(0), update.state.Len)
	stage := &kernel.Stage{
		Parallel: ir.Shape{update.state.Len},
		Stores:   []kernel.Store{{Buffer: update.state, Index: at, Value: c.load(update.next, at, nil)}},
	}
	return newUnit(kernel.Step{Stages: []*kernel.Stage{stage}})
}
