package ir_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime/ref"
)

func randomView(r *rand.Rand, b *ir.Builder, x *ir.Node) *ir.Node {
	rank := len(x.Shape)
	axis := r.IntN(rank)
	extent := x.Shape[axis]
	switch r.IntN(9) {
	case 0:
		return b.Reshape(x, extent, 1, -1)
	case 1:
		return b.Permute(x, r.Perm(rank)...)
	case 2:
		return b.Broadcast(b.Slice(x, axis, 0, 1, 1), x.Shape.With(axis, 3)...)
	case 3:
		return b.Slice(x, axis, r.IntN(extent), extent, 1+r.IntN(3))
	case 4:
		return b.Pad(x, axis, r.IntN(3), r.IntN(3), r.IntN(3), -1)
	case 5:
		return b.Flip(x, axis)
	case 6:
		return b.Concat(axis, b.Slice(x, axis, r.IntN(extent), extent, 2), b.Slice(x, axis, 0, 0, 1), x)
	case 7:
		dilation := 1 + r.IntN(2)
		return b.Window(x, axis, 1+r.IntN(1+(extent-1)/dilation), 1+r.IntN(3), dilation)
	}
	return b.Unwindow(x, r.IntN(rank-1), 1+r.IntN(9), 1+r.IntN(3), 1+r.IntN(2))
}

// The reference moves elements by strides, with no index expressions.
func TestSourceIndexAgreesWithTheReference(t *testing.T) {
	r, seen := rand.New(rand.NewPCG(1, 2)), map[ir.Op]bool{}
	for range 300 {
		b, shape := ir.NewBuilder(), ir.Shape{1 + r.IntN(4), 1 + r.IntN(5), 1 + r.IntN(3)}
		x := b.Reshape(b.Add(b.Iota(0, shape.Len()), b.Scalar(ir.I64, 1)), shape...)
		b.Output("y", randomView(r, b, randomView(r, b, x)))
		g, err := b.Finish()
		if err != nil {
			t.Fatal(err)
		}
		values, err := ref.Values(g, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, n := range g.Nodes {
			if !n.Op.IsView() {
				continue
			}
			seen[n.Op] = true
			for i, got := range bySourceIndex(n, values) {
				if want := values[n.ID].At(i).I; got != want {
					t.Fatalf("element %d of %%%d is %d by SourceIndex and %d in the reference:\n%v", i, n.ID, got, want, g)
				}
			}
		}
	}
	if len(seen) != 9 {
		t.Errorf("only these views were tried: %v", seen)
	}
}

func bySourceIndex(n *ir.Node, values []*ir.Tensor) []int64 {
	elements := slices.Repeat([]int64{n.Value.I}, n.Shape.Len())
	if len(elements) == 0 {
		return nil
	}
	at := make([]index.Expr, len(n.Shape))
	for axis, extent := range n.Shape {
		at[axis] = index.Var(string(rune('a'+axis)), extent)
	}
	for arg, source := range n.Args {
		from, guard := n.SourceIndex(arg, at)
		for i := range elements {
			coordinate := func(name string) int {
				axis := int(name[0] - 'a')
				return i / n.Shape[axis+1:].Len() % n.Shape[axis]
			}
			if !slices.ContainsFunc(guard, func(b index.Bound) bool { return b.Expr.Eval(coordinate) < 0 || b.Expr.Eval(coordinate) >= b.Limit }) {
				elements[i] = values[source.ID].At(index.Flatten(from, source.Shape).Eval(coordinate)).I
			}
		}
	}
	return elements
}
