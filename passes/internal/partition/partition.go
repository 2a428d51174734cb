// Package partition turns the graph of a whole batch into that of one rank, which runs its rows in
// one part or in several. The results are those of the whole batch, up to the order of sums.
//
// It follows the batch from the inputs through every op. A sum over the batch becomes a sum of each
// piece's terms, over the parts and then over the ranks:
//
//	y = x·W               y0 = x[0:2]·W            y1 = x[2:4]·W
//	dW = xᵀ·dy     →      dW = all_reduce(x[0:2]ᵀ·dy0 + x[2:4]ᵀ·dy1)
//
// Since it runs after differentiation, it knows nothing of losses, gradients or layers: a mean's count, a
// batch norm's sums and a weight's gradient are all the same to it. An op that mixes rows in any other
// way gets all the rows of its operand, as the sum of pieces that are padded with zeros.
package partition

import (
	"errors"
	"slices"

	"github.com/nnc-compiler/nnc/internal/num/share"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes/internal/scans"
)

// Options say how a batch is divided.
type Options struct {
	Axes            map[string]int // where the batch stands in each input that has it
	Parts           int
	Rank, Ranks     int
	LocalStatistics bool            // sums marked ir.Attrs.PerPart stay within a rank too
	Sharded         map[string]bool // outputs of which the rank wants only its Shard
}

// Step is a rank's graph, open for more nodes. It has the states of the whole batch's and their
// next values, and inputs that hold the rank's pieces in order.
type Step struct {
	*ir.Builder
	Results map[string]*ir.Node // for each output of the whole batch's graph
	States  map[string]*ir.Node
	Phase   int // for work that should wait until all exchanges are under way
	batch   share.Batch
	buckets int
}

// Split returns the step of one rank.
func Split(g *ir.Graph, o Options) (*Step, error) {
	g, err := withoutRules(g)
	if err == nil {
		g, err = scans.TrimScans(g)
	}
	if err != nil {
		return nil, err
	}
	d := &divider{Options: o, wholes: make([]*ir.Node, len(g.Nodes)), sums: make([]partSum, len(g.Nodes)), shards: map[*ir.Node]*ir.Node{}}
	if err := d.analyse(g); err != nil {
		return nil, err
	}
	d.declare()
	for sweep := d.sweeps.count - 1; sweep >= 0; sweep-- {
		d.sweep(sweep)
	}
	d.finish()
	return d.Step, d.Err()
}

// withoutRules drops the custom gradients, which have done their work.
func withoutRules(g *ir.Graph) (*ir.Graph, error) {
	g, err := ir.Rewrite(g, func(b *ir.Builder, n *ir.Node, args []*ir.Node) *ir.Node {
		attrs := n.Attrs
		switch n.Op {
		case ir.OpCustom:
			return args[0]
		case ir.OpScan:
			var err error
			attrs.Scan = new(*n.Scan)
			if attrs.Scan.Body, err = withoutRules(n.Scan.Body); err != nil {
				return b.Failf("%w", err)
			}
		}
		return b.Emit(n.Op, n.Type, attrs, args...)
	})
	if err != nil {
		return nil, err
	}
	return ir.Rewrite(g, ir.Copy)
}

// divider builds a Step. Its tables are by the IDs of the whole batch's graph.
type divider struct {
	Options
	*Step
	*placement
	sweeps *sweeps
	phases int // of the whole batch's graph

	wholes   []*ir.Node
	inputs   map[*ir.Node]*ir.Node // the split ones
	sums     []partSum
	running  map[*ir.Node]*ir.Node // statistics that each part moves on, as they are now
	scatters map[*ir.Node]bool     // sums of which only the shard is wanted
	shards   map[*ir.Node]*ir.Node
}

