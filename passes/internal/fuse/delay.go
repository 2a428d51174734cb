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
	for range mostPeaks {
		lives, moved := c.lifetimes(), false
		peak := fullestLevel(lives)
		for _, u := range c.Units {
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

// latestFree returns the last level at which a large map could run without keeping anything for longer. For other units it is their own.
func (u *Unit) latestFree(lives map[*kernel.Buffer]*lifetime) int {
	isKept := func(b *kernel.Buffer) bool { return b.Storage != kernel.Arena }
	if s := u.SoleStage(); s == nil || s.Skeleton != kernel.Map || len(u.After) == 0 || totalBytes(u.Writes) < leastDelayedBytes || slices.ContainsFunc(u.Writes, isKept) {
		return u.level
	}
	latest := math.MaxInt
	for next := range u.After {
		latest = min(latest, next.level-1)
	}
	for _, b := range u.Reads {
		if !isKept(b) {
			latest = min(latest, lives[b].last)
		}
	}
	return latest
}
