package onnx

import (
	"runtime"
	"slices"
	"strings"

	"github.com/nnc-compiler/nnc/ir"
)

// foldLimit is the most elements that a result of constants may have and still be worked out at once.
const foldLimit = 64

// run is what the scopes of one import share.
type run struct {
	layer  string          // starts the name of each parameter
	static map[string]bool // of the outermost graph
	known  evaluator
}

// scope lowers one graph or function body.
type scope struct {
	*ir.Builder
	*run
	graph  *graph
	values map[string]*ir.Node
	outer  *scope // the graph whose values this one may read
	nested bool
	prefix string // starts the name of each node
}

// inner returns a scope for a subgraph or a function body, with its inputs given.
func (s *scope) inner(b *ir.Builder, g *graph, inputs []*ir.Node) *scope {
	inner := &scope{Builder: b, run: s.run, graph: g, values: map[string]*ir.Node{}, outer: s, nested: true, prefix: b.Name() + "/"}
	for i, name := range g.inputs {
		if inner.values[name] = nil; i < len(inputs) {
			inner.values[name] = inputs[i]
		}
	}
	return inner
}

// lower builds the nodes that names depend on and returns their values, or nil after a mistake.
func (s *scope) lower(names []string) (values []*ir.Node) {
	needed := map[string]bool{}
	need := func(names []string) {
		for _, name := range names {
			needed[name] = name != ""
		}
	}
	need(names)
	var live []*node
	for _, n := range slices.Backward(s.graph.nodes) {
		if slices.ContainsFunc(n.outputs, func(name string) bool { return needed[name] }) {
			live = append(live, n)
			need(n.inputs)
			need(n.captures)
		}
	}
	for _, n := range slices.Backward(live) {
		if s.Err() == nil {
			s.add(n)
		}
	}
	for _, name := range names {
		values = append(values, s.value(name))
	}
	if slices.Contains(values, nil) {
		s.Failf("an output of a function is an input that was left out")
	}
	if s.Err() != nil {
		return nil
	}
	return values
}

// value returns what a name stands for, or nil for an input that was left out.
func (s *scope) value(name string) *ir.Node {
	if x, ok := s.values[name]; ok || name == "" {
		return x
	}
	var x *ir.Node
	if t := s.graph.initializers[name]; t != nil {
		x = s.initializer(name, t)
	} else if s.outer != nil {
		if x = s.outer.value(name); x != nil && x.Op == ir.OpConst {
			x = s.Emit(x.Op, x.Type, x.Attrs) // a scan would pass it in as a value that is no longer known
		}
	}
	s.values[name] = x
	return x
}

// initializer makes a weight a parameter. Scalars, integers and whatever decides a shape stay constants.
func (s *scope) initializer(name string, t *ir.Tensor) *ir.Node {
	if s.nested || s.static[name] || !t.DType.IsFloat() || len(t.Shape) == 0 || t.Shape.Len() == 0 {
		return constant(s.Builder, t)
	}
	role := ir.Parameter
	if s.graph.statistics[name] {
		role = ir.Statistic
	}
	return s.State(s.layer+name, role, ir.Init{Kind: ir.InitData, Data: t}, t.DType, t.Shape...)
}

// constant gives a tensor of one element the form that kernels hold as a literal.
func constant(b *ir.Builder, t *ir.Tensor) *ir.Node {
	if t.Shape.Len() == 1 && len(t.Data) == t.Bytes() {
		return b.Emit(ir.OpConst, t.Type, ir.Attrs{Value: t.At(0)})
	}
	return b.Const(t)
}

func (s *scope) add(n *node) {
	c := &call{scope: s, node: n}
	s.Named(s.prefix + n.name)
	fromConstants := true
	for _, name := range n.inputs {
		x := s.value(name)
		c.in, fromConstants = append(c.in, x), fromConstants && (x == nil || x.Op == ir.OpConst)
	}
	results := c.run()
	for i, name := range n.outputs {
		switch {
		case name == "" || s.Err() != nil:
		case i >= len(results):
			s.Failf("output %d of %s is not supported", i+1, n.opName)
		case fromConstants && results[i].Op != ir.OpConst && results[i].Shape.Len() <= foldLimit:
			s.values[name] = s.folded(results[i])
		default:
			s.values[name] = results[i]
		}
	}
}

func (s *scope) folded(x *ir.Node) *ir.Node {
	if t, err := s.known.value(x); err == nil {
		return constant(s.Builder, t)
	}
	return x
}

// abandon unwinds a lowering once its mistake is in the builder, as go/parser's bailout does.
type abandon struct{}

// run lowers the node. Operators index into shapes freely: after a mistake
// those are empty, and a damaged file can hold any rank, so a bounds fault ends here too.
func (c *call) run() (results []*ir.Node) {
	defer func() {
		switch fault := recover().(type) {
		case nil, abandon:
		case runtime.Error:
			c.Failf("%s cannot take the operands %s with its attributes (%v)", c.opName, c.operandTypes(), fault)
		default:
			panic(fault)
		}
	}()
	if c.function != nil {
		return c.inner(c.Builder, c.function, c.in).lower(c.function.outputs[:len(c.outputs)])
	}
	c.checkArity()
	result := c.op.lower(c)
	return append([]*ir.Node{result}, c.further...)
}

func (c *call) operandTypes() string {
	var types []string
	for _, x := range c.in {
		if x != nil {
			types = append(types, x.Type.String())
		}
	}
	return strings.Join(types, ", ")
}
