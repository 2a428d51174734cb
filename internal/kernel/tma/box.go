package tma

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// Box has the places that a tile, or a step of its sum, takes along each axis. A missing axis has one.
type Box map[string]int

// Along returns the places along an axis.
func (b Box) Along(a Axis) int { return max(1, b[a.Name]) }

// Count returns how many boxes cover the axes.
func (b Box) Count(axes []Axis) int {
	n := 1
	for _, a := range axes {
		n *= ceilDiv(a.Extent, b.Along(a))
	}
	return n
}

func (b Box) places(axes []Axis) int {
	n := 1
	for _, a := range axes {
		n *= b.Along(a)
	}
	return n
}

// innerAndOuter returns the axes along a row of the operand's boxes, and those over the rows.
func (p *Product) innerAndOuter(side int) (inner Axis, outer []Axis) {
	if p.Operands[side].AlongDepth {
		return last(p.Depth), p.Lines[side]
	}
	return last(p.Lines[side]), p.Depth
}

// rowPlaces returns how much of a row the operand's boxes fill. One with few channels copies only those.
func (p *Product) rowPlaces(side int) int {
	inner, _ := p.innerAndOuter(side)
	if o := p.Operands[side]; inner.Extent*o.Buffer.DType.Size()%kernel.MapAlignment == 0 && !o.Guard.Uses(inner.Name) {
		return min(inner.Extent, p.rowLength())
	}
	return p.rowLength()
}

// narrowestBox returns a box that any operand worth copying can give: eight rows along the longest axis.
func (p *Product) narrowestBox(side int) Box {
	_, outer := p.innerAndOuter(side)
	return Box{slices.MaxFunc(outer, func(a, b Axis) int { return a.Extent - b.Extent }).Name: 8}
}

// tensorMap describes an operand for copies of the given box, and returns the corner's place on each axis of the map.
// A bound of the guard becomes an axis, so that the engine fills in the padding. Axes that a box
// does not span share one further axis.
func (p *Product) tensorMap(side int, box Box) (m kernel.TensorMap, corner []index.Expr, ok bool) {
	o := p.Operands[side]
	m, rest := kernel.TensorMap{Buffer: o.Buffer, TF32: o.Buffer.DType == ir.F32}, o.Index
	bounds := slices.Clone(o.Guard)
	addBound := func(i, places, step int) bool {
		b := bounds[i]
		bounds = slices.Delete(bounds, i, i+1)
		first := b.Expr.Terms[0]
		moves, _ := rest.Stride(first.Atom.Name)
		rest = rest.Sub(b.Expr.Times(moves / first.Coef))
		m.Axes, corner = append(m.Axes, kernel.MapAxis{Extent: b.Limit, Stride: moves / first.Coef, Box: places, Step: step}), append(corner, b.Expr)
		return !slices.ContainsFunc(b.Expr.Terms, func(t index.Term) bool {
			return rest.Uses(t.Atom.Name) || bounds.Uses(t.Atom.Name)
		})
	}
	inner, outer := p.innerAndOuter(side)
	spanned := map[string]bool{}
	for _, a := range slices.Backward(append(slices.Clone(outer), inner)) {
		places := box.Along(a)
		if a == inner {
			places = p.rowPlaces(side)
		} else if places == 1 {
			continue
		}
		if spanned[a.Name] {
			return m, nil, false
		}
		i := slices.IndexFunc(bounds, func(b index.Bound) bool { return b.Expr.Uses(a.Name) })
		if i < 0 {
			i, bounds = len(bounds), append(bounds, index.Bound{Expr: a.Var(), Limit: a.Extent})
		}
		for _, t := range bounds[i].Expr.Terms {
			spanned[t.Atom.Name] = true
		}
		if step, _ := bounds[i].Expr.Stride(a.Name); !addBound(i, places, step) {
			return m, nil, false
		}
	}
	for len(bounds) > 0 {
		if !addBound(0, 1, 1) {
			return m, nil, false
		}
	}
	lo, hi := rest.Range()
	if m.Offset = lo; hi > lo {
		stride := 0
		for _, t := range rest.Terms {
			stride = index.GCD(stride, t.Coef)
		}
		m.Axes = append(m.Axes, kernel.MapAxis{Extent: (hi-lo)/stride + 1, Stride: stride, Box: 1, Step: 1})
		corner = append(corner, rest.Plus(-lo).Div(stride))
	}
	aligned := corner[0].Sub(inner.Var()).MultipleOf(kernel.MapAlignment / o.Buffer.DType.Size())
	return m, corner, aligned && m.Verify() == nil
}

// endsInZeros reports whether the operand is zero past the end of an axis that its boxes span.
func (o Operand) endsInZeros(a Axis) bool {
	return !slices.ContainsFunc(o.Guard, func(b index.Bound) bool {
		lo, _ := b.Expr.Substitute(map[string]index.Expr{a.Name: index.Const(a.Extent)}).Range()
		return b.Expr.Uses(a.Name) && lo < b.Limit
	})
}

