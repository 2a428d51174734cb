package passes

import (
	"slices"

	"github.com/nnc-compiler/nnc/ir"
)

// prepareAttention restates two parts of each attention so that they suit a fused kernel.
// A constant that scales the queries or the keys moves to the scores, which spares a pass over them.
// The softmax's gradient needs the sum over sources of the weights times their gradient; that equals
// the sum over features of the result times its gradient, which needs no pair.
func prepareAttention(c *compilation) error {
	if !c.Target.IsGPU() || c.NoFuse {
		return nil
	}
	r := restatement{rules: map[*ir.Node]ir.Rule{}, copies: map[*ir.Node]*ir.Node{}}
	for _, a := range findAttentions(c.graph) {
		for _, score := range a.scores {
			r.moveScales(a, score)
		}
		r.shortenGradientSums(a)
	}
	if len(r.rules) == 0 {
		return nil
	}
	g, err := ir.Rewrite(c.graph, func(b *ir.Builder, n *ir.Node, args []*ir.Node) *ir.Node {
		for i, arg := range n.Args {
			r.copies[arg] = args[i]
		}
		rule := r.rules[n]
		if rule == nil {
			rule = ir.Copy
		}
		r.copies[n] = rule(b, n, args)
		return r.copies[n]
	})
	if err == nil {
		c.graph, err = simplify(g)
	}
	return err
}

// restatement holds the rules for some nodes, and the copies of those that the rewrite has passed.
type restatement struct {
	rules  map[*ir.Node]ir.Rule
	copies map[*ir.Node]*ir.Node
}

func (r restatement) moveScales(a *attention, score *ir.Node) {
	if r.rules[score] != nil || score.Args[0].DType != ir.F32 { // narrower scores could overflow
		return
	}
	scale := 1.0
	for _, n := range score.Args {
		for (n.Op == ir.OpPermute || n.Op == ir.OpReshape) && len(a.users[n.ID]) == 1 {
			n = n.Args[0]
		}
		if n.Op == ir.OpMul && len(a.users[n.ID]) == 1 && isUniform(n.Args[1]) && n.Args[1].Value.F >= 0x1p-8 && n.Args[1].Value.F <= 1 {
			scale *= n.Args[1].Value.F
			r.rules[n] = func(_ *ir.Builder, _ *ir.Node, args []*ir.Node) *ir.Node { return args[0] }
		}
	}
	if scale != 1 {
		r.rules[score] = func(b *ir.Builder, n *ir.Node, args []*ir.Node) *ir.Node {
			return b.Mul(ir.Copy(b, n, args), b.Scalar(n.DType, scale))
		}
	}
}

func (r restatement) shortenGradientSums(a *attention) {
	_, forward := a.factored(a.mix.Args[a.side])
	for _, term := range a.users[a.softmax.ID] {
		if term == nil || term.Op != ir.OpMul || term.Args[1] != a.softmax {
			continue
		}
		score, backward := a.factored(term.Args[0])
		slices.Reverse(backward)
		side, labels := a.resultGradient(score)
		if labels == nil || !slices.Equal(forward, backward) {
			continue
		}
		for _, sum := range a.users[term.ID] {
			if sum == nil || sum.Op != ir.OpReduce || sum.Combine != ir.OpAdd || !slices.Equal(sum.Axes, a.peak.Axes) || sum.ID < a.mix.ID {
				continue
			}
			r.rules[sum] = func(b *ir.Builder, n *ir.Node, _ []*ir.Node) *ir.Node {
				grad, result, rows := r.copies[score.Args[side]], r.copies[a.mix], a.mix.Labels[a.side]
				if grad.DType != result.DType || grad.DType != n.DType {
					grad, result = b.Cast(grad, n.DType), b.Cast(result, n.DType)
				}
				return b.Reshape(b.Dot(grad, labels, result, firstAxes(len(result.Shape)), rows[:len(rows)-1]), n.Shape...)
			}
		}
	}
}

// resultGradient checks that a score multiplies the values of the mix by a tensor laid out like the
// mix's result. It returns that tensor's side and the axis of the result for each of its axes, or nil.
func (a *attention) resultGradient(score *ir.Node) (side int, labels []int) {
	if !a.isScore(score) || !score.Shape.Equal(a.mix.Args[a.side].Shape) {
		return 0, nil
	}
	side = sideOf(score, len(score.Shape)-2)
	if score.Args[1-side] != a.mix.Args[1-a.side] || len(score.Labels[side]) != len(a.mix.Shape) {
		return 0, nil
	}
	inMix := map[int]int{}
	for axis, label := range a.mix.Labels[a.side] {
		inMix[axis] = label
	}
	for axis, label := range score.Labels[1-side] {
		want := a.mix.Labels[1-a.side][axis]
		if got, isPairAxis := inMix[label]; isPairAxis && got != want || !isPairAxis && slices.Contains(a.mix.Labels[a.side], want) {
			return 0, nil
		}
		inMix[label] = want
	}
	for _, label := range score.Labels[side] {
		labels = append(labels, inMix[label])
	}
	return side, labels
}
