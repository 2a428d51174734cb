package schedule

import (
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/codegen/cuda/internal/vector"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

// Map gives each block consecutive vectors of a stage whose points are independent. A thread
// loads all its Rounds before it stores any, so that the loads overlap.
//
// For y = relu(x) over 2^24 floats, a vector is 4 floats, a thread takes 2, and a block 512.
type Map struct {
	*kernel.Stage
	Width          int // lanes of a vector
	Each, Blocks   int // vectors of a block, and the blocks
	Passes, Rounds int // a thread takes Rounds vectors at once, Passes times
}

const (
	mostRounds   = 4
	manyAccesses = 16 // a point with more has enough loads of its own to overlap
)

func newMap(s *kernel.Stage, width, each, blocks int) *Map {
	passes := ceilDiv(each, mostRounds*threads)
	return &Map{Stage: s, Width: width, Each: each, Blocks: blocks, Passes: passes, Rounds: ceilDiv(each, passes*threads)}
}

// Vectors returns how many whole vectors the stage has. Block 0 takes the points that are left.
func (m *Map) Vectors() int { return m.Parallel.Len() / m.Width }

func (m *Map) Needs() Needs { return Needs{Blocks: m.Blocks} }

func (m *Map) String() string {
	return fmt.Sprintf("map, %d lanes, %d rounds%s", m.Width, m.Rounds, mention(m.Passes > 1, "%d passes", m.Passes))
}

// wholeMap spreads a map over as many blocks as it needs.
func (s *scheduler) wholeMap(stage *kernel.Stage) *Map {
	total, processors := stage.Parallel.Len(), s.Target.Processors
	if s.besideTiles {
		processors = 1
	}
	width := s.mapWidth(stage, total, processors*threads, 0)
	if width == 1 && total >= 16*processors*threads && padsRows(stage) {
		width = vector.NaturalWidth(stage.Outer(), stage.Stores)
	}
	rounds := min(2, ceilDiv(total/width, 16*processors*threads))
	if len(stage.Accesses()) > manyAccesses {
		rounds = 1
	}
	return newMap(stage, width, rounds*threads, ceilDiv(total/width, rounds*threads))
}

// padsRows reports whether a map reads its points in order, and stores rows of odd length apart from each other.
// Its loads and draws are then worth a vector, though it stores lane by lane.
func padsRows(stage *kernel.Stage) bool {
	last := len(stage.Parallel) - 1
	return last > 0 && !stage.Shifts() && !slices.ContainsFunc(stage.Accesses(), func(a kernel.Access) bool {
		if a.Writes {
			stride, _ := a.Index.Stride(kernel.ParallelVar(last))
			return stride != 1
		}
		return a.Indexed || len(a.Guard) > 0 || !a.Index.IsConst() && !a.Index.Equal(stage.Position())
	})
}

// mapWidth returns the lanes for a map whose points `available` threads share, in runs that are multiples of `multiple`.
func (s *scheduler) mapWidth(stage *kernel.Stage, count, available, multiple int) int {
	return vector.Widest(vector.NaturalWidth(stage.Outer(), stage.Stores), func(width int) bool {
		at := stage.At(vector.At("i", stage.Parallel.Len()/width, width))
		return multiple%width == 0 && count > available*width/2 && vector.AreStores(s.pool.Stores(stage, at), width)
	})
}
