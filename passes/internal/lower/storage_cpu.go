package lower

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/ir"
)

// storeForCPU stores what a CPU would otherwise compute many times over, a vector pass for each op:
// what overlapping windows read; a convolution's bias and activation, which cost nothing as its
// epilogue; a concat that is read through windows, by a product or in another shape; and the scales of whole sums.
func (s *storageChoice) storeForCPU(use []usage) {
	follows := make([]bool, len(s.graph.Nodes)) // elementwise, from a product over places
	for _, n := range s.graph.Nodes {
		u := use[n.ID]
		switch {
		case n.Op == ir.OpDot:
			follows[n.ID] = len(n.Shape) > 3
		case n.Op == ir.OpWindow:
			x := beneathViews(n.Args[0])
			s.stored[x.ID] = s.stored[x.ID] || isComputed(x) && n.Shape.Len() > n.Args[0].Shape.Len()
		case n.Op == ir.OpReshape:
			follows[n.ID] = follows[n.Args[0].ID]
			if joined := n.Args[0]; joined.Op == ir.OpConcat && len(joined.Shape) > 3 && joined.Axis == len(joined.Shape)-1 {
				s.stored[joined.ID] = true
			}
		case n.Op == ir.OpConcat && len(n.Shape) > 3:
			s.stored[n.ID] = s.stored[n.ID] || u.tiled || u.repeated
		case n.Op == ir.OpMul && n.Args[0].Op == ir.OpCast && n.Args[0].Args[0].DType == ir.I32 && n.Args[1].Op == ir.OpBroadcast && len(n.Shape) <= 3:
			scales := beneathViews(n.Args[1])
			s.stored[scales.ID] = s.stored[scales.ID] || isComputed(scales) && scales.Shape.Len() > 1
		case n.Op.IsElementwise() && slices.ContainsFunc(n.Args, func(arg *ir.Node) bool { return follows[arg.ID] }):
			follows[n.ID] = true
			s.stored[n.ID] = s.stored[n.ID] || n.DType.IsFloat() && (u.count > 1 || u.repeated)
		}
	}
}

// hasOwnParts reports whether n is a stored concat on a CPU whose parts nothing else reads, so that they can be made in place.
func (s *scope) hasOwnParts(n *ir.Node) bool {
	if n.Op != ir.OpConcat || s.Target.IsGPU() || s.graph != s.Graph || !s.stored[n.ID] || s.buffers[n.ID] != nil || len(n.Shape) <= 3 {
		return false
	}
	if s.users == nil {
		s.users = make([]int, len(s.graph.Nodes))
		for _, user := range s.graph.Nodes {
			for _, arg := range user.Args {
				s.users[arg.ID]++
			}
		}
		for _, root := range s.graph.Roots() {
			s.users[root.ID] = -1
		}
	}
	return s.users[n.ID] > 0 && !slices.ContainsFunc(n.Args, func(part *ir.Node) bool { return s.users[part.ID] != 1 })
}

func (s *scope) storeOwnParts(n *ir.Node) {
	b := s.bufferFor(n)
	b.InParts = true
	s.copyEachPart(n, b, func(at []index.Expr) index.Expr { return index.Flatten(at, n.Shape) })
}
