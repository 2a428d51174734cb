// Package cell restates a loop as the work of its units, and lays those out on a GPU.
//
// In most recurrences each row of the batch is a number of units, such as an LSTM's hidden
// units, that meet only in products with constant weights. One thread can then keep a unit's
// state in registers, and the blocks of a cluster can share a row and its weights.
package cell

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// The index variables of a Cell's values, beside kernel.Time.
const (
	Row  = "row"
	Unit = "unit"
)

// Cell is what one unit of one row does. In its phases, a private buffer is indexed by a
// constant slot. No other buffer is both read and written.
type Cell struct {
	Rows, Units, Iterations int
	Before, Body, After     []Phase
	Private                 []*Private
	Layout

	pool    kernel.Pool
	written map[*kernel.Buffer]bool
}

// Private is a buffer in which each unit keeps to its own slots.
type Private struct {
	*kernel.Buffer
	Slots   int
	Carried bool // the two halves of the slots change places after each iteration

	stride int  // between neighbouring units
	still  bool // some address in the loop does not alternate
}

// Phase computes the values of all its stores, and then stores them.
type Phase struct {
	Product *Product // if not nil it comes first, and Reduced value n is the unit's n-th result
	Stores  []kernel.Store
}

// Product multiplies a row by weights. Operand j of a unit is at depth j*Units + unit, and
// its result j is in column j*Units + unit.
type Product struct {
	DType    ir.DType // of the sums
	Operands []*kernel.Value
	Results  int
	Spread

	stage  *kernel.Stage
	weight *kernel.Value
}

// Limits on a cell, which bound a thread's registers.
const (
	leastUnits = 8
	mostSlots  = 16
)

// Of returns the task as a cell, or nil if it is none or does not fit the target.
func Of(task *kernel.Task, target kernel.Target, precision kernel.Precision) *Cell {
	c := &Cell{Rows: task.Rows, written: map[*kernel.Buffer]bool{}}
	if target.Arch < 80 || !c.survey(task) {
		return nil
	}
	phases := &c.Before
	for _, step := range task.Steps {
		if step.Iterations > 0 {
			phases, c.Iterations = &c.Body, step.Iterations
		}
		for _, s := range step.Stages {
			phase, ok := c.phaseOf(s, step.Iterations > 0)
			if !ok {
				return nil
			}
			*phases = append(*phases, phase)
		}
		if step.Iterations > 0 {
			phases = &c.After
		}
	}
	if len(c.Products()) == 0 || !c.toSlots(c.Body, c.slotInLoop) || !c.toSlots(c.Before, c.slotAfter(0)) ||
		!c.toSlots(c.After, c.slotAfter(c.Iterations)) || !c.layOut(target, precision) {
		return nil
	}
	return c
}

// survey finds the number of units and the private buffers.
func (c *Cell) survey(task *kernel.Task) bool {
	var read []*kernel.Buffer
	for _, s := range task.Stages() {
		if c.Units = index.GCD(c.Units, s.Parallel.Len()/c.Rows); s.Skeleton != kernel.Map {
			c.Units = index.GCD(c.Units, s.Reduced.Len())
		}
		for _, a := range s.Accesses() {
			if c.written[a.Buffer] = c.written[a.Buffer] || a.Writes; !a.Writes && !slices.Contains(read, a.Buffer) {
				read = append(read, a.Buffer)
			}
		}
	}
	for _, b := range read {
		if !c.written[b] {
			continue
		}
		if b.Storage != kernel.Arena && b.Storage != kernel.OnChip || b.Len%(c.Rows*c.Units) != 0 {
			return false
		}
		c.Private = append(c.Private, &Private{Buffer: b, Slots: b.Len / c.Rows / c.Units})
	}
	return c.Units >= leastUnits
}

// phaseOf gives a unit every Units-th point of its row.
func (c *Cell) phaseOf(s *kernel.Stage, inLoop bool) (phase Phase, ok bool) {
	width := s.Parallel.Len() / c.Rows
	if width > mostSlots*c.Units || s.Reduced.Len() > mostSlots*c.Units {
		return phase, false
	}
	if s.Skeleton != kernel.Map {
		if phase.Product = c.productOf(s); phase.Product == nil || !inLoop {
			return phase, false
		}
	}
	for j := range width / c.Units {
		at := pointOf(s, index.Var(Row, c.Rows).Times(width).Add(c.nth(j)), index.Expr{})
		rewrite := c.pool.Rewriter(at, func(v *kernel.Value) *kernel.Value {
			if v.Kind == kernel.Reduced {
				return c.pool.Make(kernel.Value{Kind: kernel.Reduced, DType: v.DType, Number: j})
			}
			return v
		})
		for _, store := range s.Stores {
			phase.Stores = append(phase.Stores, kernel.Store{Buffer: store.Buffer, Index: store.Index.Substitute(at), Value: rewrite(store.Value)})
		}
	}
	return phase, true
}

