package cuda

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

// mostHeldBytes is how much of a row one thread may keep in registers.
const mostHeldBytes = 224

// heldRow is a long row in the registers of the block that reduces it. All of its loads
// are then under way at once, and later stages of the task do not read it again.
type heldRow struct {
	load   *kernel.Value // at the reduction's variables
	team   int
	name   string
	loaded bool
}

// holdRow returns the registers for the main load of a reduction that gives each block one result, or nil.
func (e *emitter) holdRow(l *rowLayout, r reduction) *heldRow {
	main := mainLoad(r.Stage)
	if main == nil || r.columns || l.count(r.Stage) != 1 || e.time != nil || r.turns() < 2 || len(main.Args) > 0 || writes(l.Stages(), main.Buffer) ||
		main.DType != main.DType.Accumulator() || r.turns()*r.width*main.DType.Size() > mostHeldBytes || !e.plan.Target.Uncached(main.Buffer.Bytes()) {
		return nil
	}
	load := e.pool.Rewriter(r.at(), nil)(main)
	if !isVectorLoad(load, r.width) {
		return nil
	}
	if at := slices.IndexFunc(l.held, func(h *heldRow) bool { return h.load == load && h.team == r.team }); at >= 0 {
		return l.held[at]
	}
	e.wantBlocks(3)
	h := &heldRow{load: load, team: r.team, name: e.newName("row")}
	e.line("Vec<%s, %d> %s[%d];", valueType(main.DType), r.width, h.name, r.turns())
	l.held = append(l.held, h)
	return h
}

// fill loads the row, unless an earlier stage did, and names its elements for a loop over turns.
func (h *heldRow) fill(e *emitter, r reduction) map[*kernel.Value]string {
	element := h.name + "[turn][lane]"
	if !h.loaded {
		e.loop(e.index, "turn", r.turns(), r.turns())
		e.locateTurn(r)
		e.evaluate([]*kernel.Value{h.load}, evaluation{width: r.width}, func(names []string) { e.line("%s = %s;", element, names[0]) })
		e.close()
		h.loaded = true
	}
	return map[*kernel.Value]string{h.load: element}
}
