package lower

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// Limits on what one stage computes inline. They keep compile time linear and
// the parameters of a kernel within CUDA's limit.
const (
	mostInlineOps      = 160
	mostInlineReads    = 14
	mostInlineReshapes = 5 // each can nest the index expression once more
)

// Costs, in instructions for each element, up to which a value is computed again rather than read.
const (
	repeatedCost = 4  // for a value that is broadcast
	sharedCost   = 8  // for a value with several users
	uncachedCost = 96 // the same, for a value too large for the cache
)

// usage says how a node's value is consumed, looking through views.
type usage struct {
	count    int
	repeated bool // each element is read many times
	normed   bool // it, or its square, is summed along the rows of a large matrix
	tiled    bool // a product or a loop reads it, and does so fastest from plain memory
	distance int  // bytes of products that are made between it and its last user
}

// storageChoice decides which nodes get a buffer. Every other node is computed inside its users.
// It errs towards storing, since fuseStages removes buffers but never adds one.
type storageChoice struct {
	graph    *ir.Graph
	target   kernel.Target
	inMemory func(input *ir.Node) bool
	stored   []bool
}

// chooseStorage returns, by ID, whether each node of g is computed by a stage of its own.
// inMemory reports whether an input is a dense buffer.
func chooseStorage(g *ir.Graph, c *pass.State, inMemory func(*ir.Node) bool) []bool {
	s := &storageChoice{graph: g, target: c.Target, inMemory: inMemory, stored: make([]bool, len(g.Nodes))}
	for _, n := range g.Nodes {
		s.stored[n.ID] = c.Stored[n] && !s.isBuffer(n)
		switch n.Op {
		case ir.OpExchange:
			s.stored[n.ID] = true
			if source := beneathReshapes(n.Args[0]); !s.isBuffer(source) {
				s.stored[source.ID] = true
			}
		case ir.OpReduce, ir.OpDot, ir.OpScatterAdd, ir.OpWrite:
			s.stored[n.ID] = true
		case ir.OpGather:
			if source := beneathReshapes(n.Args[0]); !s.isBuffer(source) {
				s.stored[source.ID] = true
			}
		}
	}
	for _, root := range g.Roots() {
		if isComputed(root) {
			s.stored[root.ID] = true
		}
	}
	s.storeAcrossPhases()
	use := usages(g, c)
	if !c.Target.IsGPU() {
		s.storeForCPU(use)
	}
	shared := s.storeCostly(use, c.NoFuse)
	s.inlineIntoSoleReduction(shared)
	return s.stored
}

// storeAcrossPhases stores what a later phase reads. Computing it there would keep its operands instead.
func (s *storageChoice) storeAcrossPhases() {
	lastRead := make([]int, len(s.graph.Nodes))
	for _, n := range slices.Backward(s.graph.Nodes) {
		phase := n.Phase
		if n.Op.IsView() {
			phase = max(phase, lastRead[n.ID])
		} else if isComputed(n) && lastRead[n.ID] > phase {
			s.stored[n.ID] = true
		}
		for _, arg := range n.Args {
			lastRead[arg.ID] = max(lastRead[arg.ID], phase)
		}
	}
}

func beneathReshapes(n *ir.Node) *ir.Node {
	for n.Op == ir.OpReshape {
		n = n.Args[0]
	}
	return n
}

// isComputed reports whether n does arithmetic that could run inside another node's stage.
func isComputed(n *ir.Node) bool {
	return n.Op.IsElementwise() || n.Op == ir.OpRandom || n.Op == ir.OpGather || n.Op == ir.OpCheck
}

func (s *storageChoice) isBuffer(n *ir.Node) bool {
	return s.stored[n.ID] || n.Op == ir.OpState || n.Op == ir.OpResult || n.Data != nil || n.Op == ir.OpInput && s.inMemory(n)
}

func usages(g *ir.Graph, c *pass.State) []usage {
	use, masks := make([]usage, len(g.Nodes)), productMasks(g, c.Target)
	made := make([]int, len(g.Nodes)+1) // by products, before each node
	for _, n := range g.Nodes {
		if made[n.ID+1] = made[n.ID]; n.Op == ir.OpDot {
			made[n.ID+1] += n.Bytes()
		}
	}
	for _, n := range slices.Backward(g.Nodes) {
		for side, arg := range n.Args {
			by := usage{count: 1}
			switch {
			case slices.Index(n.Args, arg) < side && n.Op.IsElementwise():
				continue
			case n.Op.IsView() && c.Stored[n]:
			case masks[n.ID] && side == 1:
				by = use[n.ID]
			case n.Op.IsView():
				by = use[n.ID]
				by.count = max(by.count, 1)
				by.repeated = by.repeated || n.Op == ir.OpBroadcast || n.Op == ir.OpWindow && n.Shape.Len() > arg.Shape.Len()
			case n.Op == ir.OpScan, n.Op == ir.OpScatterAdd && side == 0: // a scatter that read a table could not update it in place
				by.tiled = true
			case n.Op == ir.OpRandom || n.Op == ir.OpScatterAdd && side == 1:
				by.repeated = true
			case n.Op == ir.OpReduce:
				by.normed = n.Combine == ir.OpAdd && n.Axes[0] == len(n.Shape)-1 && c.Target.IsGPU() && pass.FillsChip(arg.Shape.Len(), c.Target)
			case n.Op == ir.OpMul && n.Args[0] == n.Args[1]:
				by.normed = use[n.ID].normed
			case n.Op == ir.OpDot:
				by.tiled = !streamsOnce(n, side, c.Target)
			}
			u := &use[arg.ID]
			*u = usage{min(u.count+by.count, 1<<20), u.repeated || by.repeated, u.normed || by.normed, u.tiled || by.tiled, max(u.distance, by.distance+made[n.ID]-made[arg.ID])}
		}
	}
	return use
}

