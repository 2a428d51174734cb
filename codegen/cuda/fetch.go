package cuda

import (
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// fetcher writes the code that brings one operand's slab into its panel.
// Lines past the edge repeat the last one, and depth past the end is zero.
type fetcher struct {
	*emitter
	access
	operand *kernel.Value
	deal    dealing
	panel   ir.DType
	given   map[*kernel.Value]string

	item        string // declares line and step, the thread's vector in the slab, and the line's variable
	k, clampedK string
	inDepth     string
	inPanel     string
	to          string
}

func (e *emitter) newFetcher(x matrices, p problem, t tiling, side int) *fetcher {
	a, name := p.access[side], lineVars[side]
	f := &fetcher{emitter: e, access: a, operand: e.operandAt(x, side, a), deal: t.dealing(p, side), panel: p.panel}
	lineWidth, depthWidth := a.widths()
	depth := t.depth / depthWidth
	step, line, inPanel := f.deal.spell("round")
	if !a.alongDepth {
		step, line = line, step
	}
	at := clamped(fmt.Sprintf("first_%s / %d + line", name, lineWidth), t.tiles(p)[side]*t.lines(side)/lineWidth, p.lines[side]/lineWidth)
	f.item = fmt.Sprintf("const %s line = %s, step = %s, %s = %s;", e.index, line, step, name, at)
	f.k, f.inPanel = fmt.Sprintf("slab * %d + step", depth), inPanel
	f.clampedK, f.inDepth = clamped(f.k, t.slabs(p)*depth, p.depth/depthWidth), below(f.k, t.slabs(p)*depth, p.depth/depthWidth)
	f.to = fmt.Sprintf("panels + buffer * (A::size + B::size) + %s::at(line * %d, step * %d)", [2]string{"A", "A::size + B"}[side], lineWidth, depthWidth)
	return f
}

// prepare computes, once for all slabs, what stays the same for a thread that keeps to one line.
func (f *fetcher) prepare() {
	if !f.alongDepth || f.lineLoads == 0 || !f.deal.keepsRow() {
		return
	}
	moves := map[*kernel.Value]bool{}
	var fixed []*kernel.Value
	for _, v := range kernel.Order(f.operand) {
		moves[v] = v.Index.Uses("k") || v.Guard.Uses("k") || v.Index.Uses(lane) || v.Guard.Uses(lane) ||
			slices.ContainsFunc(v.Args, func(arg *kernel.Value) bool { return moves[arg] })
		for _, arg := range v.Args {
			if moves[v] && !moves[arg] && arg.Kind != kernel.Literal && !slices.Contains(fixed, arg) {
				fixed = append(fixed, arg)
			}
		}
	}
	f.given = map[*kernel.Value]string{}
	for _, v := range fixed {
		f.given[v] = f.newName("fixed")
		f.line("%s %s;", valueType(v.DType), f.given[v])
	}
	f.loop("int", "round", 1, 1)
	f.line("%s", f.item)
	f.evaluate(fixed, evaluation{width: 1}, func(names []string) {
		for i, v := range fixed {
			f.line("%s = %s;", f.given[v], names[i])
		}
	})
	f.close()
}

func (f *fetcher) fetch() {
	rounds := f.deal.rounds()
	if f.copied && f.operand.Kind == kernel.Load {
		f.loop("int", "round", rounds, rounds)
		f.line("%s", f.item)
		f.line("const %s k = %s;", f.index, f.k)
		from := offset(f.buffers[f.operand.Buffer], f.operand.Index.Sub(index.Var(lane, f.width)).String())
		wanted := orTrue(allOf(f.inDepth, condition(wholeVectors(f.operand.Guard, f.width))))
		f.line("%scopy_async<%d>(%s, %s, %s);", when(f.inPanel), f.width*f.operand.DType.Size(), f.to, from, wanted)
		f.close()
		return
	}

	// All rounds are read before any is stored, so that their loads overlap.
	roots := []*kernel.Value{f.operand}
	short, sparse := f.shortcutFor(roots)
	f.open("")
	if sparse = sparse && rounds <= 64; sparse {
		roots = append(short.roots, short.tied)
		f.line("u64 tied = 0;")
	}
	f.line("Vec<%s, %d> staged[%d];", storageType(f.panel), f.width, rounds)
	f.loop("int", "round", rounds, rounds)
	f.compute(roots, "staged[round]")
	f.close()
	f.loop("int", "round", rounds, rounds)
	f.line("%s", f.item)
	f.line("%sstore(%s, staged[round]);", when(f.inPanel), f.to)
	f.close()
	if sparse {
		f.open("while (tied != 0)")
		f.line("const int round = 63 - __clzll(tied);")
		f.line("tied ^= 1ULL << round;")
		f.compute([]*kernel.Value{f.operand}, "staged[0]")
		f.line("%sstore(%s, staged[0]);", when(f.inPanel), f.to)
		f.close()
	}
	f.close()
}

// compute puts the round's vector of the first root into a variable. A second root marks the round as tied.
func (f *fetcher) compute(roots []*kernel.Value, into string) {
	f.line("%s", f.item)
	f.line("const %s k = %s;", f.index, f.clampedK)
	f.evaluate(roots, evaluation{width: f.width, given: f.given}, func(names []string) {
		f.line("%s%s = %s;", into, currentLane(f.width), zeroUnless(f.inDepth, narrowed(f.panel, names[0])))
		if len(names) > 1 {
			f.line("if (%s) tied |= 1ULL << round;", names[1])
		}
	})
}
