// Package tma lays out large products on Hopper, whose operands arrive as boxes from the tensor
// memory accelerator (TMA). It says which products can run so, and chooses their schedules.
//
// A tile is a box over the product's own axes, so a convolution needs nothing further. For
//
//	y[n, h, w, o] = sum over r, s, c of x[n, h+r-1, w+s-1, c] * weight[o, r, s, c]
//
// a tile may take 2 x 8 x 8 places of (n, h, w). Each step of its sum fixes r and s, and copies that box
// of x, moved by (r-1, s-1) and 64 channels deep. What falls outside x arrives as zeros.
package tma

import (
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// Axis is an index variable of a Product.
type Axis struct {
	Name   string
	Extent int
}

// Var returns the axis as an expression.
func (a Axis) Var() index.Expr { return index.Var(a.Name, a.Extent) }

// Product is a Contract stage restated over axes in which both operands' addresses are linear.
// Each list has its fastest axis last. Side 0 gives the rows of a tile, and side 1 its columns.
type Product struct {
	Batch, Depth []Axis
	Lines        [2][]Axis
	Operands     [2]Operand
	At           map[string]index.Expr // the stage's variables
	Parts        int                   // of a split sum, or 1
	periods      map[string]int        // along each axis that a length at run time bounds, the places of its capacity
	named        int
}

// Operand is a load that boxes can serve.
type Operand struct {
	Buffer     *kernel.Buffer
	Index      index.Expr
	Guard      index.Guard
	AlongDepth bool // its contiguous axis is the last of Depth, and else the last of its Lines
}

// Part is the variable that numbers the parts of a split sum.
const Part = "part"

// The multiply-adds for each multiprocessor from which a product is worth a kernel of its own.
const (
	leastWork16   = 1 << 18
	leastWorkTF32 = 1 << 22
)

// WindowGain is by how much a tf32 convolution may be smaller, since tiles gather windows more slowly than they read a matrix.
const WindowGain = leastWorkTF32 / leastWork16

// Pays reports whether a batch of [rows, depth] x [depth, cols] products should run on boxes, if it can.
func Pays(t kernel.Target, precision kernel.Precision, operands ir.DType, batch, rows, cols, depth int) bool {
	least := leastWork16
	switch {
	case operands == ir.F32 && precision != kernel.Strict:
		least = leastWorkTF32
	case operands != ir.BF16 && operands != ir.F16:
		return false
	}
	return t.HasWarpgroups() && min(rows, cols, depth) >= 16 && (max(rows, cols) >= 48 || depth >= 1<<14) &&
		float64(batch)*float64(rows)*float64(cols)*float64(depth) >= float64(least*t.Processors)
}

// Of restates a Contract stage. If boxes cannot serve it, it returns nil and a side that is at fault.
func Of(s *kernel.Stage) (p *Product, fault int) {
	p = &Product{At: map[string]index.Expr{}, Parts: 1}
	axes := func(places []int, shape ir.Shape, name func(int) string) (list []Axis) {
		for _, place := range places {
			list = append(list, p.newAxis(shape[place]))
			p.At[name(place)] = list[len(list)-1].Var()
		}
		return list
	}
	p.Batch = axes(s.Product.Batch, s.Parallel, kernel.ParallelVar)
	p.Lines = [2][]Axis{axes(s.Product.Rows, s.Parallel, kernel.ParallelVar), axes(s.Product.Cols, s.Parallel, kernel.ParallelVar)}
	for place := range s.Reduced {
		p.Depth = append(p.Depth, axes([]int{place}, s.Reduced, kernel.ReducedVar)...)
	}
	if s.Product.Split {
		p.Parts = s.Parallel[0]
		p.At[kernel.ParallelVar(0)] = index.Var(Part, p.Parts)
	}
	for side, v := range [2]*kernel.Value{s.Product.A, s.Product.B} {
		if v.Kind != kernel.Load || len(v.Args) > 0 || len(p.Lines[side]) == 0 || len(p.Depth) == 0 {
			return nil, side
		}
		p.Operands[side] = Operand{Buffer: v.Buffer, Index: v.Index.Substitute(p.At), Guard: v.Guard.Substitute(p.At)}
	}
	for side := range p.Operands {
		if !p.splitAxes(side) {
			return nil, side
		}
	}
	p.mergeAxes()
	p.findPeriods(s)
	depthFixed := false
	for side := range p.Operands {
		if !p.orient(side, depthFixed) {
			return nil, side
		}
		depthFixed = depthFixed || p.Operands[side].AlongDepth
	}
	for side := range p.Operands {
		if _, _, ok := p.tensorMap(side, p.narrowestBox(side)); !ok {
			return nil, side
		}
	}
	if slices.Max(s.Product.Rows) > slices.Max(s.Product.Cols) { // columns run along the result's memory
		slices.Reverse(p.Lines[:])
		slices.Reverse(p.Operands[:])
	}
	return p, 0
}

// String is the same for products that would run alike.
func (p *Product) String() string {
	a, b := p.Operands[0], p.Operands[1]
	return fmt.Sprintf("%v batch %v rows %v columns %v depth %v in %d parts, [%v] if %v, [%v] if %v",
		a.Buffer.DType, p.Batch, p.Lines[0], p.Lines[1], p.Depth, p.Parts, a.Index, a.Guard, b.Index, b.Guard) + p.periodsText()
}

// Waste returns by what factor the smallest boxes round the product's work up, or 0 if no box suits it.
func (p *Product) Waste() float64 {
	waste := 1.0
	for i, box := range []Box{p.lineBox(0, 64), p.lineBox(1, 64), p.depthBox()} {
		if box == nil {
			return 0
		}
		axes := [][]Axis{p.Lines[0], p.Lines[1], p.Depth}[i]
		waste *= float64(box.Count(axes)*box.places(axes)) / float64(extent(axes))
	}
	return waste
}

func (p *Product) newAxis(extent int) Axis {
	p.named++
	return Axis{fmt.Sprint("a", p.named-1), extent}
}

func (p *Product) groups() []*[]Axis { return []*[]Axis{&p.Batch, &p.Lines[0], &p.Lines[1], &p.Depth} }

func (o Operand) with(changes map[string]index.Expr) Operand {
	o.Index, o.Guard = o.Index.Substitute(changes), o.Guard.Substitute(changes)
	return o
}

func (p *Product) substitute(changes map[string]index.Expr) {
	for name, e := range p.At {
		p.At[name] = e.Substitute(changes)
	}
	p.Operands = [2]Operand{p.Operands[0].with(changes), p.Operands[1].with(changes)}
}

// division returns an innermost quotient or remainder of the operand's address or guard, or nil.
func (o Operand) division() *index.Atom {
	var within func(e index.Expr) *index.Atom
	within = func(e index.Expr) *index.Atom {
		for _, t := range e.Terms {
			if t.Atom.Kind == index.Variable {
				continue
			}
			if inner := within(t.Atom.Of); inner != nil {
				return inner
			}
			return t.Atom
		}
		return nil
	}
	found := within(o.Index)
	for i := 0; found == nil && i < len(o.Guard); i++ {
		found = within(o.Guard[i].Expr)
	}
	return found
}

// splitAxes removes each division of an axis, as a reshape leaves it, by making two axes of it.
func (p *Product) splitAxes(side int) bool {
	for d := p.Operands[side].division(); d != nil; d = p.Operands[side].division() {
		if !slices.ContainsFunc(p.groups(), func(group *[]Axis) bool { return p.splitAxis(group, d) }) {
			return false
		}
	}
	return true
}

func (p *Product) splitAxis(group *[]Axis, d *index.Atom) bool {
	for i, a := range *group {
		stride, _ := d.Of.Stride(a.Name)
		if stride < 1 || d.By%stride != 0 {
			continue
		}
		if low := d.By / stride; low > 1 && low < a.Extent && a.Extent%low == 0 {
			outer, inner := p.newAxis(a.Extent/low), p.newAxis(low)
			*group = slices.Replace(*group, i, i+1, outer, inner)
			p.substitute(map[string]index.Expr{a.Name: outer.Var().Times(low).Add(inner.Var())})
			return true
		}
	}
	return false
}

// mergeAxes joins neighbouring axes that both operands go through as one.
func (p *Product) mergeAxes() {
	for _, group := range p.groups() {
		for i := len(*group) - 1; i > 0; i-- {
			outer, inner := (*group)[i-1], (*group)[i]
			joint := Axis{outer.Name + "_", outer.Extent * inner.Extent}
			changes := map[string]index.Expr{outer.Name: joint.Var().Div(inner.Extent), inner.Name: joint.Var().Mod(inner.Extent)}
			if p.Operands[0].with(changes).division() == nil && p.Operands[1].with(changes).division() == nil {
				*group = slices.Replace(*group, i-1, i+1, joint)
				p.substitute(changes)
			}
		}
	}
}

// orient finds the operand's contiguous axis, and makes it the fastest of its group.
func (p *Product) orient(side int, depthFixed bool) bool {
	o := &p.Operands[side]
	for _, group := range []*[]Axis{&p.Depth, &p.Lines[side]} {
		i := slices.IndexFunc(*group, func(a Axis) bool { stride, _ := o.Index.Stride(a.Name); return stride == 1 })
		if i < 0 {
			continue
		}
		if o.AlongDepth = group == &p.Depth; o.AlongDepth && depthFixed && i != len(p.Depth)-1 {
			return false
		}
		contiguous := (*group)[i]
		*group = append(slices.Delete(*group, i, i+1), contiguous)
		return o.AlongDepth || o.Buffer.DType.Size() == 2 // tensor cores turn only 16-bit operands
	}
	return false
}

// rowLength returns the elements in one row of a box.
func (p *Product) rowLength() int { return kernel.MapRowBytes / p.Operands[0].Buffer.DType.Size() }

func last(axes []Axis) Axis { return axes[len(axes)-1] }

func extent(axes []Axis) int {
	n := 1
	for _, a := range axes {
		n *= a.Extent
	}
	return n
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
