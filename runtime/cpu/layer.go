package cpu

import (
	"math"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
	"github.com/nnc-compiler/nnc/runtime/internal/window"
)

// storeBox returns the function that computes and stores the worker's box.
func (c *stageCompiler) storeBox(rows, cols grid) func(*worker) {
	l := c.asLayer(rows, cols)
	if l == nil {
		return c.newNest(sizes(rows, cols), c.stores()).run
	}
	return func(w *worker) {
		for i, cursor := range l.operands {
			w.operands[i] = cursor.matrix(w, 0)
		}
		l.kernel(&w.operands, &l.limits, rows.count(w), cols.count(w))
	}
}

// layer is a stage that stores activation(x*scale + a + b), as most layers do. One kernel then does
// a whole box, where a nest would make a pass for each operand and each step.
type layer struct {
	kernel     simd.Layer
	operands   []*cursor // the destination, x, and those of the others that it has
	scaled     bool
	activation simd.Activation
	limits     simd.Limits
}

// asLayer returns nil if the stage is none.
func (c *stageCompiler) asLayer(rows, cols grid) *layer {
	sinks := c.stores()
	if len(sinks) != 1 || sinks[0].offset != nil || sinks[0].value.DType != ir.F32 || cols.points < 8 || rows.isRagged() || cols.isRagged() {
		return nil
	}
	matrix := func(l location) *cursor {
		row, rowUniform := rows.stride(c.space, l.index)
		col, colUniform := cols.stride(c.space, l.index)
		if l.dtype != ir.F32 || !rowUniform || !colUniform || col != 1 {
			return nil
		}
		return &cursor{address: c.compile(l.index), slot: l.slot, size: 4, scratch: l.scratch, row: row, col: 1}
	}
	operand := func(v *kernel.Value) *cursor {
		if v = c.withoutWholeCasts(v); v.Kind == kernel.Reduced {
			return matrix(c.sums[v.Number])
		} else if c.isPlain(v, ir.F32) {
			return matrix(c.located(v))
		}
		return nil
	}
	// peel takes the last step off x, if that is op with an operand.
	var later []*cursor
	x, activation, limits := findActivation(sinks[0].value)
	peel := func(op ir.Op) bool {
		for side := 1; side >= 0 && isOp(x, op); side-- {
			if o := operand(x.Args[side]); o != nil {
				x, later = x.Args[1-side], append([]*cursor{o}, later...)
				return true
			}
		}
		return false
	}
	addends := 0
	for addends < 2 && peel(ir.OpAdd) {
		addends++
	}
	l := &layer{scaled: peel(ir.OpMul), activation: activation, limits: limits}
	l.kernel, l.operands = c.set.Layer(l.scaled, addends, activation), append([]*cursor{matrix(sinks[0].location), operand(x)}, later...)
	if l.kernel == nil || slices.Contains(l.operands, nil) {
		return nil
	}
	return l
}

// withoutWholeCasts returns the sum of a product of bytes if v takes it to I32 and back, which changes nothing, and otherwise v.
func (c *stageCompiler) withoutWholeCasts(v *kernel.Value) *kernel.Value {
	const longest = 1 << 14 // terms of up to 255², whose sum I32 holds
	if p := c.source.Product; p != nil && p.Whole && c.source.Reduced.Len() <= longest && isOp(v, ir.OpCast) {
		if whole := v.Args[0]; whole.Kind == kernel.Apply && whole.Op == ir.OpCast && whole.DType == ir.I32 && whole.Args[0].Kind == kernel.Reduced && whole.Args[0].Number == 0 {
			return whole.Args[0]
		}
	}
	return v
}

// asOutput returns the function that aims a worker's window.Output at its box, or nil unless the layer adds
// at most a bias and then another buffer to the stage's sums.
func (l *layer) asOutput(kind simd.WindowKind) func(*worker) *window.Output {
	if l == nil || l.scaled || !simd.CanEnd(kind, len(l.operands)-2, l.activation) {
		return nil
	}
	dst, terms := l.operands[0], slices.Clone(l.operands[1:])
	if len(terms) > 1 && terms[1].scratch {
		terms[0], terms[1] = terms[1], terms[0]
	}
	sums, rest := terms[0], terms[1:]
	var bias, addend *cursor
	if len(rest) > 0 && rest[0].row == 0 {
		bias, rest = rest[0], rest[1:]
	}
	if len(rest) > 0 {
		addend, rest = rest[0], rest[1:]
	}
	// Panels may overlap, so nothing may be read where it is written.
	if !sums.scratch || len(rest) > 0 || slices.ContainsFunc(terms[1:], func(c *cursor) bool { return c.scratch || c.slot == dst.slot }) {
		return nil
	}
	var ending simd.Ending
	ending.SetActivation(l.activation, l.limits)
	return func(w *worker) *window.Output {
		if w.output = (window.Output{Ending: ending, Dst: dst.matrix(w, 0)}); bias != nil {
			w.output.Bias = bias.matrix(w, 0)
		}
		if addend != nil {
			w.output.Addend = addend.matrix(w, 0)
		}
		return &w.output
	}
}