func (c *Cell) nth(j int) index.Expr { return index.Var(Unit, c.Units).Plus(j * c.Units) }

func pointOf(s *kernel.Stage, position, depth index.Expr) map[string]index.Expr {
	at := map[string]index.Expr{}
	kernel.Bind(at, kernel.ParallelVar, s.Parallel, position)
	kernel.Bind(at, kernel.ReducedVar, s.Reduced, depth)
	return at
}

// productOf returns nil unless the stage multiplies each row by the same weights in every iteration.
func (c *Cell) productOf(s *kernel.Stage) *Product {
	if s.Skeleton != kernel.Contract || len(s.Product.Batch) > 0 || len(s.Reductions) > 1 || !s.Reductions[0].Value.DType.IsFloat() {
		return nil
	}
	operand, weight, rows := s.Product.A, s.Product.B, s.Product.Rows
	if !c.isConstant(weight) {
		operand, weight, rows = weight, operand, s.Product.Cols
	}
	if leading := len(rows) == 0 || slices.Max(rows) == len(rows)-1; !c.isConstant(weight) || !leading || s.Extent(rows) != c.Rows {
		return nil
	}
	width := s.Parallel.Len() / c.Rows
	p := &Product{DType: s.Reductions[0].Value.DType, Results: width / c.Units, stage: s, weight: weight}
	for j := range s.Reduced.Len() / c.Units {
		p.Operands = append(p.Operands, c.pool.Rewriter(pointOf(s, index.Var(Row, c.Rows).Times(width), c.nth(j)), nil)(operand))
	}
	return p
}

func (c *Cell) isConstant(root *kernel.Value) bool {
	return !slices.ContainsFunc(kernel.Order(root), func(v *kernel.Value) bool {
		return isTimed(v) || v.Kind == kernel.Checked || v.Kind == kernel.Load && c.written[v.Buffer]
	})
}

func isTimed(v *kernel.Value) bool { return v.Index.Uses(kernel.Time) || v.Guard.Uses(kernel.Time) }

// Weight returns the product's weight at a depth and column where inside holds, and elsewhere 0 with no access.
func (p *Product) Weight(depth, column index.Expr, inside index.Guard) *kernel.Value {
	var pool kernel.Pool
	weight := pool.Rewriter(pointOf(p.stage, column, depth), func(v *kernel.Value) *kernel.Value {
		if v.Kind != kernel.Load {
			return v
		}
		guarded := *v
		guarded.Guard = v.Guard.Join(inside)
		return pool.Make(guarded)
	})(p.weight)
	within := pool.Make(kernel.Value{Kind: kernel.InBounds, DType: ir.Bool, Guard: inside})
	return pool.Apply(ir.OpWhere, weight.DType, within, weight, pool.Literal(weight.DType, ir.Scalar{}))
}

// Products lists the products of the body.
func (c *Cell) Products() (products []*Product) {
	for _, phase := range c.Body {
		if phase.Product != nil {
			products = append(products, phase.Product)
		}
	}
	return products
}

// Keeps reports whether b is private.
func (c *Cell) Keeps(b *kernel.Buffer) bool { return c.private(b) != nil }

func (c *Cell) private(b *kernel.Buffer) *Private {
	if at := slices.IndexFunc(c.Private, func(p *Private) bool { return p.Buffer == b }); at >= 0 {
		return c.Private[at]
	}
	return nil
}

// Roots lists the values that the phase needs.
func (p Phase) Roots() (roots []*kernel.Value) {
	if p.Product != nil {
		roots = slices.Clone(p.Product.Operands)
	}
	for _, store := range p.Stores {
		roots = append(roots, store.Value)
	}
	return roots
}

// Inputs lists the body's loads from outside whose addresses need no data: up to mostSlots
// that are the same in every iteration, and as many that are not and can be copied ahead.
func (c *Cell) Inputs() (fixed, streams []*kernel.Value) {
	var roots []*kernel.Value
	for _, phase := range c.Body {
		roots = append(roots, phase.Roots()...)
	}
	for _, v := range kernel.Order(roots...) {
		switch {
		case v.Kind != kernel.Load || len(v.Args) > 0 || c.Keeps(v.Buffer):
		case !isTimed(v):
			fixed = append(fixed, v)
		case v.DType.Size() >= 4:
			streams = append(streams, v)
		}
	}
	return fixed[:min(len(fixed), mostSlots)], streams[:min(len(streams), mostSlots)]
}
