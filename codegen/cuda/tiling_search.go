package cuda

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// shapes lists the ways to lay a tile over the threads, with no depth or buffers yet.
func shapes(p problem, target kernel.Target) []tiling {
	var all []tiling
	for cols := 8; cols <= 32 && p.panel != p.dtype && target.Arch == 90; cols += 8 {
		for _, rows := range []int{8, 4} {
			all = append(all, tiling{tensor: true, warpgroups: true, each: [2]int{1, cols}, lanes: [2]int{16, 8}, warps: [2]int{rows, 1}})
		}
	}
	widens := !p.tensor && p.dtype == ir.F32 && target.HasFastF64()
	for _, warps := range [][2]int{{1, 1}, {1, 2}, {2, 1}, {2, 2}, {1, 4}, {4, 1}, {2, 4}, {4, 2}, {1, 8}, {8, 1}} {
		for rows := 1; rows <= 12; rows++ {
			for cols := 1; cols <= 13; cols++ {
				each := [2]int{rows, cols}
				if (p.tensor || widens) && rows <= 5 && (p.panel == p.dtype || cols%2 == 0) {
					all = append(all, tiling{tensor: true, widens: widens, each: each, lanes: [2]int{16, 8}, warps: warps})
				}
				if !p.tensor && rows*cols <= 104 {
					all = append(all, tiling{each: each, lanes: [2]int{4, 8}, warps: warps}, tiling{each: each, lanes: [2]int{8, 4}, warps: warps})
				}
			}
		}
	}
	return slices.DeleteFunc(all, func(t tiling) bool {
		// More blocks than a large share of the chip would land on the other products' shares.
		overflows := p.processors < target.Processors && 4*p.processors > target.Processors && t.blocks(p) > p.processors
		return overflows || t.lines(0) >= 2*max(p.lines[0], 16) || t.lines(1) >= 2*max(p.lines[1], 16)
	})
}

// mostUnrolled bounds the instructions for one slab, and so the time that NVRTC takes.
const mostUnrolled = 1700

func (t tiling) unrolled(p problem) (instructions int) {
	if !t.tensor {
		instructions = t.each[0] * t.each[1] * t.depth / t.slices()
	}
	for side, a := range p.access {
		if !a.copied {
			instructions += 2 * t.dealing(p, side).rounds() * (a.cost + 6) // the first slab has code of its own
		}
	}
	return instructions
}

// deepened lists the forms of a shape that fit the device, with slabs of about the given depths.
func (t tiling) deepened(p problem, target kernel.Target, depths ...int) []tiling {
	least := t.slices() * 16 / p.dtype.Size()
	switch {
	case t.warpgroups:
		least, depths = 64, []int{64}
	case t.tensor:
		least = t.slices() * 32 / min(4, p.panel.Size())
	}
	var forms []tiling
	for _, depth := range depths {
		t.depth = min(roundUp(min(depth, p.depth), least), 8*least)
		for t.depth > least && t.unrolled(p) > mostUnrolled {
			t.depth = roundUp(t.depth/2, least)
		}
		for blocks := 3; blocks > 0; blocks-- {
			t.buffers = 2
			if p.access[0].copied || p.access[1].copied {
				t.buffers = max(2, min(t.slabs(p)+1, 6, (target.SharedBytes/blocks-1024)/t.slabBytes(p)))
			}
			if !slices.Contains(forms, t) && t.blocksPerProcessor(p, target) > 0 {
				forms = append(forms, t)
			}
		}
	}
	return forms
}

// fastest returns at most count of the tilings, best predicted first.
func fastest(tilings []tiling, count int, p problem, target kernel.Target) []tiling {
	type rated struct {
		tiling
		cycles float64
	}
	all := make([]rated, len(tilings))
	for i, t := range tilings {
		all[i] = rated{t, t.cycles(p, target)}
	}
	slices.SortStableFunc(all, func(a, b rated) int { return cmp.Compare(a.cycles, b.cycles) })
	tilings = tilings[:min(count, len(all))]
	for i := range tilings {
		tilings[i] = all[i].tiling
	}
	return tilings
}

// candidates lists the best tilings. Only the promising shapes are tried at every depth.
func (g *generator) candidates(p problem) []tiling {
	if known, ok := g.options[p]; ok {
		return known
	}
	target := g.plan.Target
	var rough, refined []tiling
	for _, t := range shapes(p, target) {
		rough = append(rough, fastest(t.deepened(p, target, 16*t.slices()), 1, p, target)...)
	}
	for _, t := range fastest(rough, 64, p, target) {
		refined = append(refined, fastest(t.deepened(p, target, 8, 16, 32, 64, 96, 128, 192, 256), 2, p, target)...)
	}
	g.options[p] = fastest(refined, 32, p, target)
	return g.options[p]
}

// tilingFor relaxes p if no tiling suits it.
func (g *generator) tilingFor(p *problem) tiling {
	if t, ok := g.tilings[*p]; ok {
		return t
	}
	options, choice := g.candidates(*p), 0
	if len(options) == 0 && (p.together > 1 || p.processors < g.plan.Target.Processors) {
		if p.together > 1 {
			p.together--
		} else {
			p.processors = g.plan.Target.Processors
		}
		return g.tilingFor(p)
	}
	if g.pick != nil {
		names := make([]string, len(options))
		for i, t := range options {
			names[i] = t.String()
		}
		choice = max(0, min(g.pick(fmt.Sprint(*p), names), len(options)-1))
	}
	g.tilings[*p] = options[choice]
	return options[choice]
}

// shareProcessors lets the products of a kernel run side by side, each on its share of the
// chip and so in larger tiles, if that is predicted to beat each filling the chip in turn.
func (e *emitter) shareProcessors(tasks []*kernel.Task) {
	effort := func(p problem) float64 { // a narrow product takes as long as one of 48 lines
		return float64(p.batch) * float64(max(48, p.lines[0])) * float64(max(48, p.lines[1])) * float64(p.depth)
	}
	var stages []*kernel.Stage
	var problems []problem
	total, target := 0.0, e.plan.Target
	for _, task := range tasks {
		if isTiled(task) && task.Attention == nil {
			p := e.problemOf(matricesOf(task.Stages()[0]))
			stages, problems, total = append(stages, task.Stages()[0]), append(problems, p), total+effort(p)
		}
	}
	if len(stages) < 2 {
		return
	}
	shares := map[*kernel.Stage]int{}
	inTurn, sideBySide := 0.0, 0.0
	for i, p := range problems {
		inTurn += e.candidates(p)[0].cycles(p, target)
		p.processors = max(1, int(float64(target.Processors)*effort(p)/total+0.5))
		if len(e.candidates(p)) == 0 {
			return
		}
		t := e.candidates(p)[0]
		shares[stages[i]], sideBySide = p.processors, max(sideBySide, t.cycles(p, target))
	}
	if sideBySide < inTurn {
		e.shares = shares
	}
}
