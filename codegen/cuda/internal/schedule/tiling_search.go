package schedule

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// shapes lists the ways to lay a tile over the threads, with no depth or buffers yet.
func shapes(p Problem, target kernel.Target) []Tiling {
	var all []Tiling
	widens := !p.tensor && p.DType == ir.F32 && target.HasFastF64()
	for _, warps := range [][2]int{{1, 1}, {1, 2}, {2, 1}, {2, 2}, {1, 4}, {4, 1}, {2, 4}, {4, 2}, {1, 8}, {8, 1}} {
		for rows := 1; rows <= 12; rows++ {
			for cols := 1; cols <= 13; cols++ {
				each := [2]int{rows, cols}
				if (p.tensor || widens) && rows <= 5 && (p.Panel == p.DType || cols%2 == 0) {
					all = append(all, Tiling{Tensor: true, Widens: widens, Each: each, Lanes: [2]int{16, 8}, Warps: warps})
				}
				if !p.tensor && rows*cols <= 104 {
					all = append(all, Tiling{Each: each, Lanes: [2]int{4, 8}, Warps: warps}, Tiling{Each: each, Lanes: [2]int{8, 4}, Warps: warps})
				}
			}
		}
	}
	return slices.DeleteFunc(all, func(t Tiling) bool {
		// More blocks than a large share of the chip would land on the other products' shares.
		overflows := p.processors < target.Processors && 4*p.processors > target.Processors && t.blocks(p) > p.processors
		return overflows || t.Lines(0) >= 2*max(p.Lines[0], 16) || t.Lines(1) >= 2*max(p.Lines[1], 16)
	})
}

// spills reports whether a k-tile has so many instructions that NVRTC takes long and runs out of registers.
func (t Tiling) spills(p Problem) bool {
	const mostUnrolled = 1700
	instructions := 0
	if !t.Tensor {
		instructions = t.Each[0] * t.Each[1] * t.Depth / t.Slices()
	}
	for side, a := range p.Access {
		if !a.Copied {
			instructions += 2 * t.threadMap(p, side).Rounds() * (a.Cost + 6) // the first k-tile has code of its own
		}
	}
	return instructions > mostUnrolled
}

// deepened lists the forms of a shape that fit the device, with k-tiles of about the given depths.
func (t Tiling) deepened(p Problem, target kernel.Target, depths ...int) []Tiling {
	least := t.Slices() * 16 / p.DType.Size()
	if t.Tensor {
		least = t.Slices() * 32 / min(4, p.Panel.Size())
	}
	var forms []Tiling
	for _, depth := range depths {
		t.Depth = min(roundUp(min(depth, p.Depth), least), 8*least)
		for t.Depth > least && t.spills(p) {
			t.Depth = roundUp(t.Depth/2, least)
		}
		for blocks := 3; blocks > 0; blocks-- {
			t.Buffers = 2
			if p.Access[0].Copied || p.Access[1].Copied {
				t.Buffers = max(2, min(t.KTiles(p)+1, 6, (target.SharedBytes/blocks-1024)/t.kTileBytes(p)))
			}
			if !slices.Contains(forms, t) && t.blocksPerProcessor(p, target) > 0 {
				forms = append(forms, t)
			}
		}
	}
	return forms
}

// fastest returns at most count of the tilings, best predicted first.
func fastest(tilings []Tiling, count int, p Problem, target kernel.Target) []Tiling {
	type rated struct {
		Tiling
		cycles float64
	}
	all := make([]rated, len(tilings))
	for i, t := range tilings {
		all[i] = rated{t, t.cycles(p, target)}
	}
	slices.SortStableFunc(all, func(a, b rated) int { return cmp.Compare(a.cycles, b.cycles) })
	tilings = tilings[:min(count, len(all))]
	for i := range tilings {
		tilings[i] = all[i].Tiling
	}
	return tilings
}

// candidates lists the best tilings. Only the promising shapes are tried at every depth.
func (s *planner) candidates(p Problem) []Tiling {
	if known, ok := s.options[p]; ok {
		return known
	}
	target := s.Target
	var rough, refined []Tiling
	for _, t := range shapes(p, target) {
		rough = append(rough, fastest(t.deepened(p, target, 16*t.Slices()), 1, p, target)...)
	}
	for _, t := range fastest(rough, 64, p, target) {
		refined = append(refined, fastest(t.deepened(p, target, 8, 16, 32, 64, 96, 128, 192, 256), 2, p, target)...)
	}
	if slices.ContainsFunc(refined, func(t Tiling) bool { return !t.spills(p) }) {
		refined = slices.DeleteFunc(refined, func(t Tiling) bool { return t.spills(p) })
	}
	s.options[p] = fastest(refined, 32, p, target)
	return s.options[p]
}

// tilingFor relaxes p if no tiling suits it.
func (s *planner) tilingFor(p *Problem) Tiling {
	if t, ok := s.tilings[*p]; ok {
		return t
	}
	options, choice := s.candidates(*p), 0
	if len(options) == 0 && (p.together > 1 || p.processors < s.Target.Processors) {
		if p.together > 1 {
			p.together--
		} else {
			p.processors = s.Target.Processors
		}
		return s.tilingFor(p)
	}
	if s.Pick != nil {
		names := make([]string, len(options))
		for i, t := range options {
			names[i] = t.String()
		}
		choice = max(0, min(s.Pick(fmt.Sprint(*p), names), len(options)-1))
	}
	s.tilings[*p] = options[choice]
	return options[choice]
}

// shareProcessors lets the products of a kernel run side by side, each on its share of the
// chip and so in larger tiles, if that is predicted to beat each filling the chip in turn.
func (s *scheduler) shareProcessors(tasks []*kernel.Task) {
	effort := func(p Problem) float64 { // a narrow product takes as long as one of 48 lines
		return float64(p.Batch) * float64(max(48, p.Lines[0])) * float64(max(48, p.Lines[1])) * float64(p.Depth)
	}
	var stages []*kernel.Stage
	var problems []Problem
	total, target := 0.0, s.Target
	for _, task := range tasks {
		if isTiled(task) && task.Attention == nil {
			p := s.problemOf(MatricesOf(task.Stages()[0]))
			stages, problems, total = append(stages, task.Stages()[0]), append(problems, p), total+effort(p)
		}
	}
	if len(stages) < 2 {
		return
	}
	shares := map[*kernel.Stage]int{}
	inTurn, sideBySide := 0.0, 0.0
	for i, p := range problems {
		inTurn += s.candidates(p)[0].cycles(p, target)
		p.processors = max(1, int(float64(target.Processors)*effort(p)/total+0.5))
		if len(s.candidates(p)) == 0 {
			return
		}
		t := s.candidates(p)[0]
		shares[stages[i]], sideBySide = p.processors, max(sideBySide, t.cycles(p, target))
	}
	if sideBySide < inTurn {
		s.shares = shares
	}
}
