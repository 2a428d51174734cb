package nn

import (
	"strconv"

	"github.com/nnc-compiler/nnc/ir"
)

// Recurrent holds the arguments of an LSTM or a GRU over [batch, time, features].
type Recurrent struct {
	Hidden        int
	Layers        int // at least 1
	Bidirectional bool
	NoBias        bool
	Dropout       float64 // between layers; pass 0 for inference

	// Lengths, if not nil, holds an integer from 0 to the number of steps for each row.
	// Past its length, a row's output is 0 and its state stands still.
	Lengths *ir.Node
	// H0 and C0 are the first states, [layers*directions, batch, hidden], or nil for zeros. A GRU has no C0.
	H0, C0 *ir.Node
}

// maxLayers keeps an absurd num_layers from building a graph without end.
const maxLayers = 1024

// LSTM is the long short-term memory layer. It returns the last layer's output at every
// step, [batch, time, directions*hidden], and the final states in the shape of r.H0.
func LSTM(b *ir.Builder, x *ir.Node, r Recurrent) (y, h, c *ir.Node) {
	y, states := r.stack(b, "lstm", x, 4, lstmCell, r.H0, r.C0)
	return y, states[0], states[1]
}

// GRU is the gated recurrent unit layer. Its results are like those of LSTM.
func GRU(b *ir.Builder, x *ir.Node, r Recurrent) (y, h *ir.Node) {
	if r.C0 != nil {
		b.Failf("a gru has no cell state; remove c0")
	}
	y, states := r.stack(b, "gru", x, 3, gruCell, r.H0)
	return y, states[0]
}

// recurrentWeights are those of one layer in one direction. The biases may be nil.
type recurrentWeights struct{ input, hidden, inputBias, hiddenBias *ir.Node }

// cellMaker projects the whole input sequence, and returns it with the cell that consumes it.
type cellMaker func(b *ir.Builder, x *ir.Node, w recurrentWeights) (*ir.Node, ir.Cell)

// gate returns the i-th of the blocks of the given width in [batch, gates*width].
func gate(b *ir.Builder, gates *ir.Node, i, width int) *ir.Node {
	return b.Slice(gates, 1, i*width, (i+1)*width, 1)
}

func lstmCell(b *ir.Builder, x *ir.Node, w recurrentWeights) (*ir.Node, ir.Cell) {
	width, bias := w.hidden.Shape[1], w.inputBias
	if bias != nil {
		bias = b.Add(bias, w.hiddenBias)
	}
	return Affine(b, x, w.input, bias), func(b *ir.Builder, _ *ir.Node, states, steps []*ir.Node) (next, outputs []*ir.Node) {
		gates := b.Add(Affine(b, states[0], w.hidden, nil), steps[0])
		activated := func(op ir.Op, i int) *ir.Node { return b.Apply(op, gate(b, gates, i, width)) }
		input, forget, candidate, output := activated(ir.OpSigmoid, 0), activated(ir.OpSigmoid, 1), activated(ir.OpTanh, 2), activated(ir.OpSigmoid, 3)
		c := b.Add(b.Mul(forget, states[1]), b.Mul(input, candidate))
		next = []*ir.Node{b.Mul(output, b.Apply(ir.OpTanh, c)), c}
		return next, next[:1]
	}
}

func gruCell(b *ir.Builder, x *ir.Node, w recurrentWeights) (*ir.Node, ir.Cell) {
	width := w.hidden.Shape[1]
	return Affine(b, x, w.input, w.inputBias), func(b *ir.Builder, _ *ir.Node, states, steps []*ir.Node) (next, outputs []*ir.Node) {
		h, x := states[0], steps[0]
		gates := Affine(b, h, w.hidden, w.hiddenBias)
		opening := func(i int) *ir.Node {
			return b.Apply(ir.OpSigmoid, b.Add(gate(b, gates, i, width), gate(b, x, i, width)))
		}
		reset, update := opening(0), opening(1)
		candidate := b.Apply(ir.OpTanh, b.Add(gate(b, x, 2, width), b.Mul(reset, gate(b, gates, 2, width))))
		next = []*ir.Node{b.Add(candidate, b.Mul(update, b.Sub(h, candidate)))}
		return next, next
	}
}

