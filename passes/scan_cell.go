package passes

import (
	"github.com/nnc-compiler/nnc/internal/cell"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

// placeCell makes a loop a cell if it can be one, and if that is worth the launches
// before and after it, which a plain persistent loop could have taken in.
func (c *compilation) placeCell(u *unit) bool {
	const inLoop = 0.6 // stages in a loop wait less than the model says, since their loads are ahead
	found := cell.Of(&u.Task, c.Target, c.Precision)
	if found == nil || found.Micros+3*launchTime > min(inLoop*u.load.timeInRows(u.Rows, c.Target), u.load.timeAlone(c.Target)) {
		return false
	}
	u.Cell, u.cellTime = true, launchTime+found.Micros
	for _, p := range found.Private {
		p.Storage = kernel.OnChip
	}
	return true
}
