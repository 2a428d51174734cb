package pass

import (
	"slices"
	"strconv"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/ir"
)

// ContiguousLabels returns those of a product's labels that step through an operand's memory one element at a time.
func ContiguousLabels(dot *ir.Node, side int) []int {
	_, address := addressOf(dot, side)
	return slices.DeleteFunc(slices.Clone(dot.Labels[side]), func(label int) bool {
		stride, _ := address.Stride(strconv.Itoa(label))
		return stride != 1
	})
}

// addressOf returns the node beneath an operand's views, and the place in it as a function of the labels.
func addressOf(dot *ir.Node, side int) (*ir.Node, index.Expr) {
	x := dot.Args[side]
	at := make([]index.Expr, len(x.Shape))
	for axis, label := range dot.Labels[side] {
		at[axis] = index.Var(strconv.Itoa(label), x.Shape[axis])
	}
	for ; x.Op.IsView() && x.Op != ir.OpConcat; x = x.Args[0] {
		at, _ = x.SourceIndex(0, at)
	}
	return x, index.Flatten(at, x.Shape)
}

// RunsAlong reports whether a label's first steps are contiguous, as when it stands for both taps and channels.
func RunsAlong(dot *ir.Node, side, label int) bool {
	_, address := addressOf(dot, side)
	at := func(step int) int {
		return address.Eval(func(name string) int {
			if name == strconv.Itoa(label) {
				return step
			}
			return 0
		})
	}
	return dot.DotExtents()[label] >= 4 && at(1)-at(0) == 1 && at(3)-at(0) == 3
}

// GathersTiles reports whether n is a convolution, or a gradient of one, that runs as a matrix product.
func GathersTiles(n *ir.Node) bool {
	return n.Op == ir.OpDot && !IsEmpty(n) && slices.ContainsFunc(n.Args, IsWindowed) && !IsChannelwise(n)
}

// GatheredChannel returns the label of such a product's channels if only they lie side by side in its window, and otherwise -1.
func GatheredChannel(n *ir.Node) int {
	if GathersTiles(n) {
		if labels := ContiguousLabels(n, slices.IndexFunc(n.Args, IsWindowed)); len(labels) == 1 {
			return labels[0]
		}
	}
	return -1
}
