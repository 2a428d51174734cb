package pass

import (
	"slices"

	"github.com/nnc-compiler/nnc/ir"
)

// How many tf32 multiply-adds must gain from warpgroups to pay for transposing one element. A product with
// few results gains more, since without warpgroups it fills the chip only with small tiles.
const (
	multipliesPerTurnedElement = 400
	withFewResults, fewResults = 150, 1 << 20
)

// TurningPays reports whether a product gains more from warpgroups than it loses by the copies that they need.
// They read an f32 operand only along the sum, so any other must be transposed first.
func TurningPays(dot *ir.Node) bool {
	turned := 0
	for side := range dot.Args {
		source, _ := addressOf(dot, side)
		if source.DType == ir.F32 && !slices.ContainsFunc(ContiguousLabels(dot, side), func(label int) bool { return label >= len(dot.Shape) }) {
			turned += source.Shape.Len()
		}
	}
	batch, rows, cols, depth := DotSizes(dot)
	least := multipliesPerTurnedElement
	if batch*rows*cols < fewResults && depth > max(rows, cols) {
		least = withFewResults
	}
	return float64(batch)*float64(rows)*float64(cols)*float64(depth) >= float64(least)*float64(turned)
}
