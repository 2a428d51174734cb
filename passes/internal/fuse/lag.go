package fuse

import (
	"cmp"
	"slices"
)

// mostLag is how many more levels a kernel may run beside. Its buffers live that much longer.
const mostLag = 2

// letLag lets the kernels of a level run on beside the later levels that do not need them, and fill the
// multiprocessors that those leave idle. It returns the kernels with the awaited ones first.
//
//	level 1: dx and dw    level 2: g(dx)    g waits only for dx
func (c *Compilation) letLag(groups [][]*Unit, later [][]*Unit) [][]*Unit {
	// A loop wants the chip to itself, and the last level may become the tail of the one before.
	room := min(mostLag, len(later)-2)
	if at := slices.IndexFunc(later[:max(room, 0)], hasLoop); at >= 0 {
		room = at
	}
	lagOf := func(group []*Unit) int {
		lag := room
		for _, u := range group {
			lag = min(lag, u.latest()-u.level)
		}
		return lag
	}
	// Some kernel must be awaited, since it orders the levels.
	if !c.Target.IsGPU() || room <= 0 || slices.ContainsFunc(groups, hasLoop) || !slices.ContainsFunc(groups, func(g []*Unit) bool { return lagOf(g) == 0 }) {
		return groups
	}
	for _, group := range groups {
		lag := lagOf(group)
		for _, u := range group {
			u.lag = lag
		}
	}
	slices.SortStableFunc(groups, func(a, b []*Unit) int { return cmp.Compare(min(a[0].lag, 1), min(b[0].lag, 1)) })
	return groups
}

func hasLoop(units []*Unit) bool { return slices.ContainsFunc(units, (*Unit).loops) }
