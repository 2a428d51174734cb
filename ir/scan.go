package ir

import (
	"slices"
	"strconv"
)

// Scan is a loop over time. Its node's Args are first values of carries, sequences,
// then invariants. Its results are the last carries, then each per-step output stacked.
//
// Body has no state and no scan. Its inputs are the I64 position in time, then one for
// each of the Args, with a sequence cut down to that position. Its outputs are the
// next carries, then the per-step outputs.
type Scan struct {
	Body      *Graph
	Carries   int
	Sequences int
	Length    int
	Reverse   bool // run from the last position to the first; outputs keep their positions
}

// TimeAxis returns where time stands in a sequence of steps that have the given shape:
// after the batch axis, or first for scalars.
func TimeAxis(step Shape) int { return min(1, len(step)) }

// Stacked returns the type of a sequence of length steps of type t.
func Stacked(t Type, length int) Type {
	return Type{t.DType, slices.Insert(slices.Clone(t.Shape), TimeAxis(t.Shape), length)}
}

// ResultType returns the type of the scan's i-th result.
func (s *Scan) ResultType(i int) Type {
	t := s.Body.Outputs[i].Node.Type
	if i < s.Carries {
		return t
	}
	return Stacked(t, s.Length)
}

// Loop says what Builder.Scan runs over.
type Loop struct {
	Length    int
	Reverse   bool
	Carries   []*Node // first values
	Sequences []*Node // each has Length on its TimeAxis
}

// Cell builds one step of a scan on its own builder, and returns the next carries and
// the step's outputs. It may use any node of the enclosing graph.
type Cell func(b *Builder, position *Node, carries, steps []*Node) (next, outputs []*Node)

type scanBody struct {
	invariants []*Node
	captured   map[*Node]*Node
}

// Scan runs cell over time, and returns the last carries and the stacked outputs.
// After a mistake both lists are nil.
func (b *Builder) Scan(loop Loop, cell Cell) (last, stacked []*Node) {
	if b.body != nil {
		b.Failf("a scan cannot stand inside another scan")
	}
	if !b.usable(loop.Carries...) || !b.usable(loop.Sequences...) {
		return nil, nil
	}
	origin := b.origin
	inner := &Builder{session: b.session, body: &scanBody{captured: map[*Node]*Node{}}}
	position := inner.bodyInput(Type{DType: I64})
	var carries, steps []*Node
	for _, first := range loop.Carries {
		carries = append(carries, inner.bodyInput(first.Type))
	}
	for _, sequence := range loop.Sequences {
		if len(sequence.Shape) == 0 {
			b.Failf("a scalar cannot be a sequence")
			return nil, nil
		}
		axis := TimeAxis(sequence.Shape[1:])
		steps = append(steps, inner.bodyInput(Type{sequence.DType, slices.Delete(slices.Clone(sequence.Shape), axis, axis+1)}))
	}
	next, outputs := cell(inner, position, carries, steps)
	b.origin = origin
	if len(next) != len(carries) {
		b.Failf("the scan has %d carries, but its body returns %d", len(carries), len(next))
	}
	for i, n := range slices.Concat(next, outputs) {
		inner.Output("out"+strconv.Itoa(i), n)
	}
	scan := &Scan{Body: &inner.graph, Carries: len(carries), Sequences: len(steps), Length: loop.Length, Reverse: loop.Reverse}
	node := b.Emit(OpScan, Type{}, Attrs{Scan: scan}, slices.Concat(loop.Carries, loop.Sequences, inner.body.invariants)...)
	if b.err != nil {
		return nil, nil
	}
	results := make([]*Node, len(scan.Body.Outputs))
	for i := range results {
		results[i] = b.Emit(OpResult, scan.ResultType(i), Attrs{Start: i}, node)
	}
	return results[:len(carries):len(carries)], results[len(carries):]
}

func (b *Builder) bodyInput(t Type) *Node {
	return b.addInput("in"+strconv.Itoa(len(b.graph.Inputs)), t)
}

// capture brings a node of the enclosing graph into a scan body.
func (b *Builder) capture(outer *Node) *Node {
	if outer.Op == OpConst && outer.Data == nil {
		return b.Emit(OpConst, outer.Type, outer.Attrs)
	}
	inner, ok := b.body.captured[outer]
	if !ok {
		inner = b.bodyInput(outer.Type)
		b.body.captured[outer] = inner
		b.body.invariants = append(b.body.invariants, outer)
	}
	return inner
}
