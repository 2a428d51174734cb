package cpu

import (
	"slices"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// rowScatter runs a scatter into the rows of a large table. One task sorts the terms by row; the
// others each sum and store a few rows, so the sums stay in the cache and rows with no terms can be skipped.
type rowScatter struct {
	summation
	list         area // term + terms*row for each term, in order
	terms        grid // of the reduced axes, with a box for each point
	allTerms     grid
	rows         grid // of the scattered axis
	columns      grid
	destinations *nest
}

// scattersRows reports whether the stage is a scatter whose work on a row outweighs sorting and visiting the terms one by one.
func (c *stageCompiler) scattersRows() bool {
	s := c.source
	if s.Skeleton != kernel.Scatter || len(c.usedBy(c.having(plain), s.Destination)) > 0 {
		return false
	}
	rows, columns := s.Parallel[s.Axis], c.points(c.having(plain))
	return rows >= 64 && (columns >= 8 && rows*columns >= 8*tilePoints || s.Sparse && rows >= 64*s.Reduced.Len())
}

func (c *stageCompiler) rowScatterPhases() []phase {
	summed, term := c.having(reduced), c.source.Reductions[0].Value
	s := &rowScatter{summation: summation{set: c.set}, terms: c.grid(summed, 1, 1), allTerms: c.whole(summed), columns: c.whole(c.having(plain))}
	rowsInBox := 1
	if !c.source.Sparse {
		rowsInBox = 4 * tilePoints / s.columns.points
	}
	s.rows = c.grid(c.having(scattered), rowsInBox, 1)

	s.list = c.newArea(8*s.terms.boxes, 1)
	listed := location{slot: s.list.slot, scratch: true, dtype: ir.I64, index: s.allTerms.position(c.space)}
	s.destinations = c.newNest(s.allTerms.cuts, []sink{{location: listed, value: c.source.Destination}})

	box := grid{cuts: sizes(s.rows, s.columns), points: s.rows.points * s.columns.points}
	oneRow := c.addAccumulator(&s.summation, c.sumType(c.source.Reductions[0]), box.points, box.position(c.space))
	oneRow.index = s.columns.position(c.space)
	s.inner = c.newNest(s.columns.cuts, []sink{{location: oneRow, value: term, combine: ir.OpAdd}})
	s.store = c.newNest(box.cuts, c.stores()).run

	points := s.terms.boxes * s.columns.points
	sum := phase{tasks: s.rows.boxes, work: cost(c.source.Inner(), points) + cost(c.source.Outer(), c.source.Parallel.Len()), run: s.sumBox}
	if c.source.Sparse {
		sum = phase{tasks: ceilDiv(s.terms.boxes, termsInTask), work: cost(c.source.Values(), points), run: s.sumRuns}
	}
	return []phase{{tasks: 1, run: s.sort}, sum}
}

func (s *rowScatter) sorted(w *worker) []int64 {
	return unsafe.Slice((*int64)(s.list.use(w, 0)), s.terms.boxes)
}

func (s *rowScatter) sort(w *worker, _ int) {
	list := s.sorted(w)
	s.allTerms.place(w, 0)
	s.destinations.run(w)
	for term, row := range list {
		list[term] = int64(term) + row*int64(len(list))
	}
	slices.Sort(list)
}

// termsInTask is how many sorted terms a task of a sparse scatter looks through for the starts of runs.
const termsInTask = 256

func (s *rowScatter) sumRuns(w *worker, task int) {
	list := s.sorted(w)
	rowOf := func(i int) int { return int(list[i]) / len(list) }
	for i := task * termsInTask; i < min((task+1)*termsInTask, len(list)); i++ {
		if i == 0 || rowOf(i) != rowOf(i-1) {
			s.sumFrom(w, rowOf(i), i)
		}
	}
}

func (s *rowScatter) sumBox(w *worker, box int) {
	list := s.sorted(w)
	first, _ := slices.BinarySearch(list, int64(box*s.rows.points*len(list)))
	s.sumFrom(w, box, first)
}

// sumFrom sums and stores a box of rows, whose terms start at position first of the list.
func (s *rowScatter) sumFrom(w *worker, box, first int) {
	list, a := s.sorted(w), &s.accumulators[0]
	sums, rows := a.find(w, 0), s.rows.place(w, box)
	s.columns.place(w, 0)
	s.reset(a, sums)
	for _, item := range list[first:] {
		row := int(item)/len(list) - box*s.rows.points
		if row >= rows {
			break
		}
		s.terms.place(w, int(item)%len(list))
		w.scratch[a.slot] = unsafe.Add(sums, row*s.columns.points*a.lane.Size())
		s.inner.run(w)
	}
	a.use(w, 0)
	s.store(w)
}
