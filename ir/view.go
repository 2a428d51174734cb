package ir

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
)

// SourceIndex defines a view: where guard holds, the view's element at the coordinates
// `at` is the element of Args[arg] at `from`. Where no argument's guard holds, it is Value.
func (n *Node) SourceIndex(arg int, at []index.Expr) (from []index.Expr, guard index.Guard) {
	source := n.Args[arg].Shape
	from = slices.Clone(at)
	switch n.Op {
	case OpReshape:
		from = index.Reshape(at, n.Shape, source)
	case OpPermute:
		for i, axis := range n.Axes {
			from[axis] = at[i]
		}
	case OpBroadcast:
		for axis, extent := range source {
			if extent == 1 {
				from[axis] = index.Expr{}
			}
		}
	case OpSlice:
		from[n.Axis] = at[n.Axis].Times(n.Step).Plus(n.Start)
	case OpFlip:
		from[n.Axis] = at[n.Axis].Times(-1).Plus(source[n.Axis] - 1)
	case OpWindow:
		from = from[:len(source)]
		from[n.Axis] = at[n.Axis].Times(n.Step).Add(at[len(source)].Times(n.Dilation))
	case OpPad:
		from[n.Axis], guard = unstride(at[n.Axis].Plus(-n.Start), n.Step, source[n.Axis])
	case OpUnwindow:
		from[n.Axis], guard = unstride(at[n.Axis].Sub(at[len(at)-1].Times(n.Dilation)), n.Step, source[n.Axis])
	case OpConcat:
		start := 0
		for _, earlier := range n.Args[:arg] {
			start += earlier.Shape[n.Axis]
		}
		from[n.Axis], guard = unstride(at[n.Axis].Plus(-start), 1, source[n.Axis])
	}
	return from, guard
}

// unstride solves i*step = offset for i in [0, extent).
func unstride(offset index.Expr, step, extent int) (index.Expr, index.Guard) {
	i := offset.Div(step)
	guard := index.Guard{}.And(i, extent).And(offset.Mod(step), 1)
	if extent == 1 {
		return index.Expr{}, guard
	}
	return i, guard
}