func (d *divider) analyse(g *ir.Graph) (err error) {
	leaves, rows := map[*ir.Node]place{}, 0
	for _, in := range g.Inputs {
		if axis, ok := d.Axes[in.Name]; ok {
			leaves[in], rows = place{split, cut{axis, 1}}, in.Shape[axis]
		}
	}
	if rows == 0 {
		return errors.New(`the loss reads no rows of an input with the dimension "batch", so there is nothing to divide among parts or ranks`)
	}
	d.Step = &Step{Builder: ir.NewBuilder(), batch: share.Batch{Rows: rows, Parts: d.Parts, Rank: d.Rank, Ranks: d.Ranks}}
	parts := len(d.batch.Pieces())
	d.placement = &placement{graph: g, rows: rows, perPart: parts > 1 || d.LocalStatistics && d.Ranks > 1}
	d.place(leaves)
	d.running = map[*ir.Node]*ir.Node{}
	for _, s := range g.States {
		if s.Next != nil && d.of(s.Next).kind == local {
			leaves[s.Node], d.running[s.Node] = place{kind: local}, nil
		}
	}
	if len(d.running) > 0 {
		d.place(leaves)
	}

	d.scatters = map[*ir.Node]bool{}
	for _, out := range g.Outputs {
		d.scatters[out.Node] = d.Sharded[out.Name] && !d.totals[out.Node.ID]
		d.totals[out.Node.ID] = d.of(out.Node).kind != whole
	}
	for _, s := range g.States {
		if _, runs := d.running[s.Node]; s.Next != nil && !runs {
			d.totals[s.Next.ID], d.scatters[s.Next] = d.of(s.Next).kind != whole, false
		}
	}
	d.phases = 1 + slices.MaxFunc(g.Nodes, func(a, b *ir.Node) int { return a.Phase - b.Phase }).Phase
	d.sweeps, err = d.planSweeps(parts)
	return err
}

func (d *divider) declare() {
	d.inputs, d.States = map[*ir.Node]*ir.Node{}, map[string]*ir.Node{}
	for _, in := range d.graph.Inputs {
		if at := d.of(in); at.kind == split {
			d.inputs[in] = d.Named(in.Origin).Input(in.Name, in.DType, in.Shape.With(at.cut.axis, d.batch.Own())...)
		} else {
			d.wholes[in.ID] = d.Named(in.Origin).Input(in.Name, in.DType, in.Shape...)
		}
	}
	for _, s := range d.graph.States {
		state := d.Named(s.Node.Origin).State(s.Node.Name, s.Role, s.Init, s.Node.DType, s.Node.Shape...)
		d.wholes[s.Node.ID], d.States[s.Node.Name] = state, state
		if _, runs := d.running[s.Node]; runs {
			d.running[s.Node] = state
		}
	}
}

// runningStates lists the states that each part moves on, in the graph's order.
func (d *divider) runningStates() []ir.State {
	return slices.DeleteFunc(slices.Clone(d.graph.States), func(s ir.State) bool { return d.running[s.Node] == nil })
}

// sweep goes through the parts once. Which exchanges it makes, and in which order, does not depend on the rank.
func (d *divider) sweep(sweep int) {
	var carried []*ir.Node
	for _, s := range d.runningStates() {
		carried = append(carried, s.Next)
	}
	wanted, pieces := d.work(d.sweeps, sweep, carried), d.batch.Pieces()
	urgent, patient, taken := d.NewQueue(), d.NewQueue(), 0
	for i, rows := range pieces {
		e, oldest := newPiece(d.Builder, d.placement, rows.Range, d.wholes), 0
		for _, n := range d.graph.Nodes {
			if !wanted[n.ID] || d.Err() != nil {
				continue
			}
			if d.InPhase(d.Phase + n.Phase); d.sweeps.latest[n.ID] >= oldest {
				urgent.Send()
			}
			if len(urgent.waiting) == 0 {
				oldest = n.ID
			}
			d.compute(e, n, rows, taken, urgent)
			if !d.totals[n.ID] || d.sweeps.of[n.ID] != sweep {
				continue
			}
			if d.isStatistic(n) {
				urgent.Send()
			}
			if rows.Count > 0 {
				d.sums[n.ID].add(d.Builder, e.term(n))
			}
			if len(pieces) == 1 && d.sweeps.awaited[n.ID] {
				d.total(n, urgent)
			} else if i == len(pieces)-1 {
				d.total(n, patient)
			}
		}
		urgent.Send()
		for _, s := range d.runningStates() {
			if sweep == 0 && rows.Count > 0 {
				d.running[s.Node] = e.own[s.Next.ID]
			}
		}
		d.Phase, taken = d.Phase+d.phases, taken+rows.Count
	}
	if sweep == 0 {
		d.updateRunning(patient)
	}
	patient.Send()
}

