package ir

// ElementwiseGradient returns the gradient for each operand of the elementwise op
// that made result from args, given the gradient of result. An operand that gets
// none has a nil entry. Kinks and ties follow PyTorch.
func (b *Builder) ElementwiseGradient(op Op, grad, result *Node, args []*Node) []*Node {
	rule := scalarOps[op].gradient
	if rule == nil || !result.DType.IsFloat() {
		return make([]*Node, len(args))
	}
	return rule(derivative{b, grad, result, args[0], args[len(args)-1]})
}

// derivative is what a gradient rule works with. x and y are the first and last operands.
type derivative struct {
	*Builder
	grad, result, x, y *Node
}

func (d derivative) number(v float64) *Node { return d.Scalar(d.result.DType, v) }
func (d derivative) square(n *Node) *Node   { return d.Mul(n, n) }
func (d derivative) inverse(n *Node) *Node  { return d.Div(d.number(1), n) }
func (d derivative) onePlus(n *Node) *Node  { return d.Add(d.number(1), n) }
func (d derivative) oneMinus(n *Node) *Node { return d.Sub(d.number(1), n) }

func castGradient(d derivative) []*Node {
	if !d.x.DType.IsFloat() {
		return []*Node{nil}
	}
	return []*Node{d.Cast(d.grad, d.x.DType)}
}

func whereGradient(d derivative) []*Node {
	return []*Node{nil, d.Where(d.x, d.grad, d.number(0)), d.Where(d.x, d.number(0), d.grad)}
}

func addGradient(d derivative) []*Node { return []*Node{d.grad, d.grad} }
func subGradient(d derivative) []*Node { return []*Node{d.grad, d.Apply(OpNeg, d.grad)} }
func mulGradient(d derivative) []*Node { return []*Node{d.Mul(d.grad, d.y), d.Mul(d.grad, d.x)} }
func negGradient(d derivative) []*Node { return []*Node{d.Apply(OpNeg, d.grad)} }
func absGradient(d derivative) []*Node { return []*Node{d.Mul(d.grad, d.Apply(OpSign, d.x))} }

func divGradient(d derivative) []*Node {
	dx := d.Div(d.grad, d.y)
	return []*Node{dx, d.Apply(OpNeg, d.Mul(dx, d.result))}
}

func remGradient(d derivative) []*Node {
	times := d.Apply(OpRound, d.Div(d.Sub(d.result, d.x), d.y))
	return []*Node{d.grad, d.Mul(d.grad, times)}
}

// powGradient avoids 0 * inf at x^0 and at 0^y.
func powGradient(d derivative) []*Node {
	zero := d.number(0)
	slopeX := d.Where(d.Apply(OpEq, d.y, zero), zero, d.Mul(d.y, d.Apply(OpPow, d.x, d.Sub(d.y, d.number(1)))))
	flat := d.Apply(OpAnd, d.Apply(OpEq, d.x, zero), d.Apply(OpLe, zero, d.y))
	slopeY := d.Where(flat, zero, d.Mul(d.result, d.Apply(OpLog, d.x)))
	return []*Node{d.Mul(d.grad, slopeX), d.Mul(d.grad, slopeY)}
}

// extremeGradient serves max and min. Tied operands get half each.
func extremeGradient(d derivative) []*Node {
	shared := d.Where(d.Apply(OpEq, d.x, d.y), d.Mul(d.grad, d.number(0.5)), d.grad)
	toward := func(own, other *Node) *Node {
		lost := d.Apply(OpAnd, d.Apply(OpEq, d.result, other), d.Apply(OpNe, own, other))
		return d.Where(lost, d.number(0), shared)
	}
	return []*Node{toward(d.x, d.y), toward(d.y, d.x)}
}

func reluGradient(d derivative) []*Node {
	return []*Node{d.Where(d.Apply(OpLe, d.result, d.number(0)), d.number(0), d.grad)}
}

func asinSlope(d derivative) *Node { return d.Apply(OpRsqrt, d.oneMinus(d.square(d.x))) }
