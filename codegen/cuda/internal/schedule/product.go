package schedule

import (
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/codegen/cuda/internal/vector"
	"github.com/nnc-compiler/nnc/internal/cost"
	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// Product gives each block a tile of the result. The block goes through the summed axis one k-tile at
// a time, in a pipeline: while it multiplies the panels of A and B that are in shared memory, the
// next ones are on their way. Its sums then pass through shared memory to the epilogue. See product.cuh.
//
// For relu(x·W + b) over 500 × 800 × 800, 128 blocks take tiles of 32 × 104, and add b and apply
// relu before they store.
type Product struct {
	Matrices
	Problem  Problem
	Tiling   Tiling
	Fetches  [2]Fetch
	Epilogue Epilogue

	target kernel.Target
}

// Fetch is how the threads bring an operand's k-tile into its panel.
type Fetch struct {
	Access
	Operand  *kernel.Value // as OperandAt gives it
	Threads  ThreadMap
	Shortcut *Shortcut // may be nil
}

// Epilogue hands the tile's results to the threads in memory order.
type Epilogue struct {
	Width   int
	Threads ThreadMap
	Rounds  int // vectors that a thread handles at once
}

// isTiled reports whether a task is a product that reuses enough to pay for staging its operands.
func isTiled(t *kernel.Task) bool {
	s := t.Stages()[0]
	return t.Rows == 0 && s.Skeleton == kernel.Contract && s.Reductions[0].Value.DType.Size() >= 4 &&
		min(s.Extent(s.Product.Rows), s.Extent(s.Product.Cols)) >= 4 && s.Reduced.Len() >= 4
}

func (s *scheduler) problemOf(x Matrices) Problem {
	dtype := x.Reductions[0].Value.DType
	p := Problem{Batch: x.Extent(x.Product.Batch), Lines: [2]int{x.Lines(0), x.Lines(1)}, Depth: x.Reduced.Len(),
		DType: dtype, Panel: dtype, padding: x.padding(), stores: len(x.Stores), processors: s.Target.Processors}
	if p.tensor = s.Target.Rates().Tensor(x.Product.A.DType, s.Precision) > 0; p.tensor {
		p.Panel = x.Product.A.DType
	}
	for side := range p.Access {
		p.Access[side] = s.accessTo(x, side, p.Panel)
	}
	for _, v := range x.Outer() {
		p.epilogueCost += v.Cost()
		if v.Kind == kernel.Load && v.Buffer.Len >= x.Parallel.Len() {
			p.stores++
		}
	}
	return p
}

func (s *scheduler) product(stage *kernel.Stage) Form {
	x := MatricesOf(stage)
	p := s.problemOf(x)
	if s.isShallow(p) {
		return &Shallow{x, p}
	}
	p.together = s.resident
	if share := s.shares[stage]; share > 0 {
		if p.processors = share; 4*share <= s.Target.Processors { // its blocks may run beside the others', and so more slowly
			p.processors *= max(1, p.together)
		}
	}
	t := s.tilingFor(&p)
	return s.tiled(x, p, t)
}

func (s *scheduler) tiled(x Matrices, p Problem, t Tiling) *Product {
	product := &Product{Matrices: x, Problem: p, Tiling: t, target: s.Target}
	for side, a := range p.Access {
		operand := x.OperandAt(s.pool, side, a)
		product.Fetches[side] = Fetch{a, operand, t.threadMap(p, side), s.shortcutFor(operand)}
	}
	product.Epilogue = s.epilogue(product)
	return product
}

// ResultsAt binds the stage's axes to the row m and the vector n of its results.
func (p *Product) ResultsAt(width int) map[string]index.Expr {
	return p.Point(index.Var("m", p.Lines(0)), vector.At("n", p.Lines(1)/width, width), index.Expr{})
}

func (s *scheduler) epilogue(p *Product) (e Epilogue) {
	const mostResults, mostValues = 32, 600 // that a thread has in flight
	rows, cols, widest := p.Tiling.Lines(0), p.Tiling.Lines(1), 16/p.Problem.DType.Size()
	if p.Problem.DType == ir.F32 && slices.ContainsFunc(p.Outer(), (*kernel.Value).IsDecision) {
		widest = 8 // one block of random bits serves them all
	}
	e.Width = vector.Widest(widest, func(width int) bool {
		return p.Lines(1)%width == 0 && cols%width == 0 && rows*cols > threads*width/2 && vector.AreStores(s.pool.Stores(p.Stage, p.ResultsAt(width)), width)
	})
	e.Threads = MapThreads(cols/e.Width, rows, threads)
	e.Rounds = min(e.Threads.Rounds(), max(1, min(mostResults/e.Width, mostValues/(e.Width*len(p.Outer())))))
	for !e.Threads.splitsInto(e.Rounds) {
		e.Rounds--
	}
	return e
}

// Cycles predicts the time of the whole product, without its launch.
func (p *Product) Cycles(c *cost.TileConstants) float64 {
	return tileModel{c, p.Tiling, p.Problem, p.target}.cycles()
}

func (p *Product) Needs() Needs {
	blocks := p.Tiling.blocks(p.Problem)
	inTurn := ceilDiv(blocks, p.Problem.processors)
	return Needs{Blocks: blocks, SharedBytes: p.Tiling.sharedBytes(p.Problem), Resident: p.Tiling.blocksPerProcessor(p.Problem, p.target), BlockCycles: p.Cycles(&cost.Fitted.Tile) / float64(inTurn)}
}

func (p *Product) String() string {
	return fmt.Sprintf("product %dx%dx%d%s, %v\n    A %v; B %v; epilogue in %d lanes; %.0f cycles predicted", p.Lines(0), p.Lines(1), p.Problem.Depth,
		mention(p.Problem.Batch > 1, "batch %d", p.Problem.Batch), p.Tiling, p.Fetches[0], p.Fetches[1], p.Epilogue.Width, p.Cycles(&cost.Fitted.Tile))
}

func (f Fetch) String() string {
	how, direction := "computed", "lines"
	if f.Copied {
		how = "copied"
	}
	if f.AlongDepth {
		direction = "depth"
	}
	return fmt.Sprintf("%s in %d lanes along %s%s", how, f.Width, direction, mention(f.Shortcut != nil, "masked at ties only"))
}
