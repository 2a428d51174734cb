package ir_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nnc-compiler/nnc/ir"
)

func TestBuilderMistakes(t *testing.T) {
	type node = *ir.Node
	same := func(_ *ir.Builder, _ node, carries, _ []node) (next, outputs []node) { return carries, nil }
	inScan := func(b *ir.Builder, x node, body func(b *ir.Builder, carry node) []node) {
		b.Scan(ir.Loop{Length: 2, Carries: []node{x}}, func(b *ir.Builder, _ node, carries, _ []node) (next, outputs []node) {
			return body(b, carries[0]), nil
		})
	}
	for want, build := range map[string]func(b *ir.Builder, x node){ // x is f32[2,3]
		"an operand is nil":                func(b *ir.Builder, x node) { b.Add(x, nil) },
		"belongs to another graph":         func(b *ir.Builder, x node) { b.Add(x, ir.NewBuilder().Input("y", ir.F32)) },
		`two inputs are named "x"`:         func(b *ir.Builder, _ node) { b.Input("x", ir.F32) },
		`two parameters are named "w"`:     func(b *ir.Builder, _ node) { b.Param("w", ir.Init{}, ir.F32); b.Param("w", ir.Init{}, ir.F32) },
		`the first value of "w" must be`:   func(b *ir.Builder, _ node) { b.Param("w", ir.Init{Kind: ir.InitData}, ir.F32) },
		"but its next value is f32[2,3]":   func(b *ir.Builder, x node) { b.Update(b.Param("w", ir.Init{}, ir.F32), x) },
		"only state of this graph":         func(b *ir.Builder, x node) { b.Update(x, x) },
		"has a negative size":              func(b *ir.Builder, _ node) { b.Full(ir.F32, 0, -2) },
		"more than 2^40 elements":          func(b *ir.Builder, _ node) { b.Full(ir.F32, 0, 1<<32, 1<<32) },
		"the limit is 16":                  func(b *ir.Builder, _ node) { b.Full(ir.F32, 0, make([]int, 17)...) },
		"dtype(99) is not an element type": func(b *ir.Builder, _ node) { b.Scalar(99, 0) },
		"[2,3] and [2] do not broadcast":   func(b *ir.Builder, x node) { b.Add(x, b.Full(ir.F32, 0, 2)) },
		"f32 and f64; cast one":            func(b *ir.Builder, x node) { b.Add(x, b.Scalar(ir.F64, 0)) },
		"exp does not take i32":            func(b *ir.Builder, x node) { b.Apply(ir.OpExp, b.Cast(x, ir.I32)) },
		"cannot be applied to 2 operands":  func(b *ir.Builder, x node) { b.Apply(ir.OpExp, x, x) },
		"the condition must be bool":       func(b *ir.Builder, x node) { b.Where(x, x, x) },
		"probability 1.5 must be between":  func(b *ir.Builder, _ node) { b.Keep(1.5) },
		"probability NaN must be between":  func(b *ir.Builder, _ node) { b.Keep(math.NaN()) },
		"axis -3 does not exist":           func(b *ir.Builder, x node) { b.Flip(x, -3) },
		"the counts must match":            func(b *ir.Builder, x node) { b.Reshape(x, 5) },
		"one size may be -1":               func(b *ir.Builder, x node) { b.Reshape(x, -1, -1) },
		"must name each of the 2 axes":     func(b *ir.Builder, x node) { b.Permute(x, 0, 0) },
		"cannot broadcast [2,3] to [4,3]":  func(b *ir.Builder, x node) { b.Broadcast(x, 4, 3) },
		"slice 1:4:1 does not fit":         func(b *ir.Builder, x node) { b.Slice(x, 1, 1, 4, 1) },
		"padding must be between":          func(b *ir.Builder, x node) { b.Pad(x, 0, -1, 0, 0, 0) },
		"cannot join [2,3] and [3,2]":      func(b *ir.Builder, x node) { b.Concat(0, x, b.Permute(x, 1, 0)) },
		"at least one operand":             func(b *ir.Builder, _ node) { b.Concat(0) },
		"does not fit in 3 elements":       func(b *ir.Builder, x node) { b.Window(x, 1, 2, 1, 3) },
		"must be different axes":           func(b *ir.Builder, x node) { b.Reduce(ir.OpAdd, x, 1, -1) },
		"cannot reduce f32 with sub":       func(b *ir.Builder, x node) { b.Reduce(ir.OpSub, x, 1) },
		"axes that meet must match":        func(b *ir.Builder, x node) { b.Dot(x, []int{0, 1}, x, []int{1, 2}, []int{0, 2}) },
		"a summed label on both":           func(b *ir.Builder, x node) { b.Dot(x, []int{0, 1}, x, []int{0, 2}, []int{0}) },
		"needs one label for each axis":    func(b *ir.Builder, x node) { b.Dot(x, []int{0}, x, []int{0, 1}, nil) },
		"indices must be integers":         func(b *ir.Builder, x node) { b.Gather(x, x, 0) },
		"an axis that has no elements":     func(b *ir.Builder, x node) { b.Gather(b.Slice(x, 0, 0, 0, 1), b.Iota(0, 1, 3), 0) },
		"between 1 and 2^24 steps":         func(b *ir.Builder, x node) { b.Scan(ir.Loop{Carries: []node{x}}, same) },
		"of 5 steps must be f32[2,5]":      func(b *ir.Builder, x node) { b.Scan(ir.Loop{Length: 5, Sequences: []node{x}}, same) },
		"has 1 carries, but its body":      func(b *ir.Builder, x node) { inScan(b, x, func(*ir.Builder, node) []node { return nil }) },
		"but the body returns f64[2,3]": func(b *ir.Builder, x node) {
			inScan(b, x, func(b *ir.Builder, carry node) []node { return []node{b.Cast(carry, ir.F64)} })
		},
		"state cannot change inside a scan": func(b *ir.Builder, x node) {
			inScan(b, x, func(b *ir.Builder, carry node) []node {
				b.Update(b.Param("w", ir.Init{}, ir.F32, 2, 3), carry)
				return []node{carry}
			})
		},
	} {
		b := ir.NewBuilder()
		x := b.Input("x", ir.F32, 2, 3)
		build(b.Named("first"), x)
		b.Named("second").Failf("a later mistake")
		_, err := b.Finish()
		if named, ok := errors.AsType[*ir.NodeError](err); !ok || named.Node != "first" || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mistake in node \"first\" with %q", err, want)
		}
	}
}