// compute builds a node for one piece, which starts at row `taken` of the rank's inputs.
func (d *divider) compute(e *piece, n *ir.Node, rows share.Piece, taken int, urgent *Queue) {
	seen := rows.PartRows // by a statistic
	if d.LocalStatistics {
		seen = rows.Count
	}
	switch d.Named(n.Origin); {
	case d.isStatistic(n):
		// Scaled to the size of the whole batch, the sum suits the counts that the graph divides it by.
		sum := d.Full(summable(n.DType), 0, n.Shape...)
		if rows.Count > 0 {
			e.compute(n)
			sum = scaled(d.Builder, d.Cast(e.own[n.ID], sum.DType), float64(d.rows)/float64(seen))
		}
		arrived := func(sum *ir.Node) { e.own[n.ID] = d.Cast(sum, n.DType) }
		if d.LocalStatistics {
			arrived(sum)
		} else {
			urgent.Add(ir.AllReduce, sum, arrived)
		}
	case rows.Count == 0:
	case n.Op == ir.OpInput:
		e.own[n.ID] = slice(d.Builder, d.inputs[n], d.of(n).cut, d.batch.Own(), share.Range{First: taken, Count: rows.Count})
	case n.Op == ir.OpState:
		e.own[n.ID] = d.running[n]
	case n.Op == ir.OpConst:
		count := n.Value.F * float64(seen) / float64(d.rows)
		if e.own[n.ID] = d.Scalar(n.DType, count); count < 2 {
			d.Failf("batch_norm needs more than one value for each channel in training, and a batch of %d leaves it %s; choose a larger batch or fewer parts", d.rows, oneRow(d.LocalStatistics))
		}
	default:
		e.compute(n)
	}
}

func oneRow(onRank bool) string {
	if onRank {
		return `one row on a rank, with "sync_batch_norm" off`
	}
	return "a part of one row"
}

// total adds up the ranks' sums of n.
func (d *divider) total(n *ir.Node, q *Queue) {
	sum := d.sums[n.ID].value(d.Named(n.Origin))
	if sum == nil {
		sum = d.Full(summable(n.DType), 0, n.Shape...)
	}
	if d.scatters[n] {
		q.Add(ir.ReduceScatter, d.inShards(sum), func(shard *ir.Node) { d.shards[n] = d.Cast(shard, n.DType) })
	} else {
		q.Add(ir.AllReduce, sum, func(total *ir.Node) { d.wholes[n.ID] = d.Cast(total, n.DType) })
	}
}

// updateRunning gives every rank the same running statistics: those of rank 0, which has rows in every
// part, or where ranks saw only their own rows, the mean weighted by those.
func (d *divider) updateRunning(q *Queue) {
	weight := float64(1 - min(d.Rank, 1))
	if d.LocalStatistics {
		weight = float64(d.batch.Own()) / float64(d.rows)
	}
	for _, s := range d.runningStates() {
		term := scaled(d.Builder, d.Named(s.Node.Origin).Cast(d.running[s.Node], summable(s.Node.DType)), weight)
		q.Add(ir.AllReduce, term, func(next *ir.Node) { d.Update(d.wholes[s.Node.ID], d.Cast(next, s.Node.DType)) })
	}
}

// finish builds what only the results need.
func (d *divider) finish() {
	if d.Ranks <= 1 {
		d.Phase = 0 // nothing travels, so an update can join the product that ends its gradient
	}
	e := newPiece(d.InPhase(d.Phase), d.placement, share.Range{}, d.wholes)
	full := func(n *ir.Node) *ir.Node {
		if total := d.wholes[n.ID]; total != nil {
			return total
		}
		return e.value(n, place{})
	}
	d.Results = map[string]*ir.Node{}
	for _, out := range d.graph.Outputs {
		switch shard := d.shards[out.Node]; {
		case shard != nil:
			d.Results[out.Name] = shard
		case d.Sharded[out.Name]:
			d.Results[out.Name] = d.Shard(full(out.Node))
		default:
			d.Results[out.Name] = full(out.Node)
		}
	}
	for _, s := range d.graph.States {
		if s.Next != nil && d.running[s.Node] == nil {
			d.Update(d.wholes[s.Node.ID], full(s.Next))
		}
	}
}

// inShards returns x as a vector of the ranks' shards.
func (s *Step) inShards(x *ir.Node) *ir.Node {
	length := x.Shape.Len()
	if spare := share.Shard(length, s.batch.Ranks)*s.batch.Ranks - length; spare > 0 {
		return s.Pad(s.Reshape(x, length), 0, 0, spare, 0, 0)
	}
	return s.Reshape(x, length)
}

// Shard returns the rank's share of the elements of x, as a vector.
func (s *Step) Shard(x *ir.Node) *ir.Node {
	size := share.Shard(x.Shape.Len(), s.batch.Ranks)
	return s.Slice(s.inShards(x), 0, s.batch.Rank*size, (s.batch.Rank+1)*size, 1)
}
