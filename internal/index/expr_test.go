package index

import (
	"math"
	"math/rand/v2"
	"testing"
)

type point map[string]int

// randomExpr builds an expression and, beside it, the same arithmetic without simplification.
func randomExpr(r *rand.Rand, extents point, depth int) (Expr, func(point) int) {
	if depth == 0 {
		name := []string{"a", "b", "c"}[r.IntN(3)]
		return Var(name, extents[name]), func(p point) int { return p[name] }
	}
	x, evalX := randomExpr(r, extents, depth-1)
	c := []int{1, 2, 3, 4, 6, 8, 12, 7}[r.IntN(8)]
	floor := func(p point) int { return int(math.Floor(float64(evalX(p)) / float64(c))) }
	switch r.IntN(6) {
	case 0:
		return x.Div(c), floor
	case 1:
		return x.Mod(c), func(p point) int { return evalX(p) - c*floor(p) }
	case 2:
		return x.Times(-1).Plus(c), func(p point) int { return c - evalX(p) }
	case 3:
		return Flatten(Unflatten(x, []int{5, c, 2}), []int{5, c, 2}), evalX
	default:
		y, evalY := randomExpr(r, extents, r.IntN(depth))
		return x.Times(c).Add(y), func(p point) int { return c*evalX(p) + evalY(p) }
	}
}

func TestSimplificationKeepsValuesAndBounds(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		extents := point{"a": 1 + r.IntN(4), "b": 1 + r.IntN(12), "c": 1 + r.IntN(100)}
		e, want := randomExpr(r, extents, 1+r.IntN(6))
		e = e.Substitute(nil)
		lo, hi := e.Range()
		for range 8 {
			p := point{"a": r.IntN(extents["a"]), "b": r.IntN(extents["b"]), "c": r.IntN(extents["c"])}
			got := e.Eval(func(name string) int { return p[name] })
			if got != want(p) || got < lo || got > hi {
				t.Fatalf("%v at %v is %d in [%d, %d], want %d", e, p, got, lo, hi, want(p))
			}
		}
	}
}

func TestNormalForms(t *testing.T) {
	i, lane := Var("i", 1000), Var("lane", 4)
	vector := i.Times(4).Add(lane)
	shape := []int{10, 5, 20, 4}
	for want, e := range map[string]Expr{
		"4*i + lane":      Flatten(Unflatten(vector, shape), shape),
		"i/2":             vector.Div(8),
		"4*(i%2) + lane":  vector.Mod(8),
		"i%100":           Flatten(Unflatten(i, []int{10, 5, 20})[1:], []int{5, 20}),
		"(i + 5)/8 - 1":   i.Plus(-3).Div(8),
		"i/12":            i.Div(3).Div(4),
		"-4*i - lane + 7": vector.Times(-1).Plus(7),
	} {
		if e.String() != want {
			t.Errorf("got %v, want %s", e, want)
		}
	}
}
