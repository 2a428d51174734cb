// Package passes turns a graph into a plan: it differentiates, simplifies, fuses,
// schedules and places buffers. Plans are opaque outside this module.
package passes

import (
	"fmt"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes/internal/attention"
	"github.com/nnc-compiler/nnc/passes/internal/fuse"
	"github.com/nnc-compiler/nnc/passes/internal/graphopt"
	"github.com/nnc-compiler/nnc/passes/internal/lower"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// Options steer Compile.
type Options struct {
	Target    kernel.Target
	Precision kernel.Precision
	NoFuse    bool                    // give every op a kernel of its own
	Dump      func(pass, text string) // if not nil, receives the IR after each pass

	// Derive lets the plan keep what depends only on weights, such as their bf16 copies, in further
	// states. The caller must then run the plan's Prepare graph first, and again when others change a weight.
	Derive bool
}

var pipeline = []struct {
	name string
	run  func(*fuse.Compilation) error
}{
	{"writes", rewrite(graphopt.ExpandWrites)},
	{"hoist", rewrite(graphopt.HoistScans)},
	{"simplify", rewrite(graphopt.Simplify)},
	{"scatters", rewrite(graphopt.JoinScatters)},
	{"attention", onGraph(func(s *pass.State) error { return attention.Prepare(s, graphopt.Simplify) })},
	{"groups", onGraph(graphopt.WidenGroups)},
	{"layout", onGraph(graphopt.ChannelsLast)},
	{"moments", onGraph(graphopt.ColumnMoments)},
	{"totals", onGraph(graphopt.TotalInScans)},
	{"scales", onGraph(graphopt.ScaleRowsLater)},
	{"autocast", onGraph(graphopt.Autocast)},
	{"ones", onGraph(graphopt.SumWithProduct)},
	{"columns", onGraph(graphopt.GroupColumnSums)},
	{"gathers", onGraph(graphopt.OrderGathers)},
	{"split", onGraph(graphopt.SplitLongSums)},
	{"narrow", onGraph(lower.NarrowStorage)},
	{"operands", onGraph(lower.LayOutOperands)},
	{"derive", lower.DeriveWeights},
	{"lower", lower.Stages},
	{"thin", fuse.JoinThin},
	{"sweeps", fuse.FinishAttention},
	{"fuse", fuse.MergeUnits},
	{"epilogue sums", fuse.SumInEpilogues},
	{"commit", fuse.CommitState},
	{"sparse", fuse.MarkSparseUpdates},
	{"sort", fuse.SortScatters},
	{"rowwise", fuse.JoinRowwise},
	{"bands", fuse.JoinBands},
	{"rows", fuse.JoinRows},
	{"stencils", fuse.JamStencils},
	{"schedule", fuse.Schedule},
	{"prefetch", fuse.PrefetchWeights},
	{"memory", fuse.PlanMemory},
}

func onGraph(run func(*pass.State) error) func(*fuse.Compilation) error {
	return func(c *fuse.Compilation) error { return run(&c.State) }
}

func rewrite(run func(*ir.Graph) (*ir.Graph, error)) func(*fuse.Compilation) error {
	return func(c *fuse.Compilation) (err error) {
		c.Graph, err = run(c.Graph)
		return err
	}
}

// Compile returns the plan for one step of g. The same graph and options give the same plan.
func Compile(g *ir.Graph, o Options) (*kernel.Plan, error) {
	if err := g.Verify(); err != nil {
		return nil, fmt.Errorf("the graph is not valid: %w", err)
	}
	c := &fuse.Compilation{
		State: pass.State{Target: o.Target, Precision: o.Precision, NoFuse: o.NoFuse, Derive: o.Derive, Graph: g},
		Plan:  &kernel.Plan{Graph: g, Target: o.Target, Precision: o.Precision},
	}
	o.dump(c, "input")
	for _, p := range pipeline {
		err := p.run(c)
		if err == nil {
			err = verify(c)
		}
		if err != nil {
			return nil, fmt.Errorf("compiler pass %s: %w", p.name, err)
		}
		o.dump(c, p.name)
	}
	return c.Plan, nil
}

func verify(c *fuse.Compilation) error {
	switch {
	case c.Plan.Kernels != nil:
		return c.Plan.Verify()
	case c.Units != nil:
		return fuse.VerifyUnits(c.Units)
	}
	return c.Graph.Verify()
}

func (o Options) dump(c *fuse.Compilation, after string) {
	switch {
	case o.Dump == nil:
	case c.Plan.Kernels != nil:
		o.Dump(after, c.Plan.String())
	case c.Units != nil:
		o.Dump(after, fuse.UnitsText(c.Units))
	default:
		o.Dump(after, c.Graph.String())
	}
}
