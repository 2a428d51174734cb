package cpu

import (
	"slices"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

// banded is a task with kernel.Bands, compiled. Each band is a task of the pool. Its stages are those
// of the plan over the band's rows alone, and the worker runs them by itself.
type banded struct {
	*kernel.Bands
	full, rest []*stage // the second is for a shorter band at the end of the last axis
	buffers    []bandBuffer
	bytes      int // of the shared scratch, for each worker
}

// bandVars name the coordinates of a band's first row.
var bandVars = [kernel.MostBandAxes]string{"b0", "b1", "b2", "b3", "b4", "b5"}

// bandBuffer is a buffer that the task uses. An OnChip one holds a single band, in the worker's part of the scratch.
type bandBuffer struct {
	*kernel.Buffer
	offset int
}

func (c *compiler) compileBands(task *kernel.Task) *stage {
	b, work := &banded{Bands: task.Bands}, 0
	for _, s := range task.Stages() {
		work += cost(s.Inner(), s.Parallel.Len()*s.Reduced.Len()) + cost(s.Outer(), s.Parallel.Len())
	}
	alone, sharedBefore := *c, c.needs.shared
	alone.threads, alone.inBand, c.needs.shared = 1, true, 0
	along := b.Shape[len(b.Shape)-1]
	if b.full = alone.compileBand(task, b.Height); along%b.Height > 0 {
		b.rest = alone.compileBand(task, along%b.Height)
	}

	b.bytes = c.needs.shared
	for _, s := range task.Stages() {
		for _, a := range s.Accesses() {
			if slices.ContainsFunc(b.buffers, func(known bandBuffer) bool { return known.Buffer == a.Buffer }) {
				continue
			}
			if b.buffers = append(b.buffers, bandBuffer{a.Buffer, b.bytes}); a.Buffer.Storage == kernel.OnChip {
				b.bytes += ceilDiv(b.Bytes(a.Buffer), 64)*64 + bandStagger
			}
		}
	}
	if lengths := c.plan.Lengths(); lengths != nil {
		b.buffers = append(b.buffers, bandBuffer{Buffer: lengths})
	}
	c.needs.shared, c.needs.bands = max(sharedBefore, c.threads*b.bytes), true
	return &stage{phases: []phase{{tasks: b.Shape.Len() / along * ceilDiv(along, b.Height), work: work, run: b.run}}}
}

// bandStagger keeps equal places in a band's buffers in different sets of the cache.
const bandStagger = 5 * 64

func (c *compiler) compileBand(task *kernel.Task, height int) (stages []*stage) {
	last := len(task.Bands.Shape) - 1
	origin := kernel.Coords(task.Bands.Shape.With(last, task.Bands.Shape[last]-height+1), func(i int) string { return bandVars[i] })
	for i, s := range task.Stages() {
		part, bounds := overBand(s, task.Bands.Axes[i], origin, height)
		stages = append(stages, c.compileWithin(part, bounds, nil))
	}
	return stages
}

// overBand returns a stage and its bounds as they are for the rows from origin on.
func overBand(s *kernel.Stage, axes []int, origin []index.Expr, height int) (*kernel.Stage, []kernel.Bound) {
	shape, inBand, inWhole := slices.Clone(s.Parallel), map[string]index.Expr{}, map[string]index.Expr{}
	for i, axis := range axes {
		if shape[axis] = 1; i == len(axes)-1 {
			shape[axis] = height
		}
		name := kernel.ParallelVar(axis)
		inBand[name] = index.Var(name, shape[axis])
		inWhole[name] = inBand[name].Add(origin[i])
	}
	coordinates := func(b *kernel.Buffer) map[string]index.Expr {
		if b != nil && b.Storage == kernel.OnChip {
			return inBand
		}
		return inWhole
	}

	var pool kernel.Pool
	part := s.Rewritten(pool.Rewriter(nil, func(v *kernel.Value) *kernel.Value {
		moved := *v
		moved.Index = v.Index.Substitute(coordinates(v.Buffer))
		return pool.Make(moved)
	}))
	part.Parallel = shape
	for i, store := range part.Stores {
		part.Stores[i].Index = store.Index.Substitute(coordinates(store.Buffer))
	}
	bounds := boundsOf(s, false)
	for i := range bounds {
		bounds[i].Index = bounds[i].Index.Substitute(inWhole)
	}
	return part, bounds
}

func (b *banded) run(w *worker, band int) {
	stages, last := b.full, len(b.Shape)-1
	for i, extent := range slices.Backward(b.Shape) {
		step := 1
		if i == last {
			step = b.Height
		}
		parts := ceilDiv(extent, step)
		band, w.at[firstBandAxis+i] = band/parts, band%parts*step
	}
	if w.at[firstBandAxis+last]+b.Height > b.Shape[last] {
		stages = b.rest
	}
	whole := w.buffers
	w.buffers, w.part = w.inBand, w.number*b.bytes
	for _, buffer := range b.buffers {
		if w.buffers[buffer.ID] = whole[buffer.ID]; buffer.Storage == kernel.OnChip {
			w.buffers[buffer.ID] = unsafe.Add(w.shared, w.part+buffer.offset)
		}
	}
	for _, s := range stages {
		if slices.ContainsFunc(s.within, func(l length) bool { return l.left(w) <= 0 }) {
			continue
		}
		for i := range s.phases {
			for task := range s.phases[i].tasks {
				s.phases[i].run(w, task)
			}
		}
	}
	w.buffers, w.part = whole, 0
}
