package cuda

import (
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// linePanel is an operand of attention in shared memory: a line of features for each row or each column.
type linePanel struct {
	value    *kernel.Value // in terms of batch, line and feature
	features int
	offset   int // bytes of the earlier panels, for each line
}

// padded returns the features that a warp multiplies. Those past the end are zero.
func (p linePanel) padded() int { return roundUp(p.features, 16) }

// linePanels holds the operands that belong to the rows, or those that belong to the columns.
type linePanels struct {
	panels []linePanel
	dtype  ir.DType
	lines  int // in the whole task
	bytes  int // for each line
}

func (ps *linePanels) stride(p linePanel) int { return p.padded() + 16/ps.dtype.Size() }

// add returns the panel for an operand, which is shared if it is there already.
func (ps *linePanels) add(value *kernel.Value, features int) linePanel {
	if at := slices.IndexFunc(ps.panels, func(p linePanel) bool { return p.value == value && p.features == features }); at >= 0 {
		return ps.panels[at]
	}
	p := linePanel{value, features, ps.bytes}
	ps.panels, ps.bytes = append(ps.panels, p), ps.bytes+ps.stride(p)*ps.dtype.Size()
	return p
}

// pointer spells a line of a panel, in memory that holds `count` lines of each panel.
func (ps *linePanels) pointer(p linePanel, memory string, count int, line string) string {
	return fmt.Sprintf("(%s*)(%s + %d) + %s * %d", storageType(ps.dtype), memory, count*p.offset, line, ps.stride(p))
}

// fetchLines fills `count` lines of the panels, from the line `first` on, with zeros past the edges.
// It reports whether it started asynchronous copies.
func (e *emitter) fetchLines(ps *linePanels, memory, first string, count int) (async bool) {
	for _, p := range ps.panels {
		inVectors := func(width int) *kernel.Value {
			return e.pool.Rewriter(map[string]index.Expr{"feature": vectorAt("k", p.features/width, width)}, nil)(p.value)
		}
		width := widestVector(16/ps.dtype.Size(), func(width int) bool { return p.features%width == 0 })
		value, vectors := inVectors(width), p.padded()/width
		rounds := ceilDiv(count*vectors, threads)
		e.loop("int", "round", rounds, 8)
		e.line("const int item = %s;", nthItem("round", rounds))
		e.open("%s", when(below("item", rounds*threads, count*vectors)))
		line, step := fmt.Sprintf("%s + item / %d", first, vectors), fmt.Sprintf("item %% %d", vectors)
		reach := roundUp(ps.lines, count)
		e.line("const %s line = %s, k = %s;", e.index, clamped(line, reach, ps.lines), clamped(step, vectors, p.features/width))
		inside := allOf(below(line, reach, ps.lines), below(step, vectors, p.features/width))
		to := fmt.Sprintf("%s + %s * %d", ps.pointer(p, memory, count, fmt.Sprintf("item / %d", vectors)), step, width)
		if isVectorLoad(value, width) && len(value.Args) == 0 && value.DType == ps.dtype && e.plan.Target.Arch >= 80 {
			from := offset(e.buffers[value.Buffer], value.Index.Sub(index.Var(lane, width)).String())
			e.line("copy_async<%d>(%s, %s, %s);", width*ps.dtype.Size(), to, from, orTrue(allOf(inside, condition(wholeVectors(value.Guard, width)))))
			async = true
		} else {
			e.line("Vec<%s, %d> staged;", storageType(ps.dtype), width)
			e.evaluate([]*kernel.Value{value}, evaluation{width: width}, func(names []string) {
				e.line("staged%s = %s;", currentLane(width), zeroUnless(inside, narrowed(ps.dtype, names[0])))
			})
			e.line("store(%s, staged);", to)
		}
		e.close()
		e.close()
	}
	return async
}
