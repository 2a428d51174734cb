package padded

import (
	"cmp"
	"errors"
	"math"
	"math/bits"
	"slices"

	"github.com/nnc-compiler/nnc/ir"
)

// MostNames is how many dimensions a model may have if any is to vary.
const MostNames = 32

// Point has a size for each dimension of a model.
type Point [MostNames]int

// Dim says how a dimension is treated.
type Dim struct {
	Varies    bool
	OneApart  bool // a size of 1 gets a graph of its own, as a batch of one is worth
	Past      bool // each call adds to it, as to a cache
	First     int  // the smallest capacity
	Low, High int  // the declared range, if High is not 0
}

// Ladder picks the range of sizes whose graph serves a point. Capacities grow fourfold, so that
// a few serve all sizes, or by half at most if the ladder is Fine.
type Ladder struct {
	Dims []Dim
	Fine bool
	Options
	LongPast int // the smallest capacity of a Past, and of its sum with another dimension
	Build    func(Point) (*ir.Graph, error)
}

const firstFine = 4

// Step returns the range on the ladder of dimension d that holds its size in p.
func (l *Ladder) Step(d int, p Point) (low, high int) {
	dim, size := l.Dims[d], p[d]
	for past, other := range l.Dims {
		if other.Past && p[past] > 0 && !l.Fine && (past == d || size > p[past] && slices.Contains(p[:], size-p[past])) {
			dim.First, dim.OneApart = max(dim.First, l.LongPast), false
		}
	}
	if !dim.Varies || size == 0 || size == 1 && dim.OneApart {
		return size, size
	}
	if l.Fine {
		dim.First = firstFine
	}
	for low, high = 1, dim.First; high < size; {
		if low = high + 1; l.Fine {
			high += 1 << (bits.Len(uint(high)) - 2)
		} else {
			high *= 4
		}
	}
	if dim.OneApart {
		low = max(low, 2)
	}
	switch {
	case dim.High == 0:
	case size > dim.High:
		low = max(low, dim.High+1)
	case size < dim.Low:
		high = min(high, dim.Low-1)
	default:
		low, high = max(low, dim.Low), min(high, dim.High)
	}
	return low, high
}

// Rung is a range of sizes and its graph. Some dimensions lead, some follow those, and the rest are fixed.
type Rung struct {
	*Graph
	Low, High Point
	leaders   []link
	fine      bool
}

// link is a dimension that varies, and those that must grow with it.
type link struct {
	dim       int
	followers []int
}

// Covers reports whether the rung serves a point, and gives the sizes of its leaders.
func (r *Rung) Covers(p Point) (at Sizes, ok bool) {
	for i, leader := range r.leaders {
		if at[i] = p[leader.dim]; at[i] < r.Low[leader.dim] || at[i] > r.High[leader.dim] {
			return at, false
		}
	}
	return at, r.Point(at) == p
}

// Tighter reports whether r has less room than other.
func (r *Rung) Tighter(other *Rung) bool { return slices.Compare(r.High[:], other.High[:]) < 0 }

// Point returns all the sizes that go with those of the leaders.
func (r *Rung) Point(at Sizes) Point {
	p := r.High
	for i, leader := range r.leaders {
		p = leader.moved(p, at[i])
	}
	return p
}

func (k link) moved(p Point, size int) Point {
	for _, d := range k.followers {
		p[d] += size - p[k.dim]
	}
	p[k.dim] = size
	return p
}

// Pinned is the error for a dimension that needs a graph for each size.
type Pinned struct {
	Dim   int
	Cause error
}

func (p *Pinned) Error() string { return p.Cause.Error() }

// Refused pins all that varies on a rung whose graph could not be used.
func (r *Rung) Refused(cause error) (pins []*Pinned) {
	for _, k := range r.leaders {
		pins = append(pins, &Pinned{k.dim, cause})
	}
	return pins
}

// Rung returns the rung around a point at which the model builds, or nil if that is the point alone.
// Its only error is a *Pinned.
func (l *Ladder) Rung(p Point) (*Rung, error) {
	r := &Rung{Low: p, High: p, fine: l.Fine}
	links := l.links(p)
	slices.SortStableFunc(links, func(a, b link) int { return cmp.Compare(p[a.dim], p[b.dim]) }) // small ones get their room first
	var sampled Range
	for _, k := range links {
		low, high := l.Step(k.dim, p)
		if low == high {
			continue
		}
		lowest, highest := l.farthest(k, p, min(max(low, 2), p[k.dim])), l.farthest(k, r.High, high)
		if max(lowest, 2) >= highest {
			continue
		}
		if len(r.leaders) == MostDims {
			return nil, &Pinned{k.dim, errors.New("too many other dimensions vary")}
		}
		if lowest == 2 {
			lowest = low
		}
		sampled.Low[len(r.leaders)], sampled.High[len(r.leaders)] = max(lowest, 2), highest
		r.Low, r.High, r.leaders = k.moved(r.Low, lowest), k.moved(r.High, highest), append(r.leaders, k)
	}
	if len(r.leaders) == 0 {
		return nil, nil
	}
	sampled.Dims, sampled.Options = len(r.leaders), l.Options
	sampled.Build = func(at Sizes) (*ir.Graph, error) { return l.Build(r.Point(at)) }
	var err error
	if r.Graph, err = New(sampled); err != nil {
		return nil, r.blame(sampled, err)
	}
	return r, nil
}

