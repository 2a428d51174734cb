package fuse

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/thin"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// mostSummedAgain is how many elements each block of a thin product may read for the sums of its rows, which saves a launch.
const mostSummedAgain = 20 << 10

// JoinThin gives thin products the maps after them, where MergeUnits could not. Between two such products
// a launch costs as much as the work, so a stage may take a second weight, the sums of its rows and writes to a cache.
//
//	g = x·w1    u = x·w2    s = sum(x²)    y = silu(g*s) * u*s          become one stage, and so do
//	k = x·w     cache[position] = k*cos + partner(k)*sin                with each column beside its partner
func JoinThin(c *Compilation) error {
	if !c.Target.IsGPU() || !slices.ContainsFunc(c.Units, isThin) {
		return nil
	}
	j := &joiner{Compilation: c, units: slices.Clone(c.Units), writer: map[*kernel.Buffer]int{}, read: map[*kernel.Buffer]bool{}, next: map[*kernel.Buffer]bool{}}
	for _, update := range c.Updates {
		j.next[update.Next] = true
	}
	for at := range j.units {
		at = j.join(at)
		for _, b := range j.units[at].Reads {
			j.read[b] = j.read[b] || !slices.Contains(j.units[at].Writes, b)
		}
		for _, b := range j.units[at].Writes {
			j.writer[b] = at
		}
	}
	c.Units = Link(j.needed())
	return nil
}

func isThin(u *Unit) bool { return u.SoleStage() != nil && u.SoleStage().IsThin() }

func (c *Compilation) hasFewQueries(t *kernel.Task) bool {
	return t.Attention != nil && thin.AttentionOf(t, c.Target, &kernel.Pool{}) != nil
}

// joiner goes through the units in order. One that has joined another leaves a nil.
type joiner struct {
	*Compilation
	units      []*Unit
	writer     map[*kernel.Buffer]int
	read, next map[*kernel.Buffer]bool // so far; as the next value of a state
}

// join tries to make a map part of the thin products that it reads, and returns where its work then stands.
func (j *joiner) join(at int) int {
	u := j.units[at]
	m := u.SoleStage()
	if m == nil || m.Skeleton != kernel.Map || slices.ContainsFunc(u.Writes, func(b *kernel.Buffer) bool { return j.next[b] || b.InParts }) {
		return at
	}
	// The latest product takes the map, along with an earlier one over the same rows that nothing else has read.
	var sources []int
	for _, b := range u.Reads {
		if w, ok := j.writer[b]; ok && isThin(j.units[w]) && j.units[w].Phase == u.Phase && !b.InParts {
			sources = pass.Union(sources, w)
		}
	}
	if slices.Sort(sources); len(sources) == 0 {
		return at
	}
	last := sources[len(sources)-1]
	product, taken := j.units[last].SoleStage(), []int{last}
	for _, other := range sources[:len(sources)-1] {
		if both := j.sideBySide(j.units[other].SoleStage(), product); both != nil && !j.isRead(other) {
			product, taken = both, append(taken, other)
		}
	}
	joined := j.withMap(product, m)
	if joined == nil {
		joined = j.withMap(j.inPairs(product, m), m)
	}
	if joined == nil || len(joined.Values()) > mostStageValues {
		return at
	}
	merged := NewUnit(kernel.Step{Stages: []*kernel.Stage{joined}})
	place := at
	if merged.Phase = u.Phase; j.isRead(last) {
		place = last
	}
	comesTooLate := func(b *kernel.Buffer) bool { // as the product's own results do, for a sum of them
		writer, written := j.writer[b]
		return written && writer >= place
	}
	if slices.ContainsFunc(merged.Reads, comesTooLate) {
		return at
	}
	for _, old := range append(taken, at) {
		j.units[old] = nil
	}
	j.units[place] = merged
	return place
}

