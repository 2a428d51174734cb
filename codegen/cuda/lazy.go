package cuda

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// withLazyDraws returns roots in which a dropout decision is drawn only where it can matter.
//
// The gradient behind a maximum is zero but where an element ties with that maximum. If the
// roots do not depend on the decision where the test for a tie is false, it is needed only
// where one of its two outcomes makes the test true. That becomes the draw's fourth argument.
func (e *emitter) withLazyDraws(roots []*kernel.Value) []*kernel.Value {
	isDecision := func(v *kernel.Value) bool { return v.Kind == kernel.Random && v.Draw.Kind == ir.DrawKeep }
	order := kernel.Order(roots...)
	if !slices.ContainsFunc(order, isDecision) {
		return roots
	}
	no, yes := e.pool.Literal(ir.Bool, ir.Scalar{}), e.pool.Literal(ir.Bool, ir.Scalar{I: 1})
	for _, tie := range order {
		if !isTie(tie) {
			continue
		}
		decisions := slices.DeleteFunc(kernel.Order(tie), func(v *kernel.Value) bool { return !isDecision(v) })
		if len(decisions) != 1 || slices.Contains(kernel.Order(e.replace(roots, tie, no)...), decisions[0]) {
			continue
		}
		given := func(outcome *kernel.Value) *kernel.Value {
			return e.replace([]*kernel.Value{tie}, decisions[0], outcome)[0]
		}
		lazy := *decisions[0]
		lazy.Args = append(slices.Clone(lazy.Args), e.pool.Apply(ir.OpOr, ir.Bool, given(yes), given(no)))
		return e.replace(roots, decisions[0], e.pool.Make(lazy))
	}
	return roots
}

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
