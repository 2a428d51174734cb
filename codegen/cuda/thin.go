package cuda

import (
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/codegen/cuda/internal/schedule"
	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/thin"
	"github.com/nnc-compiler/nnc/ir"
)

// thinForm is a product of a few rows, whose weights stream through device/thin.cuh.
type thinForm struct {
	thin.Stream
	ahead []kernel.Prefix
}

func (g *generator) thinProduct(t *kernel.Task) thinForm {
	at := slices.IndexFunc(g.plan.Kernels, func(k *kernel.Kernel) bool { return slices.Contains(k.Tasks, t) })
	var all []*thin.Product
	for _, s := range g.plan.Kernels[at].Stages() {
		all = append(all, thin.Of(s))
	}
	return thinForm{all[slices.Index(g.plan.Kernels[at].Tasks, t)].Schedule(g.plan.Target, all), g.plan.Kernels[at].Ahead}
}

func (f thinForm) Needs() schedule.Needs {
	n := schedule.Needs{Blocks: f.Sharers() * f.Blocks, Cluster: f.Split, SharedBytes: f.SharedBytes(), Awaits: true, Overtakes: true}
	if f.Feed == thin.Whole {
		n.Resident = 2
	}
	return n
}

func (f thinForm) print(e *emitter) {
	e.title(f.Stage)
	f.declare(e)
	f.printOperands(e)
	e.line("product.ring.fill(codes, scale);")
	if f.FitsRing() {
		f.printPrefetch(e)
	} else {
		defer f.printPrefetch(e)
	}
	e.open("product.start(input, [&]")
	f.printRowSums(e)
	e.closeWith(");")
	e.line("#pragma unroll 1")
	e.open("for (int pass = 0; pass < product.ring.passes; pass++)")
	f.printPass(e)
	e.close()
}

// declare makes the product, and finds the first of the rows that the block stores.
func (f thinForm) declare(e *emitter) {
	first, rows, rowSums := f.Weights[0], f.OwnRows(), len(f.Places)-len(f.Weights)
	isF16 := f.ScaleBytes() > 0 && thin.Widened(first.Scale).DType == ir.F16
	e.line("using Weights = WeightRing<Codes::%v, %d, %t, %d, %d, %d, %d, %d, %d, %d, %d>;", first.Codes,
		f.ScaleBytes(), isF16, max(first.Group, 1), f.Cols, f.Depth, len(f.Weights), f.Blocks, f.Tiles, f.Split, f.Stages)
	header, input := "thin", fmt.Sprintf("FloatInput<Weights, %d, %t>", rows, f.Feed == thin.Floats)
	switch f.Feed {
	case thin.Wide:
		e.include("thin_wide")
		e.line("WideProduct<Weights, %d, %d> product{{(int)block / %d}};", f.Rows, rowSums, f.Split)
		e.line("const int first_row = product.ring.rank * %d;", rows)
		return
	case thin.Pairs:
		input = fmt.Sprintf("PairInput<Weights, %d>", rows)
	case thin.Whole:
		header, input = "thin_whole", fmt.Sprintf("WholeInput<Weights, %d>", rows)
	}
	e.include(header)
	e.line("ThinProduct<Weights, %s, %d> product{{(int)block / %d}};", input, rowSums, f.RowGroups)
	e.line("const int first_row = block %% %d * %d;", f.RowGroups, rows)
}

func (f thinForm) printPrefetch(e *emitter) {
	for _, p := range f.ahead {
		e.include("prefetch")
		e.line("prefetch<%d>(%s);", p.Bytes, e.buffers[p.Buffer])
	}
}

func (f thinForm) at(term index.Expr) map[string]index.Expr {
	return f.At(index.Var("first_row", f.Rows-f.OwnRows()+1).Add(index.Var("row", f.OwnRows())), index.Var("col", f.Cols), term)
}

func (f thinForm) printOperands(e *emitter) {
	at := f.at(index.Var("term", f.Depth))
	address := func(b *kernel.Buffer, of index.Expr) string { return offset(e.buffers[b], of.Substitute(at).String()) }
	start := f.at(index.Expr{})
	if f.Split > 1 { // the block multiplies all rows
		start = f.At(index.Var("row", f.Rows), index.Expr{}, index.Expr{})
	}
	e.line("const auto input = [&](%s row) { return %s; };", e.index, offset(e.buffers[f.Input.Buffer], f.Input.Index.Substitute(start).String()))
	ofWeight := func(name, result string, give func(w thin.Weight)) {
		e.open("const auto %s = [&](int weight, %s col, %[2]s term = 0) -> %s", name, e.index, result)
		e.line("ASSUME(col >= 0 && term >= 0);")
		for i, w := range f.Weights {
			if i < len(f.Weights)-1 {
				e.open("if (weight == %d)", i)
			} else {
				e.open("")
			}
			give(w)
			e.close()
		}
		e.closeWith(";")
	}
	value := func(v *kernel.Value) {
		if v == nil {
			e.line("return 0;")
			return
		}
		e.returnValue(e.pool.Rewriter(at, nil)(v), nil)
	}
	ofWeight("codes", "const void*", func(w thin.Weight) { e.line("return %s;", address(w.Load.Buffer, w.Start)) })
	ofWeight("zero", "float", func(w thin.Weight) { value(w.Zero) })
	if f.ScaleBytes() == 0 {
		ofWeight("scale", "float", func(w thin.Weight) { value(w.Scale) })
		return
	}
	ofWeight("scale", "const void*", func(w thin.Weight) {
		e.line("return %s;", address(thin.Widened(w.Scale).Buffer, w.FirstScale()))
	})
}