// blame finds a leader that cannot vary even alone.
func (r *Rung) blame(all Range, cause error) *Pinned {
	for i := 0; i < len(r.leaders) && len(r.leaders) > 1; i++ {
		alone := Range{Dims: 1, Low: Sizes{all.Low[i]}, High: Sizes{all.High[i]}, Build: func(size Sizes) (*ir.Graph, error) {
			at := all.High
			at[i] = size[0]
			return all.Build(at)
		}}
		if _, err := New(alone); err != nil {
			return &Pinned{r.leaders[i].dim, err}
		}
	}
	return &Pinned{r.leaders[0].dim, cause}
}

func (l *Ladder) builds(p Point) bool {
	if slices.Min(p[:]) < 0 {
		return false
	}
	_, err := l.Build(p)
	return err == nil
}

// farthest returns the size nearest to wanted at which the model builds, as it may have a table of positions.
func (l *Ladder) farthest(k link, from Point, wanted int) int {
	good := from[k.dim]
	if good == wanted || l.builds(k.moved(from, wanted)) {
		return wanted
	}
	for math.Abs(float64(wanted-good)) > 1 {
		if middle := (good + wanted) / 2; l.builds(k.moved(from, middle)) {
			good = middle
		} else {
			wanted = middle
		}
	}
	return good
}

// links finds which dimensions must grow together. A file does not say that its mask is as long as the
// past and the new tokens, or that two unnamed axes are one, but it builds only if they are.
func (l *Ladder) links(p Point) []link {
	by := func(step int, dims ...int) bool {
		return l.builds(link{dims[0], dims[1:]}.moved(p, p[dims[0]]+step))
	}
	var links []link
	var bound []int
	varying := slices.DeleteFunc(indices(len(l.Dims)), func(d int) bool { return !l.Dims[d].Varies })
	for _, d := range varying {
		if len(varying) == 1 || by(1, d) && (p[d] <= 2 || by(-1, d)) && p[d] != 1 {
			links = append(links, link{dim: d})
		} else {
			bound = append(bound, d)
		}
	}
	slices.SortStableFunc(bound, func(a, b int) int { return cmp.Compare(p[a], p[b]) })
	follows := map[int]bool{}
	for i, d := range bound {
		if follows[d] {
			continue
		}
		k, later := link{dim: d}, bound[i+1:]
		groups := [][]int{slices.DeleteFunc(slices.Clone(later), func(e int) bool { return p[e] != p[d] })}
		for _, e := range slices.Backward(later) {
			groups = append(groups, []int{e})
		}
		for _, group := range groups {
			if together := append([]int{d}, group...); len(group) > 0 && l.needEachOther(by, together) {
				k.followers = group
				break
			}
		}
		for _, e := range k.followers {
			follows[e] = true
		}
		links = append(links, k)
	}
	return links
}

// needEachOther reports whether some dimensions can move together in a direction in which one of them cannot move alone.
func (l *Ladder) needEachOther(by func(step int, dims ...int) bool, dims []int) bool {
	return slices.ContainsFunc([]int{1, -1}, func(step int) bool {
		return by(step, dims...) && slices.ContainsFunc(dims, func(d int) bool { return !by(step, d) })
	})
}

func indices(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

// Below returns the points just under a rung, one for each leader, that are not under bottom.
// Size 1 counts as under its rung, since the graph may not serve it. With no rung, they are those just under p.
func Below(r *Rung, p, bottom Point) (points []Point) {
	moves := map[int]link{}
	for d := range p {
		moves[d] = link{dim: d}
	}
	low := p
	if r != nil {
		for _, k := range r.leaders {
			moves[k.dim], low[k.dim] = k, min(max(r.Low[k.dim], 2), p[k.dim])
			for _, d := range k.followers {
				delete(moves, d)
			}
		}
	}
	for d := range p {
		if k, leads := moves[d]; leads && low[d] > bottom[d] {
			points = append(points, k.moved(p, low[d]-1))
		}
	}
	return points
}

// Under returns the points below a rung along the dimensions that vary. A fine rung has too many under it, and gives none.
func (l *Ladder) Under(r *Rung) []Point {
	bottom := r.High
	for d, dim := range l.Dims {
		if dim.Varies && !r.fine {
			bottom[d] = max(dim.Low, 1)
		}
	}
	return Below(r, r.High, bottom)
}
