// Package graphopt holds the passes that turn a graph into a cheaper graph.
package graphopt

import (
	"math"
	"slices"
	"strconv"

	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// widestConcat bounds the operands of one concat, and so the buffers that one kernel reads.
const widestConcat = 16

// Simplify folds constants, applies identities that keep every bit of the result, shares
// equal nodes and drops dead ones. Afterwards no live node is OpCustom or has an empty operand.
// Random draws are never folded, and those of different sites are never equal.
//
//	exp(broadcast(x)) * 1    becomes    broadcast(exp(x))
func Simplify(g *ir.Graph) (*ir.Graph, error) {
	s := &simplifier{known: map[string]*ir.Node{}, users: countUsers(g)}
	g, err := ir.Rewrite(g, func(b *ir.Builder, n *ir.Node, args []*ir.Node) *ir.Node {
		s.Builder, s.original = b, n
		switch {
		case n.Op == ir.OpScan:
			return s.scan(n, args)
		case n.Op == ir.OpPermute && args[0].Op == ir.OpDot && n.Args[0].Op == ir.OpDot && s.users[n.Args[0].ID] == 1 && !isChannelsLast(args[0]) && !endsInChannels(args[0]):
			return s.permutedDot(n, args[0])
		}
		return s.emit(n.Op, n.Type, n.Attrs, args...)
	})
	if err != nil {
		return nil, err
	}
	return ir.Rewrite(g, ir.Copy)
}

// countUsers counts, by ID, the operands and roots that each node is.
func countUsers(g *ir.Graph) []int {
	users := make([]int, len(g.Nodes))
	for _, n := range g.Nodes {
		for _, arg := range n.Args {
			users[arg.ID]++
		}
	}
	for _, root := range g.Roots() {
		users[root.ID]++
	}
	return users
}

type simplifier struct {
	*ir.Builder
	known    map[string]*ir.Node
	users    []int
	original *ir.Node // that is being replaced
}

func byPhase(a, b *ir.Node) int { return a.Phase - b.Phase }

// emit returns the simplest node that it knows for the operation.
func (s *simplifier) emit(op ir.Op, t ir.Type, attrs ir.Attrs, args ...*ir.Node) *ir.Node {
	n := &ir.Node{Op: op, Type: t, Attrs: attrs, Args: args}
	if s.Err() != nil {
		return s.Emit(op, t, attrs, args...)
	}
	if simpler := s.simpler(n); simpler != nil {
		return simpler
	}
	key := op.String() + " " + t.String() + " " + n.AttrText()
	for _, arg := range args {
		key += " " + strconv.Itoa(arg.ID)
	}
	if len(args) > 0 {
		key += " @" + strconv.Itoa(slices.MaxFunc(append([]*ir.Node{s.original}, args...), byPhase).Phase)
	}
	if s.known[key] == nil {
		s.known[key] = s.Emit(op, t, attrs, args...)
	}
	return s.known[key]
}

func (s *simplifier) full(t ir.Type, value ir.Scalar) *ir.Node {
	return s.emit(ir.OpConst, t, ir.Attrs{Value: value})
}

// simpler returns a replacement for n, which is not yet in the graph, or nil.
func (s *simplifier) simpler(n *ir.Node) *ir.Node {
	switch {
	case pass.IsUniform(n):
		return nil
	case pass.IsEmpty(n):
		return s.full(n.Type, ir.Scalar{})
	case n.Op == ir.OpCustom:
		return n.Args[0]
	case n.Op == ir.OpConst && n.Shape.Len() == 1:
		return s.full(n.Type, n.Data.At(0))
	case n.Op == ir.OpConcat:
		return s.concat(n)
	case n.Op == ir.OpReduce && pass.IsEmpty(n.Args[0]):
		return s.full(n.Type, n.Combine.Identity(n.DType))
	case slices.ContainsFunc(n.Args, pass.IsEmpty): // padding around nothing, or a sum of nothing
		return s.full(n.Type, n.Value)
	case n.Op == ir.OpReduce && n.Shape.Equal(n.Args[0].Shape):
		return n.Args[0]
	case n.Op == ir.OpCheck && alreadyInRange(n, n.Args[0]):
		return n.Args[0]
	case n.Op.IsView():
		return s.view(n, n.Args[0])
	case n.Op.IsElementwise():
		if simpler := s.identity(n, n.Args[0], n.Args[len(n.Args)-1]); simpler != nil {
			return simpler
		}
		return s.beforeBroadcast(n)
	}
	return nil
}

func alreadyInRange(check, x *ir.Node) bool {
	for x.Op == ir.OpReshape || x.Op == ir.OpBroadcast {
		x = x.Args[0]
	}
	return x.Op == ir.OpCheck && x.Start >= check.Start && x.Stop <= check.Stop
}

func (s *simplifier) concat(n *ir.Node) *ir.Node {
	parts := slices.DeleteFunc(slices.Clone(n.Args), pass.IsEmpty)
	if len(parts) > widestConcat {
		var joined []*ir.Node
		for group := range slices.Chunk(parts, widestConcat) {
			extent := 0
			for _, part := range group {
				extent += part.Shape[n.Axis]
			}
			joined = append(joined, s.emit(ir.OpConcat, ir.Type{DType: n.DType, Shape: n.Shape.With(n.Axis, extent)}, n.Attrs, group...))
		}
		parts = joined
	}
	switch len(parts) {
	case 1:
		return parts[0]
	case len(n.Args):
		return nil
	}
	return s.emit(ir.OpConcat, n.Type, n.Attrs, parts...)
}

func (s *simplifier) view(n, x *ir.Node) *ir.Node {
	fills := n.Op == ir.OpPad || n.Op == ir.OpUnwindow
	switch {
	case pass.IsUniform(x) && (!fills || x.DType.Format(x.Value) == x.DType.Format(n.Value)):
		return s.full(n.Type, x.Value)
	case n.Op == ir.OpPermute && slices.IsSorted(n.Axes):
		return x
	case n.Op == ir.OpPermute && x.Op == ir.OpPermute:
		axes := make([]int, len(n.Axes))
		for i, axis := range n.Axes {
			axes[i] = x.Axes[axis]
		}
		return s.emit(ir.OpPermute, n.Type, ir.Attrs{Axes: axes}, x.Args[0])
	case n.Op == ir.OpPermute || n.Op == ir.OpFlip || n.Op == ir.OpUnwindow:
		return nil
	case n.Shape.Equal(x.Shape):
		return x
	case n.Op == x.Op && (n.Op == ir.OpReshape || n.Op == ir.OpBroadcast):
		return s.emit(n.Op, n.Type, n.Attrs, x.Args[0])
	}
	return nil
}

// identity folds and shortens an elementwise node whose first and last operands are x and y.
func (s *simplifier) identity(n, x, y *ir.Node) *ir.Node {
	if !slices.ContainsFunc(n.Args, func(arg *ir.Node) bool { return !pass.IsUniform(arg) }) {
		values := make([]ir.Scalar, len(n.Args))
		for i, arg := range n.Args {
			values[i] = arg.Value
		}
		return s.full(n.Type, n.Op.Eval(n.DType, y.DType, values...))
	}
	apply := func(op ir.Op, args ...*ir.Node) *ir.Node { return s.emit(op, n.Type, ir.Attrs{}, args...) }
	switch op := n.Op; {
	case op == ir.OpWhere && pass.IsUniform(x):
		return n.Args[2-x.Value.I]
	case op == ir.OpCast && x.DType == n.DType,
		pass.Is(y, 1) && (op == ir.OpMul || op == ir.OpDiv || op == ir.OpPow || op == ir.OpAnd && n.DType == ir.Bool),
		pass.Is(y, 0) && (op == ir.OpSub || op == ir.OpAdd && n.DType.IsInteger()):
		return x
	case op == ir.OpMul && pass.Is(x, 1), op == ir.OpWhere && n.Args[1] == y:
		return y
	case op == ir.OpNeg && x.Op == ir.OpNeg,
		op == ir.OpCast && x.Op == ir.OpCast && x.Args[0].DType == n.DType && x.DType == n.DType.Accumulator():
		return x.Args[0]
	case op == ir.OpPow && pass.Is(y, 2):
		return apply(ir.OpMul, x, x)
	case op == ir.OpDiv && pass.IsUniform(y) && n.DType.IsFloat():
		inverse := n.DType.FromFloat(1 / y.Value.F)
		if fraction, _ := math.Frexp(y.Value.F); fraction == 0.5 && inverse.F*y.Value.F == 1 {
			return apply(ir.OpMul, x, s.full(n.Type, inverse))
		}
	}
	return nil
}

// beforeBroadcast computes an op of broadcast operands on fewer elements, and broadcasts the result.
func (s *simplifier) beforeBroadcast(n *ir.Node) *ir.Node {
	var small ir.Shape
	for _, arg := range n.Args {
		if arg.Op == ir.OpBroadcast {
			small, _ = ir.BroadcastShapes(small, arg.Args[0].Shape)
		} else if !pass.IsUniform(arg) {
			return nil
		}
	}
	if small.Equal(n.Shape) {
		return nil
	}
	args := make([]*ir.Node, len(n.Args))
	for i, arg := range n.Args {
		if t := (ir.Type{DType: arg.DType, Shape: small}); pass.IsUniform(arg) {
			args[i] = s.full(t, arg.Value)
		} else {
			args[i] = s.emit(ir.OpBroadcast, t, ir.Attrs{}, arg.Args[0])
		}
	}
	return s.emit(ir.OpBroadcast, n.Type, ir.Attrs{}, s.emit(n.Op, ir.Type{DType: n.DType, Shape: small}, n.Attrs, args...))
}

// permutedDot has the product write its axes in the permuted order.
func (s *simplifier) permutedDot(permute, dot *ir.Node) *ir.Node {
	var labels [2][]int
	for side := range labels {
		for _, label := range dot.Labels[side] {
			if label < len(permute.Axes) {
				label = slices.Index(permute.Axes, label)
			}
			labels[side] = append(labels[side], label)
		}
	}
	s.Named(dot.Origin)
	return s.emit(ir.OpDot, permute.Type, ir.Attrs{Labels: labels}, dot.Args...)
}

func (s *simplifier) scan(n *ir.Node, args []*ir.Node) *ir.Node {
	scan := *n.Scan
	body, err := Simplify(scan.Body)
	if err != nil {
		return s.Failf("%w", err)
	}
	scan.Body = body
	return s.Emit(ir.OpScan, n.Type, ir.Attrs{Scan: &scan}, args...)
}
