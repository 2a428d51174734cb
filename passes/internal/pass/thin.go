package pass

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel/thin"
	"github.com/nnc-compiler/nnc/ir"
)

// mostWideningNodes bounds the arithmetic between a packed weight and its product.
const mostWideningNodes = 48

// ThinProduct is a product of a few rows with a packed weight; see package thin.
type ThinProduct struct {
	Side     int        // of the weight
	Widening []*ir.Node // what lies between it and its state
}

// IsFrozen reports whether a state has no next value, and is none that an optimizer could write in another plan.
func IsFrozen(s ir.State) bool {
	return s.Next == nil && (s.Role != ir.Parameter || !s.Node.DType.IsFloat())
}

// ThinProducts finds the graph's thin products. A packed weight is narrow, and frozen state or a constant.
func (s *State) ThinProducts() map[*ir.Node]ThinProduct {
	most := thin.MostRows(s.Target, s.Precision)
	if s.NoFuse || most == 0 {
		return nil
	}
	frozen := map[*ir.Node]bool{}
	for _, state := range s.Graph.States {
		frozen[state.Node] = IsFrozen(state)
	}
	products := map[*ir.Node]ThinProduct{}
	for _, n := range s.Graph.Nodes {
		if n.Op != ir.OpDot || n.DType != ir.F32 || IsEmpty(n) || len(n.DotExtents()) != len(n.Shape)+1 {
			continue
		}
		batch, rows, cols, _ := DotSizes(n)
		for side, others := range [2]int{cols, rows} {
			if batch > 1 || others > most || !endsIn(n.Args[side], slices.Index(n.Labels[side], len(n.Shape))) {
				continue
			}
			if nodes, ok := widening(n.Args[side], frozen); ok {
				products[n] = ThinProduct{side, nodes}
			}
		}
	}
	return products
}

// endsIn reports whether an axis of a matrix is the last one beneath its permutations.
func endsIn(matrix *ir.Node, axis int) bool {
	for ; matrix.Op == ir.OpPermute; matrix = matrix.Args[0] {
		axis = matrix.Axes[axis]
	}
	return len(matrix.Shape) == 2 && axis == 1
}

// widening lists the nodes that compute a weight, if it is an elementwise function of narrow ones that never change.
func widening(weight *ir.Node, frozen map[*ir.Node]bool) (nodes []*ir.Node, ok bool) {
	nodes = []*ir.Node{weight}
	for i := 0; i < len(nodes); i++ {
		switch n := nodes[i]; {
		case len(nodes) > mostWideningNodes:
			return nil, false
		case n.Op.IsView() || n.Op.IsElementwise():
			nodes = Union(nodes, n.Args...)
		case n.Op == ir.OpState && 4*n.Shape.Len() < weight.Shape.Len(), n.Op == ir.OpIota, IsUniform(n): // such as scales
		case frozen[n] || n.Op == ir.OpConst:
			ok = ok || n.DType.Size() <= 2 && 2*n.Shape.Len() >= weight.Shape.Len()
		default:
			return nil, false
		}
	}
	return nodes, ok
}
