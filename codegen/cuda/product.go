package cuda

import (
	"fmt"

	"github.com/nnc-compiler/nnc/codegen/cuda/internal/schedule"
	"github.com/nnc-compiler/nnc/ir"
)

// product writes a tiled product with its epilogue.
func (e *emitter) product(x *schedule.Product) {
	e.title(x.Stage)
	p, t := x.Problem, x.Tiling
	e.products = append(e.products, fmt.Sprint(p))

	ctype, tiles := valueType(p.DType), t.Tiles(p)
	e.include("product", "slices")
	e.line("// %v", t)
	e.line("const %s batch = block / %d, first_m = block / %d %% %d * %d, first_n = block %% %[3]d * %[6]d;",
		e.index, tiles[0]*tiles[1], tiles[1], tiles[0], t.Lines(0), t.Lines(1))
	defer e.unlessPadding(tileInPadding(x, x.Bounds()))()
	for side, name := range []string{"A", "B"} {
		e.line("using %s = Panel<%d, %d, %t, %d, %d>;", name, t.Lines(side), t.Depth, p.Access[side].AlongDepth, t.PanelStride(p, side), t.Piece(p, side))
	}
	e.line("%s* const panels = (%[1]s*)shared_memory();", storageType(p.Panel))
	shape := fmt.Sprintf("A, B, WarpGrid<%d, %d>, %d, %d", t.Warps[0], t.Warps[1], t.Each[0], t.Each[1])
	var tile string
	switch {
	case p.Panel != p.DType:
		tile = fmt.Sprintf("HalfTile<%t, %s>", p.Panel == ir.BF16, shape)
	case t.Widens:
		tile = fmt.Sprintf("TensorTile<double, %s>", shape)
	case t.Tensor:
		tile = fmt.Sprintf("TensorTile<%s, %s>", ctype, shape)
	default:
		tile = fmt.Sprintf("ScalarTile<%s, %s, %d>", ctype, shape, t.Lanes[0])
	}
	if t.Turns > 1 {
		e.include("product_turns")
		tile = fmt.Sprintf("TileInTurns<%s, %s, %d>", tile, ctype, t.KTiles(p)/t.Turns)
	}
	e.line("%s tile;", tile)
	fetchers := []*fetcher{e.newFetcher(x, 0), e.newFetcher(x, 1)}
	for _, f := range fetchers {
		f.prepare()
	}
	phase := func(name, params string, write func(*fetcher)) {
		e.open("const auto %s = [&](%s k_tile%s) ALWAYS_INLINE", name, e.index, params)
		for _, f := range fetchers {
			write(f)
		}
		e.closeWith(";")
	}
	phase("copy", ", int buffer, int part, int parts", (*fetcher).copy)
	phase("request", "", (*fetcher).request)
	phase("deliver", ", int buffer", (*fetcher).deliver)
	end := func() {}
	if masked := x.ResultBounds(); len(masked) > len(x.Bounds()) { // the tile is stored, but its sums are not
		end = e.unlessPadding(tileInPadding(x, masked))
	}
	e.line("pipeline<%d, %d, %t, A, B>(tile, panels, copy, request, deliver);", t.KTiles(p), t.Buffers, p.Access[0].Copied || p.Access[1].Copied)
	end()
	e.line("%s* const slices = (%[1]s*)shared_memory();", ctype)
	e.line("tile.spill<%d, %d>(slices);", t.Lines(0), t.ResultStride())
	e.line("__syncthreads();")
	e.epilogue(x)
}

// epilogue computes and stores what follows from the tile's sums.
func (e *emitter) epilogue(x *schedule.Product) {
	p, t, width, rounds := x.Problem, x.Tiling, x.Epilogue.Width, x.Epilogue.Rounds
	rows, cols, tiles := t.Lines(0), t.Lines(1)/width, t.Tiles(p)
	passes, turn := x.Epilogue.Threads.Rounds()/rounds, "pass"
	if rounds > 1 {
		turn = fmt.Sprintf("(pass * %d + round)", rounds)
	}
	col, row, inTile := spellItem(x.Epilogue.Threads, turn)
	firstN := fmt.Sprintf("first_n / %d", width)
	e.loop("int", "pass", passes, 1)
	e.storePoints(points{
		stores: e.storesAt(x.Stage, x.ResultsAt(width)), width: width, rounds: rounds,
		locate: func() {
			e.line("const int row = %s, col = %s;", row, col)
			e.line("const %s m = %s, n = %s;", e.index,
				clamped("first_m + row", tiles[0]*rows, p.Lines[0]), clamped(firstN+" + col", tiles[1]*cols, p.Lines[1]/width))
		},
		inside: allOf(inTile, below("first_m + row", tiles[0]*rows, p.Lines[0]), below(firstN+" + col", tiles[1]*cols, p.Lines[1]/width)),
		prepare: func() {
			e.line("const auto sum = sum_slices<%d, %d, %d>(slices + (m - first_m) * %d + (n * %[1]d - first_n));", width, t.Slices(), rows*t.ResultStride(), t.ResultStride())
		},
		reduced: func(int) string { return "sum" + currentLane(width) },
	})
	e.close()
}