// bestBox returns the box of so many places over the axes that covers them soonest, among those that
// `allowed` accepts. Its last axis takes a multiple of unit. Ties go to the longest runs. It is nil if there is none.
func (p *Product) bestBox(axes []Axis, places, unit int, allowed func(Box) bool) Box {
	var found []Box
	var extend func(box Box, i, left, unit int)
	extend = func(box Box, i, left, unit int) {
		for along := left; along >= unit && (i > 0 || along == left); along -= unit {
			if left%along != 0 || along%unit != 0 {
				continue
			}
			if box[axes[i].Name] = along; i > 0 {
				extend(box, i-1, left/along, 1)
			} else {
				found = append(found, maps.Clone(box))
			}
		}
	}
	extend(Box{}, len(axes)-1, places, unit)
	slices.SortStableFunc(found, func(a, b Box) int {
		return cmp.Compare(float64(a.Count(axes))*p.likelyShare(a), float64(b.Count(axes))*p.likelyShare(b))
	})
	if i := slices.IndexFunc(found, allowed); i >= 0 {
		return found[i]
	}
	return nil
}

// depthBox returns the places of one step of the sum, or nil.
func (p *Product) depthBox() Box {
	unit := 1
	if p.Operands[0].AlongDepth || p.Operands[1].AlongDepth {
		unit = p.rowLength()
	}
	return p.bestBox(p.Depth, p.rowLength(), unit, func(box Box) bool {
		for side, o := range p.Operands {
			if _, _, ok := p.tensorMap(side, box); !ok && !o.AlongDepth {
				return false
			}
		}
		return !slices.ContainsFunc(p.Depth, func(a Axis) bool {
			return a.Extent%box.Along(a) != 0 && !p.Operands[0].endsInZeros(a) && !p.Operands[1].endsInZeros(a)
		})
	})
}

// lineBox returns the places of so many lines of one side, or nil.
func (p *Product) lineBox(side, lines int) Box {
	if !p.Operands[side].AlongDepth {
		unit := p.rowLength()
		if side == 1 && len(p.Lines[1]) == 1 && lines > unit { // half of the last box may go unread
			unit /= 2
		}
		return p.bestBox(p.Lines[side], lines, unit, func(Box) bool { return true })
	}
	unit := [2]int{1, 8}[side] // a thread stores up to eight columns
	return p.bestBox(p.Lines[side], lines, unit, func(box Box) bool {
		_, _, ok := p.tensorMap(side, box)
		return ok
	})
}

// Copy is one box that a block fetches in each step. Its corner is in terms of the axes' variables,
// which then stand for the first place of the tile and the step, and of Rank.
type Copy struct {
	Corner []index.Expr
	Offset index.Expr // bytes into the operand's part of a stage
}

// Rank is the variable that numbers the blocks of a cluster.
const Rank = "rank"

// copies returns the map and the copies that fill one side's part of a stage. Where two blocks
// share the operand, each fetches half the rows of every box for both.
func (s *Schedule) copies(side int) (m kernel.TensorMap, list []Copy, ok bool) {
	box, shared := maps.Clone(s.Box), s.Cluster[1-side] > 1
	if a := last(s.Depth); box.Along(a) == s.rowLength() { // a short sum leaves rows unread
		box[a.Name] = s.Slices() * s.rowLength() / 4
	}
	_, outer := s.innerAndOuter(side)
	rows, moved, half := box.places(outer), map[string]index.Expr{}, index.Expr{}
	if shared {
		a := outer[slices.IndexFunc(outer, func(a Axis) bool { return box.Along(a) > 1 })]
		if box.Along(a)%2 != 0 {
			return m, nil, false
		}
		box[a.Name] /= 2
		moved[a.Name], half = a.Var().Add(index.Var(Rank, 2).Times(box[a.Name])), index.Var(Rank, 2).Times(rows/2*kernel.MapRowBytes)
	}
	m, corner, ok := s.tensorMap(side, box)
	lines := 0
	if !s.Operands[side].AlongDepth { // a box for each 64 lines
		lines = box.places(s.Lines[side])
	}
	for line := 0; ok && line < max(lines, 1); line += s.rowLength() {
		for rest, i := line, len(s.Lines[side])-1; i >= 0 && lines > 0; i-- {
			a := s.Lines[side][i]
			moved[a.Name], rest = a.Var().Plus(rest%box.Along(a)), rest/box.Along(a)
		}
		c := Copy{Offset: half.Plus(len(list) * s.rowLength() * kernel.MapRowBytes)}
		for _, place := range corner {
			c.Corner = append(c.Corner, place.Substitute(moved))
		}
		list = append(list, c)
	}
	return m, list, ok
}