func isOp(v *kernel.Value, op ir.Op) bool {
	return v.Kind == kernel.Apply && v.Op == op && v.DType == ir.F32
}

// findActivation returns what v is an activation of.
func findActivation(v *kernel.Value) (*kernel.Value, simd.Activation, simd.Limits) {
	if x, limits := findClamp(v); x != v {
		return x, simd.Clamp, limits
	}
	if x, limits := findGelu(v); x != nil {
		return x, simd.NormalGate, limits
	}
	for side := 0; side < 2 && isOp(v, ir.OpMul); side++ {
		x, gate := v.Args[side], v.Args[1-side]
		if isOp(gate, ir.OpSigmoid) && gate.Args[0] == x {
			return x, simd.SoftGate, simd.Limits{}
		}
		line, limits := findClamp(gate)
		line, limits.Shift = withLiteral(line, ir.OpAdd, negativeZero)
		if line, limits.Slope = withLiteral(line, ir.OpMul, 1); line == x {
			return x, simd.HardGate, limits
		}
	}
	return v, simd.Identity, simd.Limits{}
}

// findGelu returns what v is a GELU of, or nil. Exporters put its half on erf, on 1 + erf or on the result.
func findGelu(v *kernel.Value) (*kernel.Value, simd.Limits) {
	v, gain := withLiteral(v, ir.OpMul, 1)
	for side := 0; side < 2 && isOp(v, ir.OpMul); side++ {
		gate, outer := withLiteral(v.Args[1-side], ir.OpMul, 1)
		gate, shift := withLiteral(gate, ir.OpAdd, 0)
		gate, inner := withLiteral(gate, ir.OpMul, 1)
		if !isOp(gate, ir.OpErf) || shift != inner || outer != 1 && (outer != 0.5 || inner != 1) {
			continue
		}
		x, limits := gate.Args[0], simd.Limits{Slope: 1, Divisor: 1, Height: outer * inner, Gain: gain}
		if isOp(x, ir.OpDiv) && x.Args[1].Kind == kernel.Literal {
			x, limits.Divisor = x.Args[0], float32(x.Args[1].Scalar.F)
		}
		if x != v.Args[side] {
			x, limits.Slope = withLiteral(x, ir.OpMul, 1)
		}
		if x == v.Args[side] {
			return x, limits
		}
	}
	return nil, simd.Limits{}
}

var negativeZero = math.Float32frombits(1 << 31)

// withLiteral takes v apart if it is op of a value and a constant, and else gives v and op's identity.
func withLiteral(v *kernel.Value, op ir.Op, identity float32) (*kernel.Value, float32) {
	for side := 0; side < 2 && isOp(v, op); side++ {
		if v.Args[side].Kind == kernel.Literal {
			return v.Args[1-side], float32(v.Args[side].Scalar.F)
		}
	}
	return v, identity
}

// findClamp takes an upper and then a lower limit off v, as far as it has them.
func findClamp(v *kernel.Value) (*kernel.Value, simd.Limits) {
	limits := simd.Limits{Low: float32(math.Inf(-1)), Zero: negativeZero, High: float32(math.Inf(1))}
	if isLimited(v, 0) {
		v, limits.High = v.Args[2], float32(v.Args[1].Scalar.F)
	}
	if isLimited(v, 1) {
		v, limits.Low = v.Args[2], float32(v.Args[1].Scalar.F)
	} else if isOp(v, ir.OpRelu) {
		v, limits.Low, limits.Zero = v.Args[0], 0, 0
	}
	return v, limits
}

// isLimited matches where(a < b, limit, x), in which a constant limit is on the given side of the comparison.
func isLimited(v *kernel.Value, side int) bool {
	if !isOp(v, ir.OpWhere) || v.Args[0].Kind != kernel.Apply || v.Args[0].Op != ir.OpLt {
		return false
	}
	return v.Args[1].Kind == kernel.Literal && v.Args[0].Args[side] == v.Args[1] && v.Args[0].Args[1-side] == v.Args[2]
}
