package cuda

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// sparseSums lets the sums of the gradient behind a row's maximum skip their pass. Their terms are zero
// but at a tie, so the maximum's pass notes where each thread met its own maximum, and later only the
// threads whose own is the row's look there again. Terms of the form 0 * x, which keep a NaN
// or an infinity in x from being lost, are added up in the maximum's pass.
type sparseSums struct {
	maximum *kernel.Stage
	peak    string             // names a thread's Peak
	untied  []kernel.Reduction // the terms 0 * x
	names   []string           // of a thread's sums of those
	users   map[*kernel.Stage]sparseUser
	layout  *reduction // of the maximum, once it is written in a way that the others can share
}

type sparseUser struct {
	rowMaximum *kernel.Value
	starts     []string // for each reduction, a thread's sum before its ties
}

// findSparseSums looks for them among the stages of a task that reduces each row to one value, and declares their variables.
func (e *emitter) findSparseSums(l *rowLayout, stages []*kernel.Stage) {
	for i, s := range stages {
		if s.Skeleton != kernel.Reduce || len(s.Reductions) != 1 || s.Reductions[0].Combine != ir.OpMax || e.sparse[s] != nil ||
			s.Reduced.Len() < 4*threads || l.count(s) != 1 {
			continue
		}
		group := &sparseSums{maximum: s, users: map[*kernel.Stage]sparseUser{}}
		for _, later := range stages[i+1:] {
			if e.sparse[later] == nil && e.joinSparseSums(group, later, l.Stages()) {
				e.sparse[s], e.sparse[later] = group, group
			}
		}
		if len(group.users) > 0 {
			group.peak = e.newName("peak")
			d := s.Reductions[0].Value.DType
			e.line("Peak<%s> %s = {%s};", valueType(d), group.peak, literal(d, ir.OpMax.Identity(d)))
		}
	}
}

func (e *emitter) joinSparseSums(group *sparseSums, s *kernel.Stage, task []*kernel.Stage) bool {
	first := group.maximum
	if s.Skeleton != kernel.Reduce || !s.Parallel.Equal(first.Parallel) || !s.Reduced.Equal(first.Reduced) {
		return false
	}
	own := e.pool.Rewriter(nil, nil)
	var terms []*kernel.Value
	for _, r := range s.Reductions {
		if terms = append(terms, own(r.Value)); r.Combine != ir.OpAdd {
			return false
		}
	}
	isRowMaximum := func(v *kernel.Value) bool {
		return v.Kind == kernel.Load && len(v.Args)+len(v.Guard) == 0 && slices.ContainsFunc(first.Stores, func(store kernel.Store) bool {
			return store.Value.Kind == kernel.Reduced && store.Buffer == v.Buffer && store.Index.Equal(v.Index)
		})
	}
	values := kernel.Order(terms...)
	at := slices.IndexFunc(values, func(v *kernel.Value) bool {
		return isTie(v) && v.Args[0].Args[0] == own(first.Reductions[0].Value) && isRowMaximum(v.Args[0].Args[1])
	})
	if at < 0 {
		return false
	}
	untied := e.replace(terms, values[at], e.pool.Literal(ir.Bool, ir.Scalar{}))
	if slices.ContainsFunc(untied, func(v *kernel.Value) bool { return !vanishes(v) }) ||
		slices.ContainsFunc(kernel.Order(untied...), func(v *kernel.Value) bool { return v.Kind == kernel.Load && writes(task, v.Buffer) }) {
		return false
	}
	user := sparseUser{rowMaximum: values[at].Args[0].Args[1]}
	for _, term := range untied {
		start := "0"
		if term.Kind != kernel.Literal {
			start = e.newName("untied")
			e.line("%s %s;", valueType(term.DType), start)
			group.untied, group.names = append(group.untied, kernel.Reduction{Combine: ir.OpAdd, Value: term}), append(group.names, start)
		}
		user.starts = append(user.starts, start)
	}
	group.users[s] = user
	return true
}

// vanishes reports whether v is zero wherever it is finite.
func vanishes(v *kernel.Value) bool {
	if v.Kind != kernel.Apply {
		return v.Kind == kernel.Literal && v.Scalar == ir.Scalar{}
	}
	switch v.Op {
	case ir.OpMul:
		return vanishes(v.Args[0]) || vanishes(v.Args[1])
	case ir.OpWhere:
		return vanishes(v.Args[1]) && vanishes(v.Args[2])
	}
	return false
}

func writes(stages []*kernel.Stage, b *kernel.Buffer) bool {
	return slices.ContainsFunc(stages, func(s *kernel.Stage) bool {
		return slices.ContainsFunc(s.Stores, func(store kernel.Store) bool { return store.Buffer == b })
	})
}

// skips reports whether r is one of the sums, and gives each thread the elements that it had in the maximum.
func (group *sparseSums) skips(r reduction) bool {
	if group == nil || group.layout == nil {
		return false
	}
	m := group.layout
	return r.columns == m.columns && r.width == m.width && r.team == m.team && r.skew.Equal(m.skew)
}

// accumulateSparsely is accumulate, for a stage that may be one of some sparse sums.
func (e *emitter) accumulateSparsely(r reduction) {
	group := e.sparse[r.Stage]
	switch {
	case group != nil && group.maximum == r.Stage && !r.columns:
		both, stage := r, *r.Stage
		stage.Reductions, both.Stage, group.layout = slices.Concat(r.Reductions, group.untied), &stage, &r
		e.declareSums(group.untied, 1, 1)
		e.line("const auto lowest = sum0[0];")
		e.accumulate(both, func() {
			e.line("%s.note(sum0[0], turn);", group.peak)
			e.line("sum0[0] = lowest;")
		})
		e.line("sum0[0] = %s.value;", group.peak)
		for i, name := range group.names {
			e.line("%s = sum%d[0];", name, i+1)
		}
	case group.skips(r):
		user := group.users[r.Stage]
		for i, start := range user.starts {
			e.line("sum%d[0] = %s;", i, start)
		}
		e.evaluate([]*kernel.Value{e.pool.Rewriter(r.at(), nil)(user.rowMaximum)}, evaluation{width: 1}, func(names []string) {
			e.line("const auto ties = %s.ties(%s, %d);", group.peak, names[0], r.turns())
		})
		e.line("#pragma unroll 1")
		e.open("for (%s turn = ties.first; turn <= ties.last; turn++)", e.index)
		e.takeTurn(r, nil, false)
		e.close()
	default:
		e.accumulate(r, nil)
	}
}
