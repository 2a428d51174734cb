package index

import "strconv"

// Div returns e / c rounded down, for c > 0.
func (e Expr) Div(c int) Expr {
	whole, rest := e.splitMultiples(c)
	if _, hi := rest.Range(); hi < c {
		return whole
	}
	if factor, coarse, _ := rest.splitFactor(c); factor > 1 {
		return whole.Add(coarse.Div(c / factor))
	}
	for _, t := range rest.Terms {
		if a := t.Atom; t.Coef == 1 && a.Kind == Quotient {
			return whole.Add(a.Of.Add(rest.Sub(single(a)).Times(a.By)).Div(a.By * c))
		}
	}
	if a := rest.soleAtom(); a != nil && a.Kind == Remainder && a.By%c == 0 {
		return whole.Add(a.Of.Div(c).Mod(a.By / c))
	}
	lo, hi := rest.Range()
	return whole.Add(single(&Atom{Kind: Quotient, Of: rest, By: c, Min: lo / c, Max: hi / c, key: divisionKey(rest, "/", c)}))
}

// Mod returns the remainder that goes with Div. It lies in [0, c).
func (e Expr) Mod(c int) Expr {
	_, rest := e.splitMultiples(c)
	if _, hi := rest.Range(); hi < c {
		return rest
	}
	if factor, coarse, fine := rest.splitFactor(c); factor > 1 {
		return coarse.Mod(c / factor).Times(factor).Add(fine)
	}
	for _, t := range rest.Terms {
		if a := t.Atom; a.Kind == Remainder && t.Coef*a.By%c == 0 {
			return rest.Add(a.Of.Sub(single(a)).Times(t.Coef)).Mod(c)
		}
	}
	return single(&Atom{Kind: Remainder, Of: rest, By: c, Max: c - 1, key: divisionKey(rest, "%", c)})
}

func divisionKey(of Expr, operator string, by int) string {
	if of.soleAtom() != nil {
		return of.String() + operator + strconv.Itoa(by)
	}
	return "(" + of.String() + ")" + operator + strconv.Itoa(by)
}

func (e Expr) soleAtom() *Atom {
	if len(e.Terms) == 1 && e.Terms[0].Coef == 1 && e.Offset == 0 {
		return e.Terms[0].Atom
	}
	return nil
}

// splitMultiples writes e as c*whole + rest, where the lower bound of rest is in [0, c).
func (e Expr) splitMultiples(c int) (whole, rest Expr) {
	rest.Offset = e.Offset
	for _, t := range e.Terms {
		if t.Coef%c == 0 {
			whole.Terms = append(whole.Terms, Term{t.Coef / c, t.Atom})
		} else {
			rest.Terms = append(rest.Terms, t)
		}
	}
	lo, _ := rest.Range()
	whole.Offset = lo / c
	if lo%c < 0 {
		whole.Offset--
	}
	rest.Offset -= whole.Offset * c
	return whole, rest
}

// splitFactor writes e as factor*coarse + fine with fine in [0, factor), for the
// largest divisor of c that it finds. The factor is 1 when there is none.
func (e Expr) splitFactor(c int) (factor int, coarse, fine Expr) {
	factor = 1
	for _, t := range e.Terms {
		candidate := GCD(t.Coef, c)
		for _, other := range e.Terms {
			if max(other.Coef, -other.Coef) >= candidate {
				candidate = GCD(candidate, other.Coef)
			}
		}
		if candidate <= factor {
			continue
		}
		whole, rest := e.splitMultiples(candidate)
		if _, hi := rest.Range(); hi < candidate {
			factor, coarse, fine = candidate, whole, rest
		}
	}
	return factor, coarse, fine
}

// recombine undoes the splitting of a position into digits: x%c + c*(x/c) is x,
// and x%c + c*(x/c%m) is x%(c*m).
func (e Expr) recombine() Expr {
	if len(e.Terms) < 2 {
		return e
	}
	for _, t := range e.Terms {
		low := t.Atom
		if low.Kind != Remainder {
			continue
		}
		others, above := e.Sub(single(low).Times(t.Coef)), low.Of.Div(low.By)
		joined := others.Add(low.Of.Sub(above.Times(low.By)).Times(t.Coef))
		if joined.Divisions() < others.Divisions() {
			return joined.recombine()
		}
		for _, u := range others.Terms {
			if high := u.Atom; high.Kind == Remainder && u.Coef == t.Coef*low.By && above.Mod(high.By).Equal(single(high)) {
				joined = others.Sub(single(high).Times(u.Coef)).Add(low.Of.Mod(low.By * high.By).Times(t.Coef))
				if joined.Divisions() < e.Divisions() {
					return joined.recombine()
				}
			}
		}
	}
	return e
}

// GCD returns the greatest common divisor, which is never negative.
func GCD(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return max(a, -a)
}