func (f thinForm) printRowSums(e *emitter) {
	const width = 4
	for number, r := range f.Reductions {
		if f.Places[number] >= 0 {
			continue
		}
		e.open("product.row_sums.make(%d, [&](%s row, %[2]s term)", f.rowSum(number), e.index)
		e.line("const %s vector = term / %d;", e.index, width)
		e.line("float part = 0;")
		value := e.pool.Rewriter(f.at(vectorAt("vector", f.Depth/width, width)), nil)(r.Value)
		e.evaluate([]*kernel.Value{value}, evaluation{width: width}, func(names []string) { e.line("part += %s;", names[0]) })
		e.line("return part;")
		e.closeWith(");")
	}
}

// rowSum numbers a reduction among those that are no product.
func (f thinForm) rowSum(number int) (count int) {
	for _, place := range f.Places[:number] {
		count -= min(place, 0)
	}
	return count
}

func (f thinForm) printPass(e *emitter) {
	results := f.OwnRows() * f.Width()
	p := points{stores: e.storesAt(f.Stage, f.at(index.Expr{})), width: 1, rounds: ceilDiv(results, threads)}
	p.inside = allOf(below("item", p.rounds*threads, results), below("first + within", roundUp(f.Cols, f.Width()), f.Cols))
	p.locate = func() {
		e.line("const int item = %s, within = item %% %d;", nthItem("round", p.rounds), f.Width())
		e.line("const %s row = %s, col = %s;", e.index, clamped(fmt.Sprint("item / ", f.Width()), ceilDiv(p.rounds*threads, f.Width()), f.OwnRows()),
			clamped("first + within", roundUp(f.Cols, f.Width()), f.Cols))
	}
	p.reduced = func(number int) string {
		if f.Places[number] < 0 {
			return fmt.Sprintf("product.row_sums.get(%d, row)", f.rowSum(number))
		}
		return fmt.Sprintf("product.sum(%d, row, within)", f.Places[number])
	}
	e.line("const int first = product.ring.first_col(pass);")
	if p.rounds == 1 {
		p.locate()
		p.locate = nil
	}
	loads := plainLoads(p.stores)
	p.staged = e.declareEarly(loads, p.rounds)
	e.open("product.run(pass, input, codes, scale, zero, [&]")
	e.readEarly(loads, p)
	e.closeWith(");")
	if p.rounds == 1 && results < threads { // idle warps go on to the next pass
		e.open("if (item < %d)", roundUp(results, 32))
		defer e.close()
	}
	e.storePoints(p)
}

func plainLoads(stores []kernel.Store) []*kernel.Value {
	var roots []*kernel.Value
	for _, store := range stores {
		if roots = append(roots, store.Value); store.Shift != nil {
			roots = append(roots, store.Shift)
		}
	}
	return slices.DeleteFunc(kernel.Order(roots...), func(v *kernel.Value) bool { return !thin.IsPlain(v) })
}

// declareEarly makes room for the loads of each round, and returns their names within a round.
func (e *emitter) declareEarly(loads []*kernel.Value, rounds int) map[*kernel.Value]string {
	named := map[*kernel.Value]string{}
	for _, v := range loads {
		name := e.newName("early")
		e.line("%s %s[%d];", valueType(v.DType), name, rounds)
		named[v] = name + map[bool]string{false: "[0]", true: "[round]"}[rounds > 1]
	}
	return named
}

// readEarly starts the loads of an epilogue, so that they travel while its sums are made.
func (e *emitter) readEarly(loads []*kernel.Value, p points) {
	if p.rounds > 1 {
		e.loop("int", "round", p.rounds, p.rounds)
		defer e.close()
		p.locate()
	}
	e.evaluate(loads, evaluation{width: 1}, func(names []string) {
		for i, name := range names {
			e.line("%s = %s;", p.staged[loads[i]], name)
		}
	})
}