func (j *joiner) isRead(at int) bool {
	return slices.ContainsFunc(j.units[at].Writes, func(b *kernel.Buffer) bool { return j.read[b] })
}

// needed returns the units, unlinked, without those whose results the products now compute themselves.
func (j *joiner) needed() (units []*Unit) {
	read := j.next
	for _, u := range slices.Backward(j.units) {
		if u == nil || u.SoleStage() != nil && !slices.ContainsFunc(u.Writes, func(b *kernel.Buffer) bool { return read[b] || b.Storage != kernel.Arena }) {
			continue
		}
		for _, b := range u.Reads {
			read[b] = true
		}
		clear(u.before)
		clear(u.After)
		units = append(units, u)
	}
	slices.Reverse(units)
	return units
}

// adopt adds to a stage the reductions of another, with variables replaced, and returns the other's stores as they are there.
// Loads pass through edit, which may be nil.
func (j *joiner) adopt(into, from *kernel.Stage, with map[string]index.Expr, edit func(*kernel.Value) *kernel.Value) (stores []kernel.Store) {
	var numbers []int
	rewrite := j.Pool.Rewriter(with, func(v *kernel.Value) *kernel.Value {
		switch {
		case v.Kind == kernel.Reduced:
			return j.Pool.Make(kernel.Value{Kind: kernel.Reduced, DType: v.DType, Number: numbers[v.Number]})
		case v.Kind == kernel.Load && edit != nil:
			return edit(v)
		}
		return v
	})
	for _, r := range from.Reductions {
		r.Value = rewrite(r.Value)
		into.Reductions = pass.Union(into.Reductions, r)
		numbers = append(numbers, slices.Index(into.Reductions, r))
	}
	for _, store := range from.Stores {
		store.Index, store.Value = store.Index.Substitute(with), rewrite(store.Value)
		if store.Shift != nil {
			store.Shift = rewrite(store.Shift)
		}
		stores = append(stores, store)
	}
	into.Nodes = pass.Union(into.Nodes, from.Nodes...)
	return stores
}

func cloned(s *kernel.Stage) *kernel.Stage {
	clone := *s
	clone.Reductions, clone.Stores, clone.Nodes = slices.Clone(s.Reductions), slices.Clone(s.Stores), slices.Clone(s.Nodes)
	return &clone
}

func ifThin(s *kernel.Stage) *kernel.Stage {
	if thin.Of(s) == nil {
		return nil
	}
	return s
}

// sideBySide returns one stage for two products of the same rows, or nil.
func (j *joiner) sideBySide(first, second *kernel.Stage) *kernel.Stage {
	isFirsts := func(a kernel.Access) bool { return storesTo(first, a.Buffer) }
	if first.Product.A != second.Product.A || !first.Parallel.Equal(second.Parallel) || slices.ContainsFunc(second.Accesses(), isFirsts) {
		return nil
	}
	both := cloned(first)
	both.Stores = append(both.Stores, j.adopt(both, second, nil, nil)...)
	return ifThin(both)
}

func storesTo(s *kernel.Stage, b *kernel.Buffer) bool {
	return slices.ContainsFunc(s.Stores, func(store kernel.Store) bool { return store.Buffer == b })
}

// loadsFrom lists what m reads of the product's results.
func loadsFrom(product, m *kernel.Stage) []*kernel.Value {
	return slices.DeleteFunc(m.Values(), func(v *kernel.Value) bool { return v.Kind != kernel.Load || !storesTo(product, v.Buffer) })
}

