// Package index is the algebra of element addresses: sums of bounded variables
// with floor division and remainder by constants. Expressions are immutable and
// kept in a normal form, so equal addresses usually have equal keys.
package index

import (
	"slices"
	"strconv"
	"strings"
)

// Kind says what an Atom is.
type Kind uint8

// The kinds of Atom.
const (
	Variable Kind = iota
	Quotient
	Remainder
)

// Atom is a variable, or Of divided by By. Of is never negative, so floor,
// truncating and unsigned division all agree on it.
type Atom struct {
	Kind     Kind
	Name     string
	Of       Expr
	By       int
	Min, Max int
	key      string
}

// Term is Coef times Atom.
type Term struct {
	Coef int
	Atom *Atom
}

// Expr is Offset plus its Terms. The zero Expr is the constant 0.
type Expr struct {
	Terms  []Term
	Offset int
}

// Const returns the constant c.
func Const(c int) Expr { return Expr{Offset: c} }

// Var returns a variable over [0, extent). A variable with one value is 0.
func Var(name string, extent int) Expr {
	if extent <= 1 {
		return Expr{}
	}
	return single(&Atom{Kind: Variable, Name: name, Max: extent - 1, key: name})
}

func single(a *Atom) Expr { return Expr{Terms: []Term{{1, a}}} }

// IsConst reports whether e has no variable.
func (e Expr) IsConst() bool { return len(e.Terms) == 0 }

// Plus returns e + c.
func (e Expr) Plus(c int) Expr { return Expr{e.Terms, e.Offset + c} }

// Sub returns e - f.
func (e Expr) Sub(f Expr) Expr { return e.Add(f.Times(-1)) }

// Add returns e + f.
func (e Expr) Add(f Expr) Expr {
	a, b := e.Terms, f.Terms
	terms := make([]Term, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		switch strings.Compare(a[0].Atom.key, b[0].Atom.key) {
		case -1:
			terms, a = append(terms, a[0]), a[1:]
		case 1:
			terms, b = append(terms, b[0]), b[1:]
		default:
			if coef := a[0].Coef + b[0].Coef; coef != 0 {
				terms = append(terms, Term{coef, a[0].Atom})
			}
			a, b = a[1:], b[1:]
		}
	}
	return Expr{append(append(terms, a...), b...), e.Offset + f.Offset}
}

// Times returns e * c.
func (e Expr) Times(c int) Expr {
	if c == 0 {
		return Expr{}
	}
	terms := make([]Term, len(e.Terms))
	for i, t := range e.Terms {
		terms[i] = Term{t.Coef * c, t.Atom}
	}
	return Expr{terms, e.Offset * c}
}

// Range returns inclusive bounds on e. They need not be tight.
func (e Expr) Range() (lo, hi int) {
	lo, hi = e.Offset, e.Offset
	for _, t := range e.Terms {
		a, b := t.Coef*t.Atom.Min, t.Coef*t.Atom.Max
		lo, hi = lo+min(a, b), hi+max(a, b)
	}
	return lo, hi
}

// Equal reports whether e and f have the same normal form.
func (e Expr) Equal(f Expr) bool {
	return e.Offset == f.Offset && slices.EqualFunc(e.Terms, f.Terms, func(a, b Term) bool {
		return a.Coef == b.Coef && a.Atom.key == b.Atom.key
	})
}

// Uses reports whether e depends on the named variable.
func (e Expr) Uses(name string) bool {
	return slices.ContainsFunc(e.Terms, func(t Term) bool { return t.Atom.uses(name) })
}

// UsesAllOf reports whether e depends on every variable that f does.
func (e Expr) UsesAllOf(f Expr) bool {
	return !slices.ContainsFunc(f.Terms, func(t Term) bool {
		return t.Atom.Kind == Variable && !e.Uses(t.Atom.Name) || !e.UsesAllOf(t.Atom.Of)
	})
}

func (a *Atom) uses(name string) bool {
	if a.Kind == Variable {
		return a.Name == name
	}
	return a.Of.Uses(name)
}

// Stride returns how far e moves when the named variable grows by one, and
// whether that distance is the same everywhere.
func (e Expr) Stride(name string) (stride int, uniform bool) {
	for _, t := range e.Terms {
		if t.Atom.Kind == Variable && t.Atom.Name == name {
			stride = t.Coef
		} else if t.Atom.uses(name) {
			return 0, false
		}
	}
	return stride, true
}

// MultipleOf reports whether e is known to be a multiple of c.
func (e Expr) MultipleOf(c int) bool {
	return e.Offset%c == 0 && !slices.ContainsFunc(e.Terms, func(t Term) bool { return t.Coef%c != 0 })
}

// Divisions counts the quotients and remainders in e, nested ones included.
func (e Expr) Divisions() int {
	n := 0
	for _, t := range e.Terms {
		if t.Atom.Kind != Variable {
			n += 1 + t.Atom.Of.Divisions()
		}
	}
	return n
}

// Eval computes e from the values of its variables.
func (e Expr) Eval(value func(name string) int) int {
	sum := e.Offset
	for _, t := range e.Terms {
		switch a := t.Atom; a.Kind {
		case Variable:
			sum += t.Coef * value(a.Name)
		case Quotient:
			sum += t.Coef * (a.Of.Eval(value) / a.By)
		case Remainder:
			sum += t.Coef * (a.Of.Eval(value) % a.By)
		}
	}
	return sum
}

// Substitute replaces the variables that `with` names, all at once, and simplifies.
func (e Expr) Substitute(with map[string]Expr) Expr {
	sum := Const(e.Offset)
	for _, t := range e.Terms {
		var part Expr
		switch a := t.Atom; a.Kind {
		case Variable:
			var replaced bool
			if part, replaced = with[a.Name]; !replaced {
				part = single(a)
			}
		case Quotient:
			part = a.Of.Substitute(with).Div(a.By)
		case Remainder:
			part = a.Of.Substitute(with).Mod(a.By)
		}
		sum = sum.Add(part.Times(t.Coef))
	}
	return sum.recombine()
}

// String spells e in the syntax that C and Go share. It also serves as a map key.
func (e Expr) String() string {
	var s strings.Builder
	for i, t := range e.Terms {
		coef := t.Coef
		switch {
		case coef < 0 && i == 0:
			s.WriteString("-")
		case coef < 0:
			s.WriteString(" - ")
		case i > 0:
			s.WriteString(" + ")
		}
		if coef = max(coef, -coef); coef != 1 {
			s.WriteString(strconv.Itoa(coef) + "*")
		}
		if t.Atom.Kind != Variable && t.Coef != 1 {
			s.WriteString("(" + t.Atom.key + ")")
		} else {
			s.WriteString(t.Atom.key)
		}
	}
	switch {
	case len(e.Terms) == 0:
		return strconv.Itoa(e.Offset)
	case e.Offset > 0:
		s.WriteString(" + " + strconv.Itoa(e.Offset))
	case e.Offset < 0:
		s.WriteString(" - " + strconv.Itoa(-e.Offset))
	}
	return s.String()
}
