package cuda

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

// task writes the code that the task's blocks run. `block` counts them from 0.
func (e *emitter) task(t *kernel.Task) footprint {
	if t.Attention != nil {
		return e.attention(t)
	}
	if t.Cell {
		return e.cell(t)
	}
	if t.Rows > 0 {
		return e.rows(t)
	}
	s := t.Stages()[0]
	e.title(s)
	switch {
	case isTiled(t):
		return e.product(s)
	case s.Skeleton == kernel.Map:
		return e.wholeMap(s)
	case s.Skeleton == kernel.Scatter:
		return e.scatter(s)
	}
	return e.wholeReduction(s)
}

// rowLayout is how a task's rows are dealt to blocks.
type rowLayout struct {
	*kernel.Task
	each, blocks int
	sharedBytes  int // taken so far
	scratchAt    int
}

// count returns the points of a stage that one block handles.
func (l *rowLayout) count(s *kernel.Stage) int { return s.Parallel.Len() / l.Rows * l.each }

// rows writes a task in which a block takes its rows through all the stages.
func (e *emitter) rows(t *kernel.Task) footprint {
	var onChip []*kernel.Buffer
	rowBytes, rowTerms := 1, 1
	for _, s := range t.Stages() {
		rowTerms = max(rowTerms, s.Parallel.Len()*s.Reduced.Len()/t.Rows)
		for _, store := range s.Stores {
			if b := store.Buffer; b.Storage == kernel.OnChip && !slices.Contains(onChip, b) {
				onChip, rowBytes = append(onChip, b), rowBytes+b.Bytes()/t.Rows
			}
		}
	}
	l := &rowLayout{Task: t, each: ceilDiv(t.Rows, e.plan.Target.Processors)}
	if !slices.ContainsFunc(t.Steps, isLoop) {
		l.each = min(l.each, ceilPowerOfTwo(ceilDiv(16*threads, rowTerms)))
	}
	l.each = max(1, min(l.each, (32<<10)/rowBytes))
	l.blocks = ceilDiv(t.Rows, l.each)

	// A buffer's pointer is moved back so that the block's part has its global addresses, and their alignment.
	for _, b := range onChip {
		part := b.Len / t.Rows * l.each
		e.line("%s* const %s = (%[1]s*)(shared_memory() + %[3]d) - (block * %d & ~7);", storageType(b.DType), e.buffers[b], l.sharedBytes, part)
		l.sharedBytes += roundUp((part+15)*b.DType.Size(), 16)
	}

	l.scratchAt = l.sharedBytes
	if slices.ContainsFunc(t.Steps, isLoop) { // resident weights come after the scratch
		l.sharedBytes += mostScratchBytes
	}
	scratch := 0
	for _, step := range t.Steps {
		if isLoop(step) {
			scratch = max(scratch, e.persistent(l, step))
		} else {
			scratch = max(scratch, e.stagesInRows(l, step.Stages))
		}
	}
	return footprint{l.blocks, max(l.sharedBytes, l.scratchAt+scratch)}
}

// mostScratchBytes is what a reduction across warps needs at most.
const mostScratchBytes = threads * 8 * 8

func isLoop(step kernel.Step) bool { return step.Iterations > 0 }

// stagesInRows writes stages with a barrier wherever one depends on another, and returns the scratch bytes that they need.
func (e *emitter) stagesInRows(l *rowLayout, stages []*kernel.Stage) (scratch int) {
	var unordered []*kernel.Stage // written since the last barrier
	for _, s := range stages {
		conflicts := func(earlier *kernel.Stage) bool {
			return touchesWrites(s, []*kernel.Stage{earlier}) || touchesWrites(earlier, []*kernel.Stage{s})
		}
		if slices.ContainsFunc(unordered, conflicts) {
			e.line("__syncthreads();")
			unordered = nil
		}
		unordered = append(unordered, s)
		e.title(s)
		count := l.count(s)
		if r, ok := e.residenceFor(l, s); ok {
			e.residentProduct(l, r)
		} else if s.Skeleton == kernel.Map {
			width := e.mapWidth(s, count, threads, index.GCD(count, s.Parallel.Len()))
			e.mapVectors(s, width, count/width, l.blocks)
		} else {
			scratch = max(scratch, e.partReduction(s, count, l.blocks, l.scratchAt))
		}
	}
	return scratch
}

// touchesWrites reports whether s accesses a buffer that one of the others writes.
func touchesWrites(s *kernel.Stage, others []*kernel.Stage) bool {
	return slices.ContainsFunc(s.Accesses(), func(a kernel.Access) bool {
		return slices.ContainsFunc(others, func(other *kernel.Stage) bool {
			return slices.ContainsFunc(other.Stores, func(store kernel.Store) bool { return store.Buffer == a.Buffer })
		})
	})
}
