package lower

import (
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// claimWhole finds the F32 products of differences of bytes, as a quantised model has them, which a CPU
// does with integer instructions. Both operands are read from their bytes, so only those are stored.
func (s *scope) claimWhole() {
	s.whole = map[*ir.Node]bool{}
	if s.Target.IsGPU() || s.NoFuse {
		return
	}
	for _, n := range s.graph.Nodes {
		if n.Op != ir.OpDot || n.DType != ir.F32 || n.Shape.Len()*n.Args[0].Shape.Len() == 0 {
			continue
		}
		input, isWhole := overBytes(n.Args[0], true)
		widening, isWeight := overBytes(n.Args[1], true)
		if s.whole[n] = isWhole && isWeight && !pass.IsWindowed(n.Args[0]) && !pass.IsWindowed(n.Args[1]); s.whole[n] {
			for _, step := range append(input, widening...) {
				if s.stored[step.ID] = false; step.Op == ir.OpCast && isComputed(beneathReshapes(step.Args[0])) {
					s.stored[beneathReshapes(step.Args[0]).ID] = true
				}
			}
		}
	}
}

// overBytes reports whether n is bytes as floats, or one such less another, and lists the nodes above the bytes.
func overBytes(n *ir.Node, maySubtract bool) (nodes []*ir.Node, ok bool) {
	switch {
	case n.Op == ir.OpConst && n.Data == nil:
		return nil, n.Value.F == float64(int16(n.Value.F)) && n.Value.F >= -128 && n.Value.F <= 255
	case n.Op == ir.OpCast:
		return []*ir.Node{n}, n.Args[0].DType == ir.I8 || n.Args[0].DType == ir.U8
	case n.Op == ir.OpReshape || n.Op == ir.OpPermute || n.Op == ir.OpBroadcast:
		nodes, ok = overBytes(n.Args[0], maySubtract)
		return append(nodes, n), ok
	case n.Op == ir.OpSub && maySubtract:
		nodes, ok = overBytes(n.Args[0], false)
		zero, isWhole := overBytes(n.Args[1], false)
		return append(append(nodes, zero...), n), ok && isWhole
	}
	return nil, false
}

func (s *scope) wholeStage(n *ir.Node) *kernel.Stage {
	stage := s.stageFor(n)
	stage.Product.Whole = true
	return stage
}
