package passes

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// sweep is the sums of a region that one task computes, from scores of its own.
type sweep struct {
	*region
	own       []*ir.Node
	crosswise bool // as in kernel.Attention
}

// claimAttention takes the pairs of each attention out of storage, and deals its sums to sweeps.
func (s *scope) claimAttention() {
	regions, notes := s.fusableAttentions()
	s.plan.Notes = append(s.plan.Notes, notes...)
	s.sweeps = map[*ir.Node]*sweep{}
	for _, r := range regions {
		for _, n := range append([]*ir.Node{r.peak, r.share, r.share.Args[1]}, r.pairs...) {
			s.stored[n.ID] = false
		}
		for _, n := range r.pairs {
			if mask := n.Args[0]; mask.Op == ir.OpRandom && !slices.ContainsFunc(r.users[mask.ID], func(user *ir.Node) bool { return !r.isPairwise(user) || !r.has(user) }) {
				s.stored[mask.ID] = false
			}
		}
		for i, sum := range r.sums {
			w := &sweep{region: r}
			if at := slices.IndexFunc(r.sums[:i], func(earlier *ir.Node) bool { return s.sweeps[earlier].canTake(sum) }); at >= 0 {
				w = s.sweeps[r.sums[at]]
			}
			s.sweeps[sum], w.own = w, append(w.own, sum)
		}
		for _, sum := range r.sums[1:] {
			at := slices.IndexFunc(r.sums, func(other *ir.Node) bool { return s.sweeps[other].canCross(s.sweeps[sum], s.Target) })
			if at >= 0 {
				w := s.sweeps[r.sums[at]]
				s.sweeps[sum], w.own, w.crosswise = w, append(w.own, sum), true
			}
		}
	}
}

// canTake reports whether a later sum can share the scores and the panels of w's only one,
// as the gradients of keys and values do.
func (w *sweep) canTake(sum *ir.Node) bool {
	first := w.own[0]
	if len(w.own) > 1 || first == w.mix || w.transposed(first) != w.transposed(sum) || w.features(first)+w.features(sum) > 256 {
		return false
	}
	return w.canShare(sum)
}

// canCross reports whether w, which keeps sources, should also do a sweep that keeps targets.
// That spares computing the pairs twice, but one block must then have all the sources of a head.
func (w *sweep) canCross(other *sweep, target kernel.Target) bool {
	batch, _, sources := w.sizes()
	sum := other.own[0]
	narrow := func(sum *ir.Node) bool { return 2*16*ceilDiv(w.features(sum), 16) <= target.MostAttentionFeatures() }
	return !w.crosswise && len(w.own) == 2 && w.transposed(w.own[0]) && len(other.own) == 1 && !w.transposed(sum) &&
		sources <= kernel.MostBlockSources && 2*batch >= target.Processors && narrow(w.own[0]) && narrow(w.own[1]) && narrow(sum) && w.canShare(sum)
}

// canShare reports whether one task with no further panel can compute w's sums and another.
func (w *sweep) canShare(sum *ir.Node) bool {
	joint := &sweep{region: w.region, own: append(slices.Clone(w.own), sum)}
	scores := joint.ownScores()
	return len(scores) <= 2 && !slices.ContainsFunc(joint.own, func(sum *ir.Node) bool {
		hasPanel := slices.ContainsFunc(scores, func(score *ir.Node) bool { return slices.Contains(score.Args, sum.Args[1-w.pairSide(sum)]) })
		return !hasPanel || !w.canWait(sum, joint.anchor().ID)
	})
}

func byID(a, b *ir.Node) int { return a.ID - b.ID }

// anchor returns the first sum that comes after all that the sweep reads.
func (w *sweep) anchor() *ir.Node {
	ready := 0
	for queue, i := slices.Clone(w.own), 0; i < len(queue); i++ {
		if n := queue[i]; i < len(w.own) || w.has(n) {
			queue = union(queue, n.Args...)
		} else if !isUniform(n) {
			ready = max(ready, n.ID)
		}
	}
	return slices.MinFunc(slices.DeleteFunc(slices.Clone(w.own), func(sum *ir.Node) bool { return sum.ID < ready }), byID)
}

// canWait reports whether no pair uses n, and only views do up to the node with the given ID.
func (w *sweep) canWait(n *ir.Node, until int) bool {
	return !slices.ContainsFunc(w.users[n.ID], func(user *ir.Node) bool {
		return user != nil && (w.has(user) || user.ID <= until && (!isRelabelling(user) || !w.canWait(user, until)))
	})
}

func (w *sweep) ownScores() []*ir.Node {
	var scores []*ir.Node
	for _, sum := range w.own {
		scores = union(scores, w.scoresBeneath(sum.Args[w.pairSide(sum)])...)
	}
	return scores
}

