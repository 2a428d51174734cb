package schedule

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

// forCrowd gives a tiled product the tiling that takes the least of the chip's time for the same sums, and
// still fills a quarter of it. Alone, 128 × 384 × 384 takes 128 tiles of 16 × 24.
func (s *scheduler) forCrowd(form Form) Form {
	alone, ok := form.(*Product)
	if !ok {
		return form
	}
	serial := alone.Problem
	serial.processors, serial.together = 1, 0
	t, known := s.thrifty[alone.Problem]
	if !known {
		tooFew := func(t Tiling) bool { return t.blocks(serial) < alone.Problem.processors/4 }
		all := slices.Insert(slices.DeleteFunc(alone.Tiling.summingAlike(serial, s.Target), tooFew), 0, alone.Tiling)
		t = fastest(all, 1, serial, s.Target)[0]
		s.thrifty[alone.Problem] = t
	}
	if t == alone.Tiling {
		return alone
	}
	return s.tiled(alone.Matrices, serial, t)
}

// summingAlike lists the tilings that add up the terms of each result in the same order as t.
func (t Tiling) summingAlike(p Problem, target kernel.Target) (all []Tiling) {
	run := t.Depth / t.Slices()
	splitsVectors := slices.ContainsFunc(p.Access[:], func(a Access) bool { return a.AlongDepth && run%a.Width != 0 })
	for _, other := range shapes(p, target) {
		var forms []Tiling
		switch {
		case other.Tensor != t.Tensor:
		case other.Slices() == 1 && !splitsVectors:
			other.Turns, other.Run = t.Slices(), run
			forms = slices.DeleteFunc(other.deepened(p, target, 16, 24, 32, 48, 64), func(form Tiling) bool { return t.KTiles(p)*run%form.Depth != 0 })
		case other.Slices() == t.Slices():
			forms = slices.DeleteFunc(other.deepened(p, target, t.Depth), func(form Tiling) bool { return form.Depth != t.Depth })
		}
		all = append(all, slices.DeleteFunc(forms, func(form Tiling) bool { return form.spills(p) })...)
	}
	return all
}
