package fuse

import (
	"math"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

// A map is delayed only for results of leastDelayedBytes, and only past the mostPeaks fullest levels.
const leastDelayedBytes, mostPeaks = 8 << 20, 4

// delayPastPeaks moves a map past the level at which the arena is fullest, if its results are needed
// only later and what it reads lives that long anyway. Other units stay early, when their operands are cached.
//
//	h = f(x); t = transpose(h); ...; dx = g(dy, h); dw = dy·t      t is made beside dx, not after h
func (c *Compilation) delayPastPeaks() {
	maps := slices.DeleteFunc(slices.Clone(c.Units), func(u *Unit) bool { return !u.mayBeDelayed() })
	for round := 0; round < mostPeaks && len(maps) > 0; round++ {
		lives, moved := c.lifetimes(), false
		peak := fullestLevel(lives)
		slices.SortFunc(maps, byLevel)
		for _, u := range maps {
			if latest := u.latestFree(lives); u.level <= peak && peak < latest {
				u.level, moved = latest, true
			}
		}
		if !moved {
			return
		}
		slices.SortFunc(c.Units, byLevel)
	}
}

func fullestLevel(lives map[*kernel.Buffer]*lifetime) (peak int) {
	change, levels := map[int]int{}, 0
	for b, life := range lives {
		if b.Storage == kernel.Arena {
			change[life.first], levels = change[life.first]+b.Bytes(), max(levels, life.first+1)
			if life.last < math.MaxInt {
				change[life.last+1] -= b.Bytes()
			}
		}
	}
	held, most := 0, 0
	for level := range levels {
		if held += change[level]; held > most {
			peak, most = level, held
		}
	}
	return peak
}

// mayBeDelayed reports whether u is a map into large scratch buffers.
func (u *Unit) mayBeDelayed() bool {
	s, isKept := u.SoleStage(), func(b *kernel.Buffer) bool { return b.Storage != kernel.Arena }
	return s != nil && s.Skeleton == kernel.Map && len(u.After) > 0 && totalBytes(u.Writes) >= leastDelayedBytes && !slices.ContainsFunc(u.Writes, isKept)
}

// latestFree returns the last level at which u could run without keeping anything for longer.
func (u *Unit) latestFree(lives map[*kernel.Buffer]*lifetime) int {
	latest := u.latest()
	for _, b := range u.Reads {
		if b.Storage == kernel.Arena {
			latest = min(latest, lives[b].last)
		}
	}
	return latest
}