// lowerSweep makes the task of a sweep at its anchor.
func (s *scope) lowerSweep(n *ir.Node) {
	w := s.sweeps[n]
	if s.bufferFor(n); n != w.anchor() {
		return
	}
	scores := w.ownScores()
	a := &kernel.Attention{Scores: len(scores), Transposed: w.transposed(w.own[0]), Crosswise: w.crosswise, Forward: n == w.mix, ClearsNaN: w.clearsNaN && n == w.mix}
	a.Batch, a.Targets, a.Sources = w.sizes()
	a.Ahead, a.Causal = w.horizon(w.logits)
	var stages []*kernel.Stage
	for _, score := range scores {
		s.buffers[score.ID] = s.newBuffer(score.Origin, score.Type, kernel.OnChip)
		axes := firstAxes(len(score.Shape))
		target := len(axes) - 2
		stages = append(stages, s.sortedProduct(score, sideOf(score, target), axes[:target], target))
	}
	if a.Forward {
		stages = append(stages, s.stageFor(w.peak), s.shareStage(w.share))
	}
	vanishing := w.vanishing()
	for _, sum := range w.own {
		side := w.pairSide(sum)
		labels := slices.DeleteFunc(slices.Clone(sum.Labels[side]), func(label int) bool { return label == len(sum.Shape) })
		stages = append(stages, s.sortedProduct(sum, side, labels[:len(labels)-1], labels[len(labels)-1]))
		a.Causal = a.Causal && vanishing[sum.Args[side]]
	}
	a.Peak, a.Share = s.buffers[w.peak.ID], s.buffers[w.share.ID]
	u := newUnit(kernel.Step{Stages: stages})
	u.Attention, u.reads = a, slices.DeleteFunc(u.reads, func(b *kernel.Buffer) bool { return slices.Contains(u.writes, b) })
	s.units = append(s.units, u)
}

// shareStage sums the powers of a softmax, and stores the inverse.
func (s *scope) shareStage(share *ir.Node) *kernel.Stage {
	total := share.Args[1]
	s.buffers[total.ID] = s.bufferFor(share)
	stage := s.stageFor(total)
	stage.Stores[0].Value = s.pool.Apply(ir.OpDiv, share.DType, s.pool.Literal(share.DType, ir.Scalar{F: 1}), stage.Stores[0].Value)
	return stage
}

// sortedProduct lowers a product with one side as A, the given axes of the result as its batch and rows, and the rest as columns.
func (s *scope) sortedProduct(dot *ir.Node, side int, batch []int, row int) *kernel.Stage {
	stage := s.stageFor(dot)
	p := &kernel.Product{A: stage.Product.A, B: stage.Product.B}
	if side == 1 {
		p.A, p.B = p.B, p.A
	}
	inStage := func(axes ...int) (places []int) {
		for _, axis := range axes {
			if dot.Shape[axis] > 1 {
				places = append(places, len(withoutUnitAxes(dot.Shape[:axis])))
			}
		}
		return places
	}
	p.Batch, p.Rows = inStage(batch...), inStage(row)
	p.Cols = inStage(slices.DeleteFunc(firstAxes(len(dot.Shape)), func(axis int) bool { return axis == row || slices.Contains(batch, axis) })...)
	stage.Product = p
	return stage
}

// finishAttention makes the maps that read an attention's sums their epilogues, and keeps what nothing else reads on the chip.
func finishAttention(c *compilation) error {
	if !slices.ContainsFunc(c.units, isAttention) {
		return nil
	}
	needed := map[*kernel.Buffer]bool{}
	for _, update := range c.updates {
		needed[update.next] = true
	}
	for _, u := range c.units {
		u.level = u.earliest(nil)
		for _, p := range u.producers() {
			if stage := u.soleStage(); isAttention(p) && !u.absorbed && stage != nil && stage.Skeleton == kernel.Map && canJoin(p, u) {
				c.tryEpilogue(p, u)
			}
		}
	}
	c.units = survivors(c.units)
	for _, u := range c.units {
		for _, b := range u.reads {
			needed[b] = true
		}
	}
	unread := func(b *kernel.Buffer) bool { return b.Storage == kernel.Arena && !needed[b] }
	for _, u := range c.units {
		if !isAttention(u) {
			continue
		}
		_, softmax, sums := u.Attention.Split(u.Stages())
		for _, stage := range softmax {
			if b := stage.Stores[0].Buffer; unread(b) {
				b.Storage = kernel.OnChip
			}
		}
		for _, stage := range sums {
			stage.Stores = slices.DeleteFunc(stage.Stores, func(s kernel.Store) bool { return unread(s.Buffer) })
		}
		u.writes = slices.DeleteFunc(u.writes, unread)
	}
	return nil
}

func isAttention(u *unit) bool { return u.Attention != nil }

func (c *compilation) tryEpilogue(p, u *unit) {
	if len(p.reads)+len(p.writes)+len(u.reads)+len(u.writes) > mostStageBuffers {
		return
	}
	_, _, sums := p.Attention.Split(p.Steps[0].Stages)
	for i, sum := range sums {
		var handed []*kernel.Buffer
		for _, store := range sum.Stores {
			handed = append(handed, store.Buffer)
		}
		if slices.ContainsFunc(u.reads, func(b *kernel.Buffer) bool { return slices.Contains(p.writes, b) && !slices.Contains(handed, b) }) {
			continue
		}
		if merged := c.mergeStages(sum, u.soleStage(), handed); merged != nil {
			p.absorb(u)
			sums[i], p.reads = merged, slices.DeleteFunc(p.reads, func(b *kernel.Buffer) bool { return slices.Contains(p.writes, b) })
			return
		}
	}
}
