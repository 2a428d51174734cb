// Package passes turns a graph into a plan: it differentiates, simplifies, fuses,
// schedules and places buffers. Plans are opaque outside this module.
package passes

import (
	"fmt"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// Options steer Compile.
type Options struct {
	Target    kernel.Target
	Precision kernel.Precision
	NoFuse    bool                    // give every op a kernel of its own
	Dump      func(pass, text string) // if not nil, receives the IR after each pass
}

// compilation is the state that the passes hand on. The graph passes replace graph;
// lowering makes units from it; scheduling moves those into the plan.
type compilation struct {
	Options
	graph *ir.Graph
	units []*unit
	plan  *kernel.Plan
	pool  kernel.Pool

	updates []stateUpdate
}

var pipeline = []struct {
	name string
	run  func(*compilation) error
}{
	{"hoist", onGraph(hoistScans)},
	{"simplify", onGraph(simplify)},
	{"attention", prepareAttention},
	{"totals", totalInScans},
	{"autocast", autocast},
	{"ones", sumWithProduct},
	{"split", splitLongSums},
	{"lower", lower},
	{"sweeps", finishAttention},
	{"fuse", fuseStages},
	{"commit", commitState},
	{"rows", fuseRows},
	{"schedule", schedule},
	{"prefetch", prefetchWeights},
	{"memory", planMemory},
}

func onGraph(pass func(*ir.Graph) (*ir.Graph, error)) func(*compilation) error {
	return func(c *compilation) (err error) {
		c.graph, err = pass(c.graph)
		return err
	}
}

// Compile returns the plan for one step of g. The same graph and options give the same plan.
func Compile(g *ir.Graph, o Options) (*kernel.Plan, error) {
	if err := g.Verify(); err != nil {
		return nil, fmt.Errorf("the graph is not valid: %w", err)
	}
	c := &compilation{Options: o, graph: g, plan: &kernel.Plan{Graph: g, Target: o.Target, Precision: o.Precision}}
	c.dump("input")
	for _, pass := range pipeline {
		err := pass.run(c)
		if err == nil {
			err = c.verify()
		}
		if err != nil {
			return nil, fmt.Errorf("compiler pass %s: %w", pass.name, err)
		}
		c.dump(pass.name)
	}
	return c.plan, nil
}

func (c *compilation) verify() error {
	switch {
	case c.plan.Kernels != nil:
		return c.plan.Verify()
	case c.units != nil:
		return verifyUnits(c.units)
	}
	return c.graph.Verify()
}

func (c *compilation) dump(pass string) {
	switch {
	case c.Dump == nil:
	case c.plan.Kernels != nil:
		c.Dump(pass, c.plan.String())
	case c.units != nil:
		c.Dump(pass, unitsText(c.units))
	default:
		c.Dump(pass, c.graph.String())
	}
}

func (c *compilation) newBuffer(name string, t ir.Type, storage kernel.Storage) *kernel.Buffer {
	b := &kernel.Buffer{ID: len(c.plan.Buffers), Name: name, DType: t.DType, Len: t.Shape.Len(), Storage: storage}
	c.plan.Buffers = append(c.plan.Buffers, b)
	return b
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
