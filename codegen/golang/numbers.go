package golang

import (
	"math"
	"strconv"
	"strings"

	"github.com/dave/jennifer/jen"
)

// numbers spells every number that may depend on the batch size. While recording it leaves a
// gap and notes the value. Given formulas, it spells the next one. Otherwise it spells the value.
type numbers struct {
	recording bool
	seen      []float64
	formulas  []formula
}

// formula is c[0] + c[1]*batch + c[2]*batch*batch, or the inverse of that.
type formula struct {
	c       [3]int
	inverse bool
	fixed   bool // it is the value that was seen, which need not be an integer
}

func (n *numbers) next(value float64) formula {
	if n.recording {
		n.seen = append(n.seen, value)
		return formula{c: [3]int{0, 1}}
	}
	if len(n.formulas) == 0 {
		return formula{fixed: true}
	}
	f := n.formulas[0]
	n.formulas = n.formulas[1:]
	return f
}

// integer returns an int expression, with how tightly it binds.
func (n *numbers) integer(value int) (text string, binds precedence) {
	if f := n.next(float64(value)); !f.fixed {
		return f.polynomial()
	}
	return strconv.Itoa(value), atomic
}

// precedence says where an expression needs parentheses.
type precedence uint8

const (
	sum precedence = iota
	product
	atomic
)

// operand returns an int expression that binds at least as tightly as asked.
func (n *numbers) operand(value int, need precedence) *jen.Statement {
	text, binds := n.integer(value)
	if binds < need {
		text = "(" + text + ")"
	}
	return jen.Id(text)
}

func (n *numbers) lit(value int) *jen.Statement { return n.operand(value, sum) }

func (f formula) polynomial() (string, precedence) {
	var terms []string
	for power := 2; power >= 0; power-- {
		if term := strconv.Itoa(f.c[power]) + strings.Repeat("*batch", power); f.c[power] != 0 {
			terms = append(terms, strings.TrimPrefix(term, "1*"))
		}
	}
	text := strings.ReplaceAll(strings.Join(terms, " + "), "+ -", "- ")
	switch {
	case text == "batch":
		return text, atomic
	case len(terms) == 1:
		return text, product
	}
	return text, sum
}

func fitAll(sizes [4]int, seen [4][]float64) ([]formula, bool) {
	formulas := make([]formula, len(seen[0]))
	for i := range formulas {
		var values [4]float64
		for probe := range values {
			if len(seen[probe]) != len(formulas) {
				return nil, false
			}
			values[probe] = seen[probe][i]
		}
		var ok bool
		if formulas[i], ok = fit(sizes, values); !ok {
			return nil, false
		}
	}
	return formulas, true
}

// fit finds the formula that three of the values give, and checks it against all four.
func fit(x [4]int, values [4]float64) (formula, bool) {
	same := func(i int) bool { return math.Float64bits(values[i]) == math.Float64bits(values[0]) }
	if same(1) && same(2) && same(3) {
		return formula{fixed: true}, true
	}
	for _, inverse := range []bool{false, true} {
		var y [4]int
		for i, v := range values {
			if inverse {
				v = 1 / v
			}
			y[i] = int(math.Round(v))
		}
		slope := (y[1] - y[0]) / (x[1] - x[0])
		bend := ((y[2]-y[1])/(x[2]-x[1]) - slope) / (x[2] - x[0])
		f := formula{c: [3]int{y[0] - slope*x[0] + bend*x[0]*x[1], slope - bend*(x[0]+x[1]), bend}, inverse: inverse}
		fits := true
		for i, v := range values {
			exact := float64(f.c[0] + x[i]*(f.c[1]+x[i]*f.c[2]))
			if inverse {
				exact = 1 / exact
			}
			fits = fits && (v == exact || inverse && v == float64(float32(exact)))
		}
		if fits {
			return f, true
		}
	}
	return formula{}, false
}
