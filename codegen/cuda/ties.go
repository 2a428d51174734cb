package cuda

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// shortcut is a cheaper form of some values, which is exact wherever `tied` is false.
type shortcut struct {
	roots []*kernel.Value
	tied  *kernel.Value
}

// shortcutFor finds the sparse gradient behind a maximum, which is zero but where an element ties
// with that maximum. If the roots need a dropout decision only at such a tie, the shortcut has
// no draw, and its test asks whether either outcome of the draw would make a tie.
func (e *emitter) shortcutFor(roots []*kernel.Value) (shortcut, bool) {
	no, yes := e.pool.Literal(ir.Bool, ir.Scalar{}), e.pool.Literal(ir.Bool, ir.Scalar{I: 1})
	for _, tie := range kernel.Order(roots...) {
		if !isTie(tie) {
			continue
		}
		decisions := slices.DeleteFunc(kernel.Order(tie), func(v *kernel.Value) bool { return !isDecision(v) })
		untied := e.replace(roots, tie, no)
		if len(decisions) != 1 || slices.Contains(kernel.Order(untied...), decisions[0]) {
			continue
		}
		given := func(outcome *kernel.Value) *kernel.Value {
			return e.replace([]*kernel.Value{tie}, decisions[0], outcome)[0]
		}
		return shortcut{untied, e.pool.Apply(ir.OpOr, ir.Bool, given(yes), given(no))}, true
	}
	return shortcut{}, false
}

func isDecision(v *kernel.Value) bool { return v.Kind == kernel.Random && v.Draw.Kind == ir.DrawKeep }

// isTie reports whether v says that one value is not below another, as autodiff tests for a maximum.
func isTie(v *kernel.Value) bool {
	return v.Kind == kernel.Apply && v.Op == ir.OpNot && v.Args[0].Kind == kernel.Apply && v.Args[0].Op == ir.OpLt
}

func (e *emitter) replace(roots []*kernel.Value, old, with *kernel.Value) []*kernel.Value {
	rewrite := e.pool.Rewriter(nil, func(v *kernel.Value) *kernel.Value {
		if v == old {
			return with
		}
		return v
	})
	replaced := make([]*kernel.Value, len(roots))
	for i, root := range roots {
		replaced[i] = rewrite(root)
	}
	return replaced
}
