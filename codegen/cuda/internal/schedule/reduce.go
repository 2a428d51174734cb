package schedule

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/nnc-compiler/nnc/codegen/cuda/internal/vector"
	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

// Reduce has a team of threads make each result. A member adds up its share of the terms in
// turns, and the team then joins its sums by shuffles, and through shared memory if it spans warps.
//
// The direction follows memory. Summing x[1024, 256] over its last axis goes along rows: a team's
// threads are neighbours, and lanes run over the terms. Summing it over its first axis goes across
// columns: neighbouring threads and lanes have neighbouring results.
type Reduce struct {
	*kernel.Stage
	Columns      bool
	Width        int        // lanes of a vector
	Team         int        // threads for each result
	Skew         index.Expr // along rows: how far the first vector starts before the row
	Each, Blocks int        // vectors of results of a block, and the blocks
	ScratchAt    int        // in shared memory

	Terms    []*kernel.Value // at Point: of each reduction, and for a maximum then those of Sparse.Untied
	Shortcut *Shortcut       // for the terms; may be nil
	Held     *HeldRow        // may be nil
	LoadsRow bool            // it is the first stage to use Held
	Sparse   *SparseSums     // if it is their maximum or one of them
}

// ResultWidth returns the lanes of a vector of results.
func (r *Reduce) ResultWidth() int {
	if r.Columns {
		return r.Width
	}
	return 1
}

// Steps returns the vectors or elements that a team goes through.
func (r *Reduce) Steps() int {
	if r.Columns {
		return r.Reduced.Len()
	}
	_, skew := r.Skew.Range()
	if r.Ragged() {
		skew = r.Width - 1
	}
	return ceilDiv(r.Reduced.Len()+skew, r.Width)
}

// Turns returns the steps of one member.
func (r *Reduce) Turns() int { return ceilDiv(r.Steps(), r.Team) }

// Unroll returns the turns in a row whose loads overlap.
func (r *Reduce) Unroll() int {
	const mostTurns, mostValues = 8, 320
	if r.Held != nil {
		return r.Turns()
	}
	return max(1, min(mostTurns, mostValues/(len(r.Inner())*r.Width)))
}

// Ragged reports whether rows start and end inside vectors.
func (r *Reduce) Ragged() bool { return !r.Columns && r.Reduced.Len()%r.Width != 0 }

// Term returns the position on the reduced axes.
func (r *Reduce) Term() index.Expr {
	if r.Columns {
		return index.Var("k", r.Steps())
	}
	return vector.At("k", r.Steps(), r.Width).Sub(r.Skew)
}

// Point binds the stage's axes to the vector of results i and the step k.
func (r *Reduce) Point() map[string]index.Expr {
	at := r.At(vector.At("i", r.Parallel.Len()/r.ResultWidth(), r.ResultWidth()))
	kernel.Bind(at, kernel.ReducedVar, r.Reduced, r.Term())
	return at
}

// Stride returns how far apart the threads of a team are.
func (r *Reduce) Stride() int {
	if r.Columns {
		return threads / r.Team
	}
	return 1
}

func (r *Reduce) spansWarps() bool { return r.Team > 1 && r.Team*r.Stride() > 32 }

// mostScratchBytes is what teams that span warps need at most.
const mostScratchBytes = threads * 8 * 8

func (r *Reduce) Needs() Needs {
	needs := Needs{Blocks: r.Blocks}
	for _, part := range r.Reductions {
		if r.spansWarps() {
			needs.SharedBytes = max(needs.SharedBytes, r.ScratchAt+threads*r.ResultWidth()*part.Value.DType.Size())
		}
	}
	if r.Held != nil {
		needs.Resident = heldResident
	}
	return needs
}

func (r *Reduce) String() string {
	direction := "along rows"
	if r.Columns {
		direction = "across columns"
	}
	isMaximum := r.Sparse != nil && r.Sparse.Maximum == r.Stage
	return fmt.Sprintf("reduce %s, teams of %d, %d lanes, %d turns%s%s%s", direction, r.Team, r.Width, r.Turns(),
		mention(r.Held != nil, "row in registers"), mention(isMaximum, "notes its peaks"), mention(r.Sparse != nil && !isMaximum, "at ties only"))
}

// mainLoad returns the load that moves most bytes among those that differ between neighbouring results.
func mainLoad(s *kernel.Stage) *kernel.Value {
	var main *kernel.Value
	rank := func(v *kernel.Value) int {
		if len(s.Parallel) > 0 && !v.Index.Uses(kernel.ParallelVar(len(s.Parallel)-1)) {
			return 0
		}
		return v.Buffer.Bytes()
	}
	for _, v := range s.Inner() {
		sums := false
		for axis := range s.Reduced {
			sums = sums || v.Index.Uses(kernel.ReducedVar(axis))
		}
		if v.Kind == kernel.Load && sums && (main == nil || rank(v) > rank(main)) {
			main = v
		}
	}
	return main
}