// stack builds every layer and direction. first has an entry, which may be nil, for each state.
func (r Recurrent) stack(b *ir.Builder, op string, x *ir.Node, gates int, newCell cellMaker, first ...*ir.Node) (y *ir.Node, final []*ir.Node) {
	suffixes := []string{""}
	if r.Bidirectional {
		suffixes = append(suffixes, "_reverse")
	}
	r.check(b, op, x, len(suffixes), first)
	parts := make([][]*ir.Node, len(first))
	for layer := 0; layer < r.Layers && b.Err() == nil; layer++ {
		if layer > 0 {
			x = Dropout(b, x, r.Dropout)
		}
		var outputs []*ir.Node
		for direction, suffix := range suffixes {
			weights := r.declare(b, x, gates, "_l"+strconv.Itoa(layer)+suffix)
			if b.Err() != nil {
				break
			}
			states := make([]*ir.Node, len(first))
			for i, given := range first {
				if given == nil {
					states[i] = b.Full(x.DType, 0, x.Shape[0], r.Hidden)
				} else {
					states[i] = Select(b, given, 0, layer*len(suffixes)+direction)
				}
			}
			projected, cell := newCell(b, x, weights)
			loop := ir.Loop{Length: x.Shape[1], Reverse: direction == 1, Carries: states, Sequences: []*ir.Node{projected}}
			last, stacked := Scan(b, loop, r.Lengths, cell)
			outputs = append(outputs, stacked...)
			for i, state := range last {
				parts[i] = append(parts[i], b.Reshape(state, 1, x.Shape[0], r.Hidden))
			}
		}
		x = joined(b, 2, outputs)
	}
	for _, states := range parts {
		final = append(final, joined(b, 0, states))
	}
	if b.Err() != nil {
		return failed(b), final
	}
	return x, final
}

func joined(b *ir.Builder, axis int, parts []*ir.Node) *ir.Node {
	if len(parts) == 1 {
		return parts[0]
	}
	return b.Concat(axis, parts...)
}

func (r Recurrent) check(b *ir.Builder, op string, x *ir.Node, directions int, first []*ir.Node) {
	switch probability := r.Dropout >= 0 && r.Dropout <= 1; {
	case !floating(b, op, x, 0):
	case len(x.Shape) != 3:
		b.Failf("%s needs an input of [batch, time, features], not %v; add a reshape", op, x.Shape)
	case r.Hidden < 1 || r.Hidden > 1<<20 || r.Layers < 1 || r.Layers > maxLayers:
		b.Failf("hidden_size must be from 1 to 2^20 and num_layers from 1 to %d, not %d and %d", maxLayers, r.Hidden, r.Layers)
	case !probability:
		b.Failf("the probability %v must be between 0 and 1", r.Dropout)
	default:
		want := ir.Type{DType: x.DType, Shape: ir.Shape{r.Layers * directions, x.Shape[0], r.Hidden}}
		for i, state := range first {
			if state != nil && !state.Equal(want) {
				b.Failf("%s must be %v (layers * directions, batch, hidden_size), not %v", [...]string{"h0", "c0"}[i], want, state.Type)
			}
		}
	}
}

func (r Recurrent) declare(b *ir.Builder, x *ir.Node, gates int, suffix string) (w recurrentWeights) {
	init, rows := byFanIn(r.Hidden), gates*r.Hidden
	if b.Err() != nil {
		return w
	}
	w.input, w.hidden = param(b, "weight_ih"+suffix, init, x.DType, rows, x.Shape[2]), param(b, "weight_hh"+suffix, init, x.DType, rows, r.Hidden)
	if !r.NoBias {
		w.inputBias, w.hiddenBias = param(b, "bias_ih"+suffix, init, x.DType, rows), param(b, "bias_hh"+suffix, init, x.DType, rows)
	}
	return w
}

// Scan is ir.Builder.Scan with a length for each row, unless lengths is nil. Past its length
// a row's carries stand still and its outputs are 0, so in reverse it starts at its own last step.
// Every carry and output then needs the batch as its first axis. After a mistake both lists are nil.
func Scan(b *ir.Builder, loop ir.Loop, lengths *ir.Node, cell ir.Cell) (last, stacked []*ir.Node) {
	if lengths == nil {
		return b.Scan(loop, cell)
	}
	lengths = b.Check(lengths, 0, loop.Length+1)
	return b.Scan(loop, func(b *ir.Builder, position *ir.Node, carries, steps []*ir.Node) (next, outputs []*ir.Node) {
		moved, given := cell(b, position, carries, steps)
		if len(moved) != len(carries) || !usable(b, moved...) || !usable(b, given...) {
			return moved, given
		}
		running := b.Apply(ir.OpLt, position, lengths)
		ifRunning := func(value, otherwise *ir.Node) *ir.Node {
			if len(value.Shape) == 0 || !lengths.Shape.Equal(value.Shape[:1]) {
				return b.Failf("lengths must have one entry for each row of %v, not shape %v", value.Shape, lengths.Shape)
			}
			return b.Where(b.Reshape(running, ones(len(value.Shape)).With(0, value.Shape[0])...), value, otherwise)
		}
		for i, value := range moved {
			if value.Equal(carries[i].Type) { // otherwise b.Scan reports it
				value = ifRunning(value, carries[i])
			}
			next = append(next, value)
		}
		for _, value := range given {
			outputs = append(outputs, ifRunning(value, like(b, value, 0)))
		}
		return next, outputs
	})
}