// withMap returns the product with m as a further epilogue, or nil if a point of m reads what several of the product's store.
func (j *joiner) withMap(product, m *kernel.Stage) *kernel.Stage {
	if product == nil {
		return nil
	}
	joined, source, legal := cloned(product), loadsFrom(product, m)[0].Buffer, true
	for _, anchor := range product.Stores {
		if anchor.Buffer != source {
			continue
		}
		with := map[string]index.Expr{}
		kernel.Bind(with, kernel.ParallelVar, m.Parallel, anchor.Index)
		joined.Stores = append(joined.Stores, j.adopt(joined, m, with, func(v *kernel.Value) *kernel.Value {
			if !storesTo(product, v.Buffer) {
				return j.summedAgain(joined, v)
			}
			for _, store := range product.Stores {
				if store.Buffer == v.Buffer && store.Index.Equal(v.Index) && store.Shift == nil && thin.IsPlain(v) {
					return store.Value
				}
			}
			legal = false
			return v
		})...)
	}
	if !legal || m.Parallel.Len() != source.Len {
		return nil
	}
	return ifThin(joined)
}

// summedAgain returns the value of a load, computed in the product, if it is a function of a sum along the product's rows.
func (j *joiner) summedAgain(product *kernel.Stage, load *kernel.Value) *kernel.Value {
	rows := product.Parallel[0]
	from := j.rowStage(load.Buffer, product)
	if from == nil || !thin.IsPlain(load) || !load.Index.Equal(index.Var(kernel.ParallelVar(0), rows)) || rows*product.Reduced[0] > mostSummedAgain {
		return load
	}
	with := map[string]index.Expr{}
	kernel.Bind(with, kernel.ParallelVar, from.Parallel, load.Index)
	return j.adopt(product, from, with, func(v *kernel.Value) *kernel.Value {
		if from.Skeleton == kernel.Map {
			return j.summedAgain(product, v)
		}
		return v
	})[0].Value
}

// rowStage returns the stage that writes b, if it is a sum as long as the product's with a result for each row, or a map of one.
func (j *joiner) rowStage(b *kernel.Buffer, product *kernel.Stage) *kernel.Stage {
	at, written := j.writer[b]
	if !written || b.InParts || b.Len != product.Parallel[0] {
		return nil
	}
	s := j.units[at].SoleStage()
	if s == nil || len(s.Stores) > 1 || s.Shifts() || !s.Stores[0].Index.Equal(s.Position()) {
		return nil
	}
	isSum := func(b *kernel.Buffer) bool {
		at, written := j.writer[b]
		sum := j.units[at]
		return written && sum.SoleStage() != nil && sum.SoleStage().Skeleton == kernel.Reduce && sum.SoleStage().Reduced.Equal(product.Reduced) &&
			sum.SoleStage().Reductions[0].Combine == ir.OpAdd && sum.SoleStage().Reductions[0].Value.DType == ir.F32
	}
	if isSum(b) || s.Skeleton == kernel.Map && slices.ContainsFunc(j.units[at].Reads, isSum) {
		return s
	}
	return nil
}

// inPairs returns the product with two columns at each point, as far apart as the first two that m reads, or nil.
func (j *joiner) inPairs(product, m *kernel.Stage) *kernel.Stage {
	apart := 0
	for _, load := range loadsFrom(product, m) {
		apart = max(apart, load.Index.Eval(func(string) int { return 0 }))
	}
	cols := product.Parallel[1]
	if len(product.Parallel) > 2 || apart == 0 || cols%(2*apart) != 0 {
		return nil
	}
	paired := &kernel.Stage{Skeleton: kernel.Contract, Parallel: ir.Shape{product.Parallel[0], cols / (2 * apart), apart}, Reduced: product.Reduced}
	coords := kernel.Coords(paired.Parallel, kernel.ParallelVar)
	for half := range 2 {
		with := map[string]index.Expr{kernel.ParallelVar(1): coords[1].Times(2 * apart).Add(coords[2]).Plus(half * apart)}
		if paired.Stores = append(paired.Stores, j.adopt(paired, product, with, nil)...); half == 0 {
			paired.Product = &kernel.Product{A: product.Product.A, B: j.Pool.Rewriter(with, nil)(product.Product.B), Rows: []int{0}, Cols: []int{1, 2}, Thin: true}
		}
	}
	return paired
}
