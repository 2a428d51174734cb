package lower

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes/internal/attention"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// NarrowStorage stores in bf16, at that precision, what PyTorch's autocast holds in bf16: functions of
// rounded activations and of small f32 tensors such as biases. Every reader gets the rounded value. In
//
//	z = relu(norm(conv(x)) + skip)
//
// z is stored once, for the next convolution and the next addition. A sum with a large f32 tensor, as in
// a transformer's residual stream, stays in f32 in training; in inference it is rounded too, as in a
// model that was cast to bf16. Exponentials and what follows from them always stay in f32.
func NarrowStorage(c *pass.State) error {
	if c.Precision != kernel.BF16 || c.Target.Rates().BF16 == 0 || !c.Target.IsGPU() {
		return nil
	}
	narrowed := narrowedNodes(c)
	return c.Rewrite(func(b *ir.Builder, n *ir.Node, args []*ir.Node) *ir.Node {
		if n.Op == ir.OpCast && n.DType == ir.BF16 && narrowed[n.Args[0]] {
			return args[0].Args[0]
		}
		if isSignTest(n) && narrowed[n.Args[0]] && readsOneTensor(n.Args[0], narrowed) {
			args[0] = args[0].Args[0].Args[0] // rounding keeps the sign, and a gradient reads that tensor anyway
		}
		if !narrowed[n] {
			return ir.Copy(b, n, args)
		}
		rounded := b.Cast(ir.Copy(b, n, args), ir.BF16)
		c.Stored[rounded] = true
		return b.Cast(rounded, ir.F32)
	})
}

func isSignTest(n *ir.Node) bool { return n.Op == ir.OpLe && pass.Is(n.Args[1], 0) }

// readsOneTensor reports whether n is a short function of one product's result and of broadcast operands, as after batch norm.
func readsOneTensor(n *ir.Node, narrowed map[*ir.Node]bool) bool {
	const leastOps, mostOps = 3, 6 // with fewer, no gradient needs the product's result
	for ops := 0; ops <= mostOps && n.Op.IsElementwise(); ops++ {
		if n.Op == ir.OpCast {
			return ops > leastOps && isRoundedProduct(beneathViews(n.Args[0]))
		}
		large := slices.DeleteFunc(slices.Clone(n.Args), func(arg *ir.Node) bool { return arg.Op == ir.OpBroadcast || pass.IsUniform(arg) })
		if len(large) != 1 || narrowed[large[0]] {
			return false
		}
		n = beneathReshapes(large[0])
	}
	return false
}

func isRoundedProduct(n *ir.Node) bool {
	return n.Op == ir.OpCast && n.DType == ir.BF16 && n.Args[0].Op == ir.OpDot
}

func narrowedNodes(c *pass.State) map[*ir.Node]bool {
	g := c.Graph
	c.Stored = map[*ir.Node]bool{}
	for _, n := range g.Nodes {
		c.Stored[n] = isRoundedProduct(n)
	}
	stored, half, narrowed := chooseStorage(g, c, func(*ir.Node) bool { return true }), halfNodes(c), map[*ir.Node]bool{}
	eligible := func(n *ir.Node) bool {
		return half[n.ID] && n.DType == ir.F32 && n.Op != ir.OpCast && !n.Op.IsView() && pass.IsWorthNarrowing(n, c.Target)
	}
	for _, n := range g.Nodes {
		switch {
		case n.Op == ir.OpCast && n.DType == ir.BF16 && eligible(n.Args[0]):
			narrowed[n.Args[0]] = true
		case stored[n.ID] && eligible(n):
			narrowed[n] = true
			if source := beneathViews(n.Args[0]); n.Op == ir.OpReduce && n.Combine != ir.OpAdd && eligible(source) { // a maximum must equal one of its terms
				narrowed[source] = true
			}
		}
	}
	for _, root := range g.Roots() {
		delete(narrowed, beneathViews(root))
	}
	return narrowed
}

// isFirstHalf reports whether n sums groups of rows, as graphopt.GroupColumnSums makes it do.
func isFirstHalf(n *ir.Node) bool {
	return n.Combine == ir.OpAdd && len(n.Shape) == 3 && slices.Equal(n.Axes, []int{1})
}

func beneathViews(n *ir.Node) *ir.Node {
	for n.Op.IsView() && n.Op != ir.OpConcat {
		n = n.Args[0]
	}
	return n
}

// halfNodes reports, by ID, which values derive from 16-bit ones and from no large f32 tensor.
func halfNodes(c *pass.State) []bool {
	half, inAttention := make([]bool, len(c.Graph.Nodes)), attention.Members(c)
	trains := slices.ContainsFunc(c.Graph.Outputs, func(out ir.Output) bool { return out.Name == ir.LossOutput })
	isHalf, summedOn := func(n *ir.Node) bool { return half[n.ID] }, map[*ir.Node]bool{}
	for _, n := range c.Graph.Nodes {
		if n.Op == ir.OpReduce && n.Combine == ir.OpAdd {
			summedOn[beneathReshapes(n.Args[0])] = true
		}
	}
	for _, n := range c.Graph.Nodes {
		widens := func(arg *ir.Node) bool {
			return trains && !half[arg.ID] && arg.DType.IsFloat() && !pass.IsUniform(arg) && 4*beneathViews(arg).Shape.Len() > n.Shape.Len()
		}
		switch {
		case inAttention[n], n.Op == ir.OpExp || n.Op == ir.OpLog || n.Op == ir.OpPow:
		case n.DType == ir.BF16:
			half[n.ID] = true
		case n.Op == ir.OpReduce: // pooling and its gradient, but not the first half of a long sum
			half[n.ID] = isHalf(n.Args[0]) && n.Args[0].Shape.Len() <= 16*n.Shape.Len() && (!summedOn[n] || !isFirstHalf(n))
		case n.Op.IsView(), n.Op.IsElementwise():
			half[n.ID] = n.DType.IsFloat() && slices.ContainsFunc(n.Args, isHalf) && !slices.ContainsFunc(n.Args, widens)
		}
	}
	return half
}