// streamsOnce reports whether a product reads an operand that is too large for the cache just once.
func streamsOnce(dot *ir.Node, side int, target kernel.Target) bool {
	_, rows, cols, _ := pass.DotSizes(dot)
	return target.Uncached(dot.Args[side].Bytes()) && [2]int{cols, rows}[side] <= 64
}

// storeCostly marks what would be too dear or too large to inline. It returns
// the nodes that it stored only because they have several users.
func (s *storageChoice) storeCostly(use []usage, noFuse bool) (shared []bool) {
	type size struct{ ops, reads, reshapes int }
	sizes := make([]size, len(s.graph.Nodes))
	shared = make([]bool, len(s.graph.Nodes))
	masks := productMasks(s.graph, s.target)
	for _, n := range s.graph.Nodes {
		if !s.stored[n.ID] && (isComputed(n) || n.Op.IsView()) {
			total := size{ops: 1}
			for i, arg := range n.Args {
				if a := sizes[arg.ID]; slices.Index(n.Args, arg) == i {
					total = size{total.ops + a.ops, total.reads + a.reads, max(total.reshapes, a.reshapes)}
				}
			}
			if n.Op == ir.OpReshape && !withoutUnitAxes(n.Shape).Equal(withoutUnitAxes(n.Args[0].Shape)) {
				total.reshapes++
			}
			sizes[n.ID] = total
			u := use[n.ID]
			switch {
			case masks[n.ID]:
			case n.Op.IsView() && (u.tiled || n.Shape.Len() > n.Args[0].Shape.Len()) && n.Op != ir.OpConcat && total.reshapes <= 2*mostInlineReshapes:
			case total.ops > mostInlineOps || total.reads > mostInlineReads && !s.target.Uncached(wordBytes(n)) || total.reshapes > mostInlineReshapes:
				s.stored[n.ID] = true
			case n.Op.IsView():
			case noFuse || u.tiled:
				s.stored[n.ID] = true
			case u.repeated:
				cost, _ := s.inlineCost(n)
				s.stored[n.ID] = cost > repeatedCost
			case u.count > 1:
				shared[n.ID] = !s.cheapToRepeat(n, u)
				s.stored[n.ID] = shared[n.ID]
			}
		}
		if s.isBuffer(n) || n.Op == ir.OpInput {
			sizes[n.ID] = size{reads: 1}
		}
	}
	return shared
}

func withoutUnitAxes(s ir.Shape) ir.Shape {
	return slices.DeleteFunc(slices.Clone(s), func(extent int) bool { return extent == 1 })
}

// wordBytes returns n's size with at least a word for each element, as the values that a mask is made from have.
func wordBytes(n *ir.Node) int { return n.Shape.Len() * max(4, n.DType.Size()) }

func (s *storageChoice) cheapToRepeat(n *ir.Node, u usage) bool {
	cost, bytes := s.inlineCost(n)
	own := wordBytes(n)
	if u.normed && 4*bytes > 5*own { // a residual stream is read again by the next layer and by the norm's gradient
		return false
	}
	if s.target.Uncached(own) {
		return cost <= uncachedCost && bytes <= own+own/2
	}
	// A smaller value also leaves the cache while it waits for the backward pass.
	evicted := s.target.IsGPU() && pass.FillsChip(n.Shape.Len(), s.target) && s.target.Uncached(u.distance)
	return cost <= sharedCost && bytes <= 2*own || evicted && cost <= uncachedCost && bytes <= own+own/2
}

// inlineCost returns the instructions for each element of n, and the bytes read for all of them.
func (s *storageChoice) inlineCost(root *ir.Node) (cost, bytes int) {
	seen := map[*ir.Node]bool{}
	var visit func(*ir.Node)
	visit = func(n *ir.Node) {
		if seen[n] {
			return
		}
		seen[n] = true
		switch {
		case s.isBuffer(n) || n.Op == ir.OpInput:
			bytes += min(n.Shape.Len(), root.Shape.Len()) * n.DType.Size()
			return
		case n.Op.IsElementwise():
			cost += n.Op.Definition().Cost
		case n.Op == ir.OpRandom:
			cost += kernel.DrawCost(n.Draw)
		case n.Op == ir.OpGather || n.Op == ir.OpCheck:
			cost++
		}
		for _, arg := range n.Args {
			visit(arg)
		}
	}
	visit(root)
	return cost, bytes
}

// inlineIntoSoleReduction drops the buffer of a shared node when all its users are
// elementwise ops under one reduction, which then computes it once.
func (s *storageChoice) inlineIntoSoleReduction(shared []bool) {
	const most = 6
	several := &ir.Node{}
	home := make([]*ir.Node, len(s.graph.Nodes))
	taken := map[*ir.Node]int{}
	for _, n := range slices.Backward(s.graph.Nodes) {
		if h := home[n.ID]; shared[n.ID] && h != nil && h != several && taken[h] < most {
			s.stored[n.ID] = false
			taken[h]++
		}
		inner := several
		if n.Op == ir.OpReduce {
			inner = n
		} else if n.Op.IsElementwise() && !s.stored[n.ID] {
			inner = home[n.ID]
		}
		for _, arg := range n.Args {
			if home[arg.ID] == nil {
				home[arg.ID] = inner
			} else if home[arg.ID] != inner {
				home[arg.ID] = several
			}
		}
	}
}