// sample has state, a draw, views, a product, a scan and a dead node.
func sample(t *testing.T) *ir.Graph {
	t.Helper()
	b := ir.NewBuilder()
	x, w := b.Input("x", ir.F32, 2, 3), b.Param("w", ir.Init{}, ir.F32, 3)
	b.Named("dead").Flip(b.Input("unused", ir.Bool, 1), 0)
	y := b.Named("fc").Dot(x, []int{7, 8}, w, []int{8}, []int{7})
	y = b.Named("drop").Where(b.Keep(0.25, 2), y, b.Scalar(ir.F32, 0.1))
	last, _ := b.Named("loop").Scan(ir.Loop{Length: 3, Carries: []*ir.Node{y}, Sequences: []*ir.Node{x}},
		func(b *ir.Builder, _ *ir.Node, carries, steps []*ir.Node) (next, outputs []*ir.Node) {
			return []*ir.Node{b.Mul(carries[0], steps[0])}, nil
		})
	b.Output("y", b.Named("top").Reduce(ir.OpMax, b.Pad(last[0], 0, 1, 0, 2, -1), 0))
	g, err := b.Finish()
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestTextOfAPrunedGraph(t *testing.T) {
	g, err := ir.Prune(sample(t))
	if err != nil {
		t.Fatal(err)
	}
	want := `%0 = input "x" : f32[2,3]
%1 = state "w" : f32[3]
%2 = state "nnc.step" : i64[]  # "drop"
%3 = state "nnc.seed" : i64[]  # "drop"
%4 = dot %0 %1 labels=[0,1][1] : f32[2]  # "fc"
%5 = const 0 : i64[]  # "drop"
%6 = random %3 %2 %5 keep threshold=16384 site=f1a2a766dcd55bac : bool[2]  # "drop"
%7 = const 0.1 : f32[2]  # "drop"
%8 = where %6 %4 %7 : f32[2]  # "drop"
%9 = scan %8 %0 length=3 carries=1 sequences=1 reverse=false  # "loop"
    %0 = input "in0" : i64[]  # "loop"
    %1 = input "in1" : f32[2]  # "loop"
    %2 = input "in2" : f32[2]  # "loop"
    %3 = mul %1 %2 : f32[2]  # "loop"
    output "out0" = %3
%10 = result %9 number=0 : f32[2]  # "loop"
%11 = pad %10 axis=0 start=1 step=3 value=-1 : f32[5]  # "top"
%12 = reduce %11 max axes=[0] : f32[1]  # "top"
%13 = const 1 : i64[]
%14 = add %2 %13 : i64[]
output "y" = %12
next "nnc.step" = %14
`
	if diff := cmp.Diff(want, g.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestVerifyFindsDamage(t *testing.T) {
	if err := sample(t).Verify(); err != nil {
		t.Fatal(err)
	}
	first := func(g *ir.Graph, op ir.Op) *ir.Node {
		for _, n := range g.Nodes {
			if n.Op == op {
				return n
			}
		}
		return nil
	}
	for want, damage := range map[string]func(g *ir.Graph){
		"out of order":                    func(g *ir.Graph) { first(g, ir.OpDot).Args[0] = first(g, ir.OpPad) },
		"from another graph":              func(g *ir.Graph) { first(g, ir.OpDot).Args[0] = sample(t).Inputs[0] },
		`(dot, from "fc")`:                func(g *ir.Graph) { first(g, ir.OpDot).Shape = ir.Shape{3} },
		"cannot pad [2] to [5]":           func(g *ir.Graph) { first(g, ir.OpPad).Start = 2 },
		"where cannot take 2 operands":    func(g *ir.Graph) { first(g, ir.OpWhere).Args = first(g, ir.OpWhere).Args[1:] },
		"random cannot make bool[2]":      func(g *ir.Graph) { first(g, ir.OpRandom).Draw.Kind = ir.DrawUniform },
		"result cannot make":              func(g *ir.Graph) { first(g, ir.OpResult).Start = 1 },
		"read only through its results":   func(g *ir.Graph) { first(g, ir.OpPad).Args[0] = first(g, ir.OpScan) },
		"and does not take f32":           func(g *ir.Graph) { first(first(g, ir.OpScan).Scan.Body, ir.OpMul).Op = ir.OpAnd },
		"do not match the nodes":          func(g *ir.Graph) { g.Inputs = nil },
		"its next value has another type": func(g *ir.Graph) { g.States[0].Next = g.Inputs[0] },
		"not a value of this graph":       func(g *ir.Graph) { g.Outputs[0].Node = first(g, ir.OpScan) },
	} {
		g := sample(t)
		damage(g)
		if err := g.Verify(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestRewriteRefusesAnotherType(t *testing.T) {
	_, err := ir.Rewrite(sample(t), func(b *ir.Builder, n *ir.Node, args []*ir.Node) *ir.Node {
		return b.Cast(ir.Copy(b, n, args), ir.F64)
	})
	if want := `node "fc": a rewrite turned f32[2] into f64[2]`; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
