// Package thin describes products of a few rows with packed weights, such as those of a step of generation.
// Their time is that of reading the weights once, so back ends read the codes as they lie, and widen them in registers if at all.
package thin

import (
	"math"
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// MostRows returns up to how many rows a product is thin on the target, or 0 if none is.
func MostRows(t kernel.Target, p kernel.Precision) int {
	switch {
	case !t.IsGPU(): // which widens a panel at a time for many
		return math.MaxInt
	case !t.HasAsyncCopy() || !t.Allows(kernel.ThinProducts):
		return 0
	case p == kernel.BF16:
		return 32
	}
	return 8
}

// MostWeights is how many products one stage can have.
const MostWeights = 2

// Product is a stage whose first parallel axis counts the rows, and whose others count the columns.
// Each of its reductions multiplies the rows by a weight, or depends on the row alone, as a norm's sum does.
type Product struct {
	*kernel.Stage
	Rows, Cols, Depth int

	Input   *kernel.Value // a plain load of F32 or BF16, with its terms side by side from a multiple of 16 bytes
	Weights []Weight      // of one kind
	Places  []int         // for each reduction, its weight, or -1
}

// Of returns the description of a stage, or nil if it does not fit one.
func Of(s *kernel.Stage) *Product {
	if s.Skeleton != kernel.Contract || len(s.Reduced) != 1 || len(s.Parallel) < 2 || len(s.Product.Batch) > 0 || !slices.Equal(s.Product.Rows, []int{0}) {
		return nil
	}
	p := &Product{Stage: s, Rows: s.Parallel[0], Cols: s.Parallel[1:].Len(), Depth: s.Reduced[0], Input: s.Product.A}
	start := p.Input.Index.Substitute(map[string]index.Expr{term: {}})
	if !IsPlain(p.Input) || p.Input.DType != ir.F32 && p.Input.DType != ir.BF16 || !start.MultipleOf(8) ||
		!agree(p.Input.Index, start.Add(index.Var(term, p.Depth)), p.Depth) {
		return nil
	}
	for _, r := range s.Reductions {
		if !p.usesColumn(r.Value) {
			p.Places = append(p.Places, -1)
			continue
		}
		if r.Combine != ir.OpAdd || !isOp(r.Value, ir.OpMul) || r.Value.DType != ir.F32 || Widened(r.Value.Args[0]) != p.Input {
			return nil
		}
		w, ok := weightOf(r.Value.Args[1], p.Depth)
		if !ok || len(p.Weights) > 0 && !w.isLike(p.Weights[0]) {
			return nil
		}
		p.Places, p.Weights = append(p.Places, len(p.Weights)), append(p.Weights, w)
	}
	if len(p.Weights) == 0 || len(p.Weights) > MostWeights {
		return nil
	}
	return p
}

func (w Weight) isLike(other Weight) bool {
	return w.Codes == other.Codes && w.Group == other.Group && (w.Scale == nil || Widened(w.Scale).DType == Widened(other.Scale).DType)
}

func (p *Product) usesColumn(v *kernel.Value) bool {
	for axis := 1; axis < len(p.Parallel); axis++ {
		if Uses(v, kernel.ParallelVar(axis)) {
			return true
		}
	}
	return false
}

// At binds the stage's variables to a row, a column and a term.
func (p *Product) At(row, col, k index.Expr) map[string]index.Expr {
	at := map[string]index.Expr{kernel.ParallelVar(0): row, term: k}
	kernel.Bind(at, func(axis int) string { return kernel.ParallelVar(axis + 1) }, p.Parallel[1:], col)
	return at
}
