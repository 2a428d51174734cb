package partition

import (
	"cmp"

	"github.com/nnc-compiler/nnc/ir"
)

// mostWaitingScatters bounds the operands of the one scatter that they become.
const mostWaitingScatters = 8

// partSum is a sum over the parts so far. A scatter passes over its whole table, so while its terms are much
// smaller than that, it waits for those of later parts, and the compiler joins them:
//
//	(dW0 + scatter(x0)) + (dW1 + scatter(x1))    becomes    (dW0 + dW1) + (scatter(x0) + scatter(x1))
type partSum struct {
	dense    *ir.Node
	scatters []*ir.Node
	bytes    int // of their terms
}

func (s *partSum) add(b *ir.Builder, term *ir.Node) {
	switch {
	case term.Op == ir.OpAdd && (term.Args[0].Op == ir.OpScatterAdd || term.Args[1].Op == ir.OpScatterAdd):
		s.add(b, term.Args[0])
		s.add(b, term.Args[1])
	case term.Op == ir.OpScatterAdd:
		s.scatters, s.bytes = append(s.scatters, term), s.bytes+term.Args[0].Bytes()
		if len(s.scatters) == mostWaitingScatters || 2*s.bytes > term.Bytes() {
			s.value(b)
		}
	default:
		s.dense = plus(b, s.dense, term)
	}
}

// value returns the sum, or nil if it has no term. The scatters that wait run in the builder's phase.
func (s *partSum) value(b *ir.Builder) *ir.Node {
	var joined *ir.Node
	for _, scatter := range s.scatters {
		joined = plus(b, joined, b.Emit(scatter.Op, scatter.Type, scatter.Attrs, scatter.Args...))
	}
	*s = partSum{dense: plus(b, s.dense, joined)}
	return s.dense
}

// plus takes nil for 0.
func plus(b *ir.Builder, x, y *ir.Node) *ir.Node {
	if x == nil || y == nil {
		return cmp.Or(x, y)
	}
	return b.Add(x, y)
}
