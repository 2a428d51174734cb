package passes

import (
	"github.com/nnc-compiler/nnc/internal/cell"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

// placeCell makes a loop a cell if it can be one, and if that is worth its own launch and
// two before and after it, which a plain persistent loop could have taken in.
func (c *compilation) placeCell(u *unit) bool {
	found := cell.Of(&u.Task, c.Target, c.Precision)
	if found == nil || found.Micros+5*launchTime > min(u.load.timeInRows(u.Rows, c.Target), u.load.timeAlone(c.Target)) {
		return false
	}
	u.Cell, u.cellTime = true, launchTime+found.Micros
	for _, p := range found.Private {
		p.Storage = kernel.OnChip
	}
	return true
}
