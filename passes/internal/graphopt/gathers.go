package graphopt

import (
	"slices"

	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes/internal/attention"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// OrderGathers makes a tiled product go through a window's channels before its taps where those lie
// side by side, so that it gathers whole vectors. Boxed products find their own order.
//
//	y[n,h,w,o] = sum over c, r, s        becomes    sum over r, s, c
//	dw[o,c,r,s] = sum over n, h, w       becomes    permute(dw[o,r,s,c])
func OrderGathers(c *pass.State) (err error) {
	if !c.Target.IsGPU() || !wantsChannelsLast(c) || !slices.ContainsFunc(c.Graph.Nodes, pass.GathersTiles) {
		return nil
	}
	large := attention.LargeProducts(c)
	c.Graph, err = ir.Rewrite(c.Graph, func(b *ir.Builder, n *ir.Node, args []*ir.Node) *ir.Node {
		channel := pass.GatheredChannel(n)
		if large[n] || channel < 0 {
			return ir.Copy(b, n, args)
		}
		rank, order := len(n.Shape), pass.FirstAxes(len(n.DotExtents()))
		if channel < rank {
			moveLast(order[:rank], channel)
		} else {
			moveLast(order[rank:], channel-rank)
		}
		attrs, place := n.Attrs, pass.Inverse(order)
		for side, labels := range n.Labels {
			attrs.Labels[side] = reordered(place, labels)
		}
		return pass.Permuted(b, b.Emit(n.Op, ir.Type{DType: n.DType, Shape: reordered(n.Shape, order[:rank])}, attrs, args...), place[:rank])
	})
	return err
}

// endsInChannels reports whether n is a weight's gradient in the order that OrderGathers gives it.
func endsInChannels(n *ir.Node) bool {
	return len(n.Shape) > 0 && pass.GatheredChannel(n) == len(n.Shape)-1
}

func moveLast(list []int, at int) {
	moved := list[at]
	copy(list[at:], list[at+1:])
	list[len(list)-1] = moved
}