// newReduce settles all but the teams, for blocks whose results come in runs that are multiples of `multiple`.
func (s *scheduler) newReduce(stage *kernel.Stage, multiple int) *Reduce {
	r := s.orient(stage, multiple)
	s.addTerms(r, r.Reductions)
	return r
}

func (s *scheduler) addTerms(r *Reduce, parts []kernel.Reduction) {
	rewrite := s.pool.Rewriter(r.Point(), nil)
	for _, part := range parts {
		r.Terms = append(r.Terms, rewrite(part.Value))
	}
	r.Shortcut = s.shortcutFor(r.Terms...)
}

// orient picks the direction and the lanes.
func (s *scheduler) orient(stage *kernel.Stage, multiple int) *Reduce {
	r, main := &Reduce{Stage: stage, Width: 1}, mainLoad(stage)
	if main == nil {
		return r
	}
	if last := len(stage.Parallel) - 1; last >= 0 {
		stride, _ := main.Index.Stride(kernel.ParallelVar(last))
		r.Columns = stride == 1
	}
	width := vector.NaturalWidth(slices.DeleteFunc(stage.Inner(), func(v *kernel.Value) bool {
		return r.Columns && v.Kind == kernel.Load && v.Buffer.Len <= stage.Parallel.Len() && main.Buffer.Len > 1<<20 // read once, before the loop
	}), nil)
	if len(stage.Reductions) > 4 { // the sums need the registers
		width = min(width, 4)
	}
	if !r.Columns && stage.Reduced.Len() >= 2048 && slices.ContainsFunc(stage.Inner(), func(v *kernel.Value) bool { return v.Kind == kernel.Random }) {
		width = 8 // one block of random bits serves them all
	}
	try := func(width int) (*Reduce, bool) {
		c := &Reduce{Stage: stage, Columns: r.Columns, Width: width}
		if c.Columns && (multiple%width != 0 || stage.Parallel.Len()%width != 0) {
			return c, false
		}
		if c.Ragged() {
			if stage.Reduced.Len() < 256 || main.Buffer.Len%width != 0 {
				return c, false
			}
			at := c.Point()
			kernel.Bind(at, kernel.ReducedVar, stage.Reduced, index.Expr{})
			start := main.Index.Substitute(at)
			c.Skew = start.Sub(start.Div(width).Times(width))
		}
		return c, vector.IsLoad(s.pool.Rewriter(c.Point(), nil)(main), width)
	}
	if width = vector.Widest(width, func(width int) bool { _, ok := try(width); return ok }); width > 1 {
		r, _ = try(width)
	}
	return r
}

// wholeReduce spreads a reduction over the chip, with teams as large as it takes to fill it.
func (s *scheduler) wholeReduce(stage *kernel.Stage) *Reduce {
	r := s.newReduce(stage, 0)
	results, wanted := stage.Parallel.Len()/r.ResultWidth(), s.Target.Processors*1024
	least, most, perThread := 32, threads, 2 // along rows, a warp reads whole cache lines
	if r.Columns {
		abreast := min(16, max(4, ceilPowerOfTwo(results/s.Target.Processors+1)/4)) // whole cache lines, if there are the blocks for it
		least, most, perThread, wanted = 1, threads/min(abreast, ceilPowerOfTwo(results)), 4, wanted/4
	} else if r.Reduced.Len() <= 16 { // as in a pool, neighbouring results share their cache lines
		least = 1
	}
	if s.besideTiles {
		perThread, wanted = 8, wanted/8
	}
	r.Team = min(most, ceilPowerOfTwo(ceilDiv(r.Steps(), perThread)))
	for r.Team > least && results*r.Team/2 >= wanted && r.Steps() < 16*r.Team {
		r.Team /= 2
	}
	r.Each = threads / r.Team
	r.Blocks = ceilDiv(results, r.Each)
	return r
}

// blockReduce has one block make `count` results, with the team that takes the fewest instructions in a row.
func (s *scheduler) blockReduce(stage *kernel.Stage, count int) *Reduce {
	r := s.newReduce(stage, count)
	r.Each = count / r.ResultWidth()
	best := 0
	for c := *r; c.Team < threads; {
		c.Team = max(1, 2*c.Team)
		cost := 2*c.Turns() + bits.Len(uint(c.Team))*r.ResultWidth() + 8
		if c.spansWarps() {
			cost += 8
		}
		neighbours := c.Team
		if r.Columns {
			neighbours = threads / c.Team
		}
		if neighbours*r.Width < 8 && r.Steps() > 8 {
			cost *= 2 // parts of cache sectors go to waste
		}
		if cost *= ceilDiv(r.Each*c.Team, threads); best == 0 || cost < best {
			best, r.Team = cost, c.Team
		}
	}
	return r
}
