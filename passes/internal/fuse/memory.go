package fuse

import (
	"cmp"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// arenaAlignment keeps buffers on cache lines of their own.
const arenaAlignment = 256

// lifetime is the span of levels in which a buffer is in use, and the one unit that uses it, if only one does.
type lifetime struct {
	first, last int
	owner       *Unit
}

// PlanMemory moves what one task keeps to itself into shared memory, packs other scratch
// into one arena, and drops the buffers that fusion removed. Each level waits for the
// one before, so a buffer's bytes are free from the level after its last use.
//
//	a -> b -> c -> d    needs two places, since c takes that of a
func PlanMemory(c *Compilation) error {
	lives := c.lifetimes()
	c.Plan.Buffers = slices.DeleteFunc(c.Plan.Buffers, func(b *kernel.Buffer) bool {
		return lives[b] == nil && (b.Storage == kernel.Arena || b.Storage == kernel.Constant)
	})
	var scratch []*kernel.Buffer
	for id, b := range c.Plan.Buffers {
		if b.ID = id; b.Storage == kernel.Arena {
			scratch = append(scratch, b)
		}
	}
	if c.Target.IsGPU() {
		scratch = keepOnChip(scratch, lives, min(c.Target.SharedBytes/3, 56<<10))
	} else {
		scratch = keepInBands(scratch, lives)
	}
	homes := c.overwriteRows(lives)
	c.Plan.ArenaBytes = pack(slices.DeleteFunc(scratch, func(b *kernel.Buffer) bool { return homes[b] != nil }), lives)
	for b, home := range homes {
		b.Offset = home.Offset
	}
	return nil
}

func (c *Compilation) lifetimes() map[*kernel.Buffer]*lifetime {
	lives := map[*kernel.Buffer]*lifetime{}
	for _, u := range c.Units {
		for _, stage := range u.Stages() {
			for _, a := range stage.Accesses() {
				life := lives[a.Buffer]
				if life == nil {
					life = &lifetime{first: u.level, owner: u}
					lives[a.Buffer] = life
				}
				if life.last = max(life.last, u.lastLevel()); life.owner != u {
					life.owner = nil
				}
			}
		}
	}
	return lives
}

// keepOnChip gives each task's private buffers, smallest first, up to rowBytes
// of shared memory for each row; a cell or a rowwise task needs none for them. It returns the other buffers.
func keepOnChip(scratch []*kernel.Buffer, lives map[*kernel.Buffer]*lifetime, rowBytes int) []*kernel.Buffer {
	slices.SortStableFunc(scratch, func(a, b *kernel.Buffer) int { return cmp.Compare(a.Bytes(), b.Bytes()) })
	used := map[*Unit]int{}
	return slices.DeleteFunc(scratch, func(b *kernel.Buffer) bool {
		u := lives[b].owner
		if u == nil || u.Rows == 0 || u.unrolled || !u.Cell && !u.Rowwise && used[u]+b.Bytes()/u.Rows > rowBytes {
			return false
		}
		used[u] += b.Bytes() / u.Rows
		b.Storage = kernel.OnChip
		return true
	})
}

// keepInBands takes out the buffers that only pass between the stages of a banded task. It returns the others.
func keepInBands(scratch []*kernel.Buffer, lives map[*kernel.Buffer]*lifetime) []*kernel.Buffer {
	return slices.DeleteFunc(scratch, func(b *kernel.Buffer) bool {
		if u := lives[b].owner; u != nil && u.Bands != nil && slices.Contains(u.Reads, b) {
			b.Storage = kernel.OnChip
		}
		return b.Storage == kernel.OnChip
	})
}

// pack assigns offsets in one sweep over the levels, and returns the size of the arena.
func pack(scratch []*kernel.Buffer, lives map[*kernel.Buffer]*lifetime) int {
	size := func(b *kernel.Buffer) int { return pass.CeilDiv(b.Bytes(), arenaAlignment) * arenaAlignment }
	slices.SortStableFunc(scratch, func(a, b *kernel.Buffer) int {
		return cmp.Or(cmp.Compare(lives[a].first, lives[b].first), cmp.Compare(b.Bytes(), a.Bytes()))
	})
	ending := slices.Clone(scratch)
	slices.SortStableFunc(ending, func(a, b *kernel.Buffer) int { return cmp.Compare(lives[a].last, lives[b].last) })
	var a arena
	for _, b := range scratch {
		for lives[ending[0]].last < lives[b].first {
			a.release(ending[0].Offset, size(ending[0]))
			ending = ending[1:]
		}
		b.Offset = a.take(size(b))
	}
	return a.size
}

// arena is a best-fit allocator that grows at its end.
type arena struct {
	size int
	gaps []gap // in order, and never adjacent
}

type gap struct{ start, end int }

func (a *arena) take(bytes int) int {
	best := -1
	for i, g := range a.gaps {
		if g.end-g.start >= bytes && (best < 0 || g.end-g.start < a.gaps[best].end-a.gaps[best].start) {
			best = i
		}
	}
	if best < 0 {
		start := a.size
		if last := len(a.gaps) - 1; last >= 0 && a.gaps[last].end == a.size {
			start, a.gaps = a.gaps[last].start, a.gaps[:last]
		}
		a.size = start + bytes
		return start
	}
	start := a.gaps[best].start
	if a.gaps[best].start += bytes; a.gaps[best].start == a.gaps[best].end {
		a.gaps = slices.Delete(a.gaps, best, best+1)
	}
	return start
}

func (a *arena) release(start, bytes int) {
	freed := gap{start, start + bytes}
	from, _ := slices.BinarySearchFunc(a.gaps, start, func(g gap, start int) int { return cmp.Compare(g.start, start) })
	to := from
	if from > 0 && a.gaps[from-1].end == freed.start {
		from--
		freed.start = a.gaps[from].start
	}
	if to < len(a.gaps) && a.gaps[to].start == freed.end {
		freed.end = a.gaps[to].end
		to++
	}
	a.gaps = slices.Replace(a.gaps, from, to, freed)
}
