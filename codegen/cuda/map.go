package cuda

import (
	"fmt"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

// mapWidth returns the lanes for a map whose points `available` threads share, in runs that are multiples of `multiple`.
func (e *emitter) mapWidth(s *kernel.Stage, count, available, multiple int) int {
	return widestVector(naturalWidth(s.Outer(), s.Stores), func(width int) bool {
		vectors := s.Parallel.Len() / width
		return multiple%width == 0 && count > available*width/2 && allVectorStores(e.storesAt(s, parallelAt(s, vectorAt("i", vectors, width))), width)
	})
}

// wholeMap spreads a map over as many blocks as it needs.
func (e *emitter) wholeMap(s *kernel.Stage) footprint {
	total, processors := s.Parallel.Len(), e.plan.Target.Processors
	if e.crowded {
		processors = 1
	}
	width := e.mapWidth(s, total, processors*threads, 0)
	vectors := total / width
	rounds := min(2, ceilDiv(vectors, 16*processors*threads))
	blocks := ceilDiv(vectors, rounds*threads)
	e.mapVectors(s, width, rounds*threads, blocks)
	if rest := total % width; rest > 0 {
		e.open("if (block == 0 && threadIdx.x < %d)", rest)
		e.line("const %s rest = threadIdx.x;", e.index)
		e.storePoints(points{stores: e.storesAt(s, parallelAt(s, index.Var("rest", rest).Plus(total-rest))), width: 1, rounds: 1})
		e.close()
	}
	return footprint{blocks: blocks}
}

// mapVectors writes the code in which each block handles `each` consecutive vectors.
func (e *emitter) mapVectors(s *kernel.Stage, width, each, blocks int) {
	vectors := s.Parallel.Len() / width
	passes := ceilDiv(each, 4*threads)
	rounds := ceilDiv(each, passes*threads)
	item := nthItem("round", rounds)
	if passes > 1 {
		e.loop(e.index, "pass", passes, 1)
		item = fmt.Sprintf("pass * %d + %s", rounds*threads, item)
	} else {
		e.open("")
	}
	p := points{stores: e.storesAt(s, parallelAt(s, vectorAt("i", vectors, width))), width: width, rounds: rounds, steady: passes == 1}
	share := portion{each: each, taken: passes * rounds * threads, blocks: blocks, total: vectors}
	if p.inside = share.inside(); rounds == 1 && p.inside != "" { // idle warps skip the work
		e.line("const %s item = %s;", e.index, item)
		e.open("if (%s)", p.inside)
		e.line("const %s i = block * %d + item;", e.index, each)
		p.inside = ""
		e.storePoints(p)
		e.close()
	} else {
		p.locate = func() { share.locate(e, item) }
		e.storePoints(p)
	}
	e.close()
}

// portion gives each of the blocks `each` of `total` items. Its threads count up to `taken`, which may be more.
type portion struct {
	each, taken, blocks, total int
}

// inside spells whether `item` is one of the block's own; it is empty if every item is.
func (p portion) inside() string {
	var own, real string
	if p.taken > p.each {
		own = fmt.Sprintf("item < %d", p.each)
	}
	if p.blocks*p.each > p.total {
		real = fmt.Sprintf("block * %d + item < %d", p.each, p.total)
	}
	return allOf(own, real)
}

// locate declares `item`, and `i` as its place among all items, or the block's last if it is not inside.
func (p portion) locate(e *emitter, item string) {
	e.line("const %s item = %s;", e.index, item)
	at := fmt.Sprintf("block * %d + %s", p.each, clamped("item", p.taken, p.each))
	e.line("const %s i = %s;", e.index, clamped(at, p.blocks*p.each, p.total))
}

// clamped keeps x, which is below `reach`, below limit.
func clamped(x string, reach, limit int) string {
	if reach <= limit {
		return x
	}
	return fmt.Sprintf("at_most(%s, %d)", x, limit-1)
}

// below spells x < limit, or nothing if x, which is below `reach`, always is.
func below(x string, reach, limit int) string {
	if reach <= limit {
		return ""
	}
	return fmt.Sprintf("%s < %d", x, limit)
}
