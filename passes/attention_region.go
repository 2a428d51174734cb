package passes

import (
	"fmt"
	"math"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// region is an attention with all that touches its scores, in the forward and the backward pass.
type region struct {
	*attention
	pairs     []*ir.Node // scores, and the elementwise functions of them
	sums      []*ir.Node // the products that read those, in order
	clearsNaN bool
}

// fusableAttentions returns the attentions whose pairs need never be stored, and a note for each other one.
func (c *compilation) fusableAttentions() (regions []*region, notes []string) {
	if !c.Target.IsGPU() || c.NoFuse {
		return nil, nil
	}
	for _, a := range findAttentions(c.graph) {
		r := &region{attention: a}
		reason := r.enclose()
		if reason == "" {
			reason = r.checkWeights()
		}
		if reason == "" {
			reason = r.checkProducts(c.Target)
		}
		if reason == "" && slices.ContainsFunc(regions, r.sharesProductWith) {
			reason = "one product joins them with those of another attention"
		}
		if reason == "" {
			regions = append(regions, r)
		} else {
			notes = union(notes, fmt.Sprintf("the attention at %q stores its scores: %s", a.softmax.Origin, reason))
		}
	}
	return regions, notes
}

// attentionSums marks the products that must stay whole for attention to fuse.
func (c *compilation) attentionSums() map[*ir.Node]bool {
	sums := map[*ir.Node]bool{}
	regions, _ := c.fusableAttentions()
	for _, r := range regions {
		for _, sum := range r.sums {
			sums[sum] = true
		}
	}
	return sums
}

func (r *region) has(n *ir.Node) bool { return slices.Contains(r.pairs, n) }

func (r *region) sharesProductWith(other *region) bool {
	return slices.ContainsFunc(r.sums, other.has) || slices.ContainsFunc(other.sums, r.has) ||
		slices.ContainsFunc(r.sums, func(sum *ir.Node) bool { return slices.Contains(other.sums, sum) })
}

// pairSide returns the operand of a sum that is in the region.
func (r *region) pairSide(sum *ir.Node) int { return slices.IndexFunc(sum.Args, r.has) }

// transposed reports whether a sum runs over targets.
func (r *region) transposed(sum *ir.Node) bool {
	side := r.pairSide(sum)
	return summedAxis(sum, side) == len(sum.Labels[side])-2
}

// enclose finds the pairs and the sums, or returns what else needs a pair.
func (r *region) enclose() (reason string) {
	total := r.share.Args[1]
	r.pairs = slices.Clone(r.scores)
	for i := 0; i < len(r.pairs); i++ {
		if i == mostPairNodes {
			return fmt.Sprintf("more than %d operations lie between its products", mostPairNodes)
		}
		n := r.pairs[i]
		if n.Op != ir.OpDot {
			r.pairs = union(r.pairs, r.scoresBeneath(n)...)
		}
		for _, user := range r.users[n.ID] {
			switch {
			case user == nil:
				return "they or its weights are an output"
			case r.isPairwise(user):
				r.pairs = union(r.pairs, user)
			case user.Op == ir.OpDot && summedAxis(user, slices.Index(user.Args, n)) >= 0:
				r.sums = union(r.sums, user)
			case user != r.peak && user != total:
				return fmt.Sprintf("a %v in %q needs them all, as the gradient of a mask does", user.Op, user.Origin)
			}
		}
	}
	slices.SortFunc(r.sums, byID)
	for _, n := range []*ir.Node{r.peak, total, r.share, r.softmax.Args[1], r.softmax.Args[0].Args[0].Args[1]} {
		if len(r.users[n.ID]) != 1 {
			return "the maximum or the sum of its softmax has another use"
		}
	}
	if r.sums[0] != r.mix || slices.ContainsFunc(r.sums, func(sum *ir.Node) bool { return r.has(sum) || r.has(sum.Args[0]) && r.has(sum.Args[1]) }) {
		return "a product reads them in another way than attention and its gradients do"
	}
	return ""
}

// checkWeights makes sure that the mix can be summed before the softmax is normalised.
func (r *region) checkWeights() (reason string) {
	_, factors := r.factored(r.mix.Args[r.side])
	for _, f := range factors {
		if !r.has(f.by) {
			continue
		}
		tested, changes := r.factored(f.by.Args[0])
		if f.by.Op != ir.OpNe || !f.negated || f.by.Args[0] != f.by.Args[1] || tested != r.softmax || len(changes) > 0 {
			return "a mask after its softmax depends on them"
		}
		r.clearsNaN = true
	}
	return ""
}

// features returns how many results a sum has for each target or source.
func (r *region) features(sum *ir.Node) int {
	side := r.pairSide(sum)
	pair := sum.Args[side].Shape
	return sum.Shape.Len() / (pair.Len() / pair[summedAxis(sum, side)])
}

func (r *region) checkProducts(target kernel.Target) (reason string) {
	dtype, widest := r.mix.Args[0].DType, 0
	for _, n := range slices.Concat(r.pairs, r.sums) {
		switch {
		case n.DType == ir.F64 || n.Op == ir.OpDot && !n.DType.IsFloat():
			return fmt.Sprintf("it is computed in %v, and the fused kernel takes f32, bf16 and f16", n.DType)
		case n.Op != ir.OpDot:
		case n.Args[0].DType != dtype:
			return fmt.Sprintf("its products mix %v and %v", dtype, n.Args[0].DType)
		case r.has(n):
			widest = max(widest, n.DotExtents()[len(n.Shape):].Len())
		default:
			widest = max(widest, r.features(n))
		}
	}
	if most := target.MostAttentionFeatures(); widest > most {
		return fmt.Sprintf("a head has %d features, and the fused kernel takes up to %d on this GPU", widest, most)
	}
	for _, sum := range r.sums {
		batch, kept, summed := r.sizes()
		if r.transposed(sum) {
			kept, summed = summed, kept
		}
		if len(r.scoresBeneath(sum.Args[r.pairSide(sum)])) > 2 {
			return "more than two products meet in them"
		}
		if blocks := batch * ceilDiv(kept, 16); summed > 4096 && 8*blocks < target.Processors {
			return fmt.Sprintf("the fused kernel would keep only %d of the %d multiprocessors busy", blocks, target.Processors)
		}
	}
	return ""
}

// horizon reports whether a logit is minus infinity wherever source > target + ahead.
func (r *region) horizon(n *ir.Node) (ahead int, causal bool) {
	for ; r.has(n); n = n.Args[slices.IndexFunc(n.Args, r.has)] {
		switch {
		case n.Op == ir.OpWhere && is(n.Args[2], math.Inf(-1)):
			if ahead, causal = comparesPositions(n.Args[0]); causal {
				return ahead, true
			}
		case n.Op != ir.OpAdd && n.Op != ir.OpReshape:
			return 0, false
		}
	}
	return 0, false
}

// comparesPositions recognises source <= target + ahead.
func comparesPositions(n *ir.Node) (ahead int, ok bool) {
	if n.Op != ir.OpLe {
		return 0, false
	}
	source, target, last := n.Args[0], n.Args[1], len(n.Shape)-1
	if target.Op == ir.OpAdd && isUniform(target.Args[1]) {
		target, ahead = target.Args[0], int(target.Args[1].Value.I)
	}
	return ahead, source.Op == ir.OpIota && source.Axis == last && target.Op == ir.OpIota && target.Axis == last-1 && ahead >= 0 && ahead < n.Shape[last]
}

// vanishing marks the pairs that are 0 wherever the softmax is.
func (r *region) vanishing() map[*ir.Node]bool {
	marked := map[*ir.Node]bool{}
	zero := func(n *ir.Node) bool { return marked[n] || is(n, 0) }
	for _, n := range slices.SortedFunc(slices.Values(r.pairs), byID) {
		switch n.Op {
		case ir.OpMul:
			marked[n] = n == r.softmax || slices.ContainsFunc(n.Args, zero)
		case ir.OpCast, ir.OpReshape, ir.OpNeg, ir.OpDiv:
			marked[n] = zero(n.Args[0])
		case ir.OpWhere:
			marked[n] = zero(n.Args[1]) && zero(n.Args[2])
		}
	}
	return marked
}
