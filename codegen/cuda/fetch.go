package cuda

import (
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/codegen/cuda/internal/schedule"
	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// fetcher writes the code that brings one operand's k-tile into its panel.
// Lines past the edge repeat the last one, and depth past the end is zero.
type fetcher struct {
	*emitter
	schedule.Fetch
	panel  ir.DType
	given  map[*kernel.Value]string
	early  []*kernel.Value // what request leaves in registers
	staged map[*kernel.Value]string

	item        string // declares line and step, the thread's vector in the k-tile, and the line's variable
	k, clampedK string
	inDepth     string
	inPanel     string
	to          string
}

func (e *emitter) newFetcher(x *schedule.Product, side int) *fetcher {
	p, t, name := x.Problem, x.Tiling, schedule.LineVars[side]
	f := &fetcher{emitter: e, Fetch: x.Fetches[side], panel: p.Panel}
	lineWidth, depthWidth := f.Widths()
	depth := t.Depth / depthWidth
	step, line, inPanel := spellItem(f.Threads, "round")
	own, common := splitItem(f.Threads, "round")
	if f.AlongDepth {
		slices.Reverse(own[:])
		slices.Reverse(common[:])
	} else {
		step, line = line, step
	}
	at := clamped(fmt.Sprintf("first_%s / %d + line", name, lineWidth), t.Tiles(p)[side]*t.Lines(side)/lineWidth, p.Lines[side]/lineWidth)
	f.item = fmt.Sprintf("const %s line = %s, step = %s, %s = %s;", e.index, line, step, name, at)
	f.k, f.inPanel = fmt.Sprintf("k_tile * %d + step", depth), inPanel
	if t.Turns > 1 {
		run := t.Run / depthWidth
		f.k = fmt.Sprintf("in_turns<%d, %d, %d>(%s)", t.Turns, t.KTiles(p)*depth/t.Turns/run, run, f.k)
	}
	f.clampedK, f.inDepth = clamped(f.k, t.KTiles(p)*depth, p.Depth/depthWidth), below(f.k, t.KTiles(p)*depth, p.Depth/depthWidth)
	f.to = fmt.Sprintf("%s::at(panels + buffer * (A::size + B::size)%s, %s * %d, %s * %d, %s * %[4]d, %[8]s * %[6]d)",
		[2]string{"A", "B"}[side], [2]string{"", " + A::size"}[side], own[0], lineWidth, own[1], depthWidth, common[0], common[1])
	return f
}

// source spells where a vector of such a value is, and whether it is there or is zero.
func (f *fetcher) source(v *kernel.Value) (from, wanted string) {
	if v.Kind == kernel.Load {
		return offset(f.buffers[v.Buffer], f.wholeAddress(v.Index.Sub(index.Var(lane, f.Width)))), condition(wholeVectors(v.Guard, f.Width))
	}
	choice := orTrue(condition(wholeVectors(v.Args[0].Guard, f.Width)))
	if from, wanted = f.source(v.Args[1]); v.Args[2].IsZero() {
		return from, allOf(choice, wanted)
	}
	otherFrom, otherWanted := f.source(v.Args[2])
	return fmt.Sprintf("(%s ? %s : %s)", choice, from, otherFrom), fmt.Sprintf("(%s ? %s : %s)", choice, orTrue(wanted), orTrue(otherWanted))
}

// prepare declares what lasts from k-tile to k-tile.
func (f *fetcher) prepare() {
	if f.Copied {
		return
	}
	f.fixLine()
	for _, v := range kernel.OrderUpTo(func(v *kernel.Value) bool { return f.given[v] != "" }, f.Operand) {
		if v.Kind == kernel.Load && len(v.Args) == 0 && v.Index.Uses("k") {
			f.early = append(f.early, v)
		}
	}
	if len(f.early) > mostEarlyLoads {
		f.early = []*kernel.Value{f.Operand}
	}
	f.staged = map[*kernel.Value]string{}
	for _, v := range f.early {
		name := f.newName("staged")
		f.line("Vec<%s, %d> %s[%d];", storageType(v.DType), f.Width, name, f.Threads.Rounds())
		f.staged[v] = name + "[round]" + currentLane(f.Width)
	}
}

// mostEarlyLoads bounds the registers that hold an operand's loads while a k-tile is multiplied.
const mostEarlyLoads = 2

// fixLine computes, once for all k-tiles, what stays the same for a thread that keeps to one line.
func (f *fetcher) fixLine() {
	if !f.AlongDepth || f.LineLoads == 0 || !f.Threads.KeepsRow() {
		return
	}
	moves := map[*kernel.Value]bool{}
	var fixed []*kernel.Value
	for _, v := range kernel.Order(f.Operand) {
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

// copy starts the asynchronous copies of one part of a k-tile.
func (f *fetcher) copy() {
	if !f.Copied {
		return
	}
	f.loop("int", "round", f.Threads.Rounds(), f.Threads.Rounds())
	f.line("%s", f.item)
	f.line("const %s k = %s;", f.index, f.k)
	from, wanted := f.source(f.Operand)
	wanted = orTrue(allOf(f.inDepth, wanted))
	f.line("%scopy_async<%d>(%s, %s, %s);", when(allOf("round % parts == part", f.inPanel)), f.Width*f.Operand.DType.Size(), f.to, from, wanted)
	f.close()
}

// request starts a k-tile's loads. It leaves their bits alone, so that nothing waits for them.
func (f *fetcher) request() {
	if len(f.early) == 0 {
		return
	}
	roots := slices.Clone(f.early)
	for i, v := range roots {
		if v.Kind == kernel.Load && v.DType != v.DType.Accumulator() {
			bits := *v
			bits.DType = ir.U16
			roots[i] = f.pool.Make(bits)
		}
	}
	f.loop("int", "round", f.Threads.Rounds(), f.Threads.Rounds())
	f.evaluateItem(roots, nil, func(names []string) {
		for i, v := range f.early {
			f.line("%s = %s;", f.staged[v], narrowed(roots[i].DType, names[i]))
		}
	})
	f.close()
}

// deliver computes a k-tile from what was requested, and puts it in the panel.
// Rounds that hold a tie are done again, one by one and in full.
func (f *fetcher) deliver() {
	if f.Copied {
		return
	}
	rounds, roots := f.Threads.Rounds(), []*kernel.Value{f.Operand}
	sparse := f.Shortcut != nil && rounds <= 32 && f.staged[f.Operand] == ""
	f.open("")
	if sparse {
		roots = append(slices.Clone(f.Shortcut.Roots), f.Shortcut.Tied)
		f.line("u32 again = 0;")
	}
	staged := map[*kernel.Value]string{}
	for v, name := range f.staged {
		staged[v] = widened(v.DType, name)
	}
	f.loop("int", "round", rounds, rounds)
	f.put(roots, staged)
	f.close()
	if sparse {
		f.open("while (again != 0)")
		f.line("const int round = 63 - __clzll(again);")
		f.line("again ^= 1U << round;")
		f.put([]*kernel.Value{f.Operand}, nil)
		f.close()
	}
	f.close()
}

// put stores the round's vector of the first root. A second root marks the round as tied.
func (f *fetcher) put(roots []*kernel.Value, staged map[*kernel.Value]string) {
	f.line("Vec<%s, %d> vector;", storageType(f.panel), f.Width)
	f.evaluateItem(roots, staged, func(names []string) {
		f.line("vector%s = %s;", currentLane(f.Width), zeroUnless(f.inDepth, narrowed(f.panel, names[0])))
		if len(names) > 1 {
			f.line("if (%s) again |= 1U << round;", names[1])
		}
	})
	f.line("%sstore(%s, vector);", when(f.inPanel), f.to)
}

func (f *fetcher) evaluateItem(roots []*kernel.Value, staged map[*kernel.Value]string, use func(names []string)) {
	f.line("%s", f.item)
	f.line("const %s k = %s;", f.index, f.clampedK)
	whole := f.Width > 1 || !f.AlongDepth // single elements along a line differ by constants, which fold into their loads
	f.evaluate(roots, evaluation{width: f.Width, given: f.given, staged: staged, whole: whole}, use)
}
