package cuda

import (
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/internal/cell"
	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
)

// cellWriter writes a loop in which each unit belongs to one thread. Between two products
// that thread touches no global memory: its loads are copied ahead, and its stores are
// held back until the block has to wait anyway.
type cellWriter struct {
	*emitter
	*cell.Cell
	sharedBytes int
	products    map[*cell.Product]string
	given       map[*kernel.Value]string
	streams     []*kernel.Value
	held        map[*kernel.Store]string // the values of the body's stores to global memory
}

func (e *emitter) cell(t *kernel.Task) footprint {
	w := &cellWriter{emitter: e, Cell: cell.Of(t, e.plan.Target, e.plan.Precision),
		products: map[*cell.Product]string{}, given: map[*kernel.Value]string{}, held: map[*kernel.Store]string{}}
	e.minBlocks, e.cluster = 1, w.Blocks
	for _, s := range t.Stages() {
		e.title(s)
	}
	e.line("const int rank = block %% %d;", w.Blocks)
	w.declareInputs()
	for _, p := range w.Products() {
		w.loadWeights(p)
	}
	w.declareState()
	w.phases(w.Before)
	e.line("%s();", map[bool]string{false: "__syncthreads", true: "sync_cluster"}[w.Blocks > 1])
	e.line("await_copies<%d>();", cell.Ahead-2)

	e.loop(e.index, kernel.Time, w.Iterations, w.Unroll)
	first := slices.IndexFunc(w.Body, func(p cell.Phase) bool { return p.Product != nil })
	for i, phase := range w.Body {
		if phase.Product != nil {
			w.offer(phase.Product)
			e.line("%s.start(%s);", w.products[phase.Product], kernel.Time)
			if i == first {
				w.touchMemory(w.Body[:first], w.Body[first:])
			}
			e.line("%s.finish(%s);", w.products[phase.Product], kernel.Time)
		}
		w.phases(w.Body[i : i+1])
	}
	w.turnCarries()
	e.close()

	w.release(w.Body[first:], fmt.Sprint(w.Iterations-1))
	w.given = nil
	w.phases(w.After)
	e.line("await_copies<0>();")
	if w.Blocks > 1 {
		e.line("sync_cluster();") // a block must outlast its messages
	}
	return footprint{w.Clusters * w.Blocks, w.sharedBytes}
}

// forOwners repeats code for each unit of the thread. Those past the end stand in for the last, and are not `real`.
func (w *cellWriter) forOwners(code func()) {
	w.loop("int", "round", w.Rounds, w.Rounds)
	w.line("const int owner = round * Threads + threadIdx.x;")
	if w.Owners()%threads != 0 {
		w.open("if (round < %d || owner < %d)", w.Rounds-1, w.Owners())
		defer w.close()
	}
	row, unit := fmt.Sprintf("block / %d * %d + owner / %d", w.Blocks, w.RowsEach, w.Share), fmt.Sprintf("rank * %d + owner %% %[1]d", w.Share)
	w.line("const %s %s = %s, %s = %s;", w.index, cell.Row, clamped(row, w.Clusters*w.RowsEach, w.Rows), cell.Unit, clamped(unit, w.Blocks*w.Share, w.Units))
	w.line("const bool real = %s;", orTrue(allOf(below(row, w.Clusters*w.RowsEach, w.Rows), below(unit, w.Blocks*w.Share, w.Units))))
	code()
	w.close()
}

func (w *cellWriter) takeShared(bytes int) string {
	w.sharedBytes += roundUp(bytes, 16)
	return fmt.Sprintf("shared_memory() + %d", w.sharedBytes-roundUp(bytes, 16))
}

// declareInputs reads what stays the same, and starts the streams.
func (w *cellWriter) declareInputs() {
	var fixed []*kernel.Value
	fixed, w.streams = w.Inputs()
	for _, v := range fixed {
		name := w.newName("fixed")
		w.line("%s %s[%d];", valueType(v.DType), name, w.Rounds)
		w.forOwners(func() {
			w.evaluate([]*kernel.Value{v}, evaluation{width: 1}, func(names []string) { w.line("%s[round] = %s;", name, names[0]) })
		})
		w.given[v] = name + "[round]"
	}
	for _, v := range w.streams {
		ring := w.newName("ring")
		w.line("%s* const %s = (%[1]s*)(%[3]s);", storageType(v.DType), ring, w.takeShared(cell.Ahead*w.Owners()*v.DType.Size()))
		w.given[v] = fmt.Sprintf("%s[(%s & %d) * %d + owner]", ring, kernel.Time, cell.Ahead-1, w.Owners())
	}
	w.loop(w.index, kernel.Time, cell.Ahead-1, 1)
	w.copyStreams()
	w.close()
}

// copyStreams starts the copies for the current value of time, which may be past the end.
func (w *cellWriter) copyStreams() {
	w.open("if (%s < %d)", kernel.Time, w.Iterations)
	w.forOwners(func() {
		for _, v := range w.streams {
			wanted := condition(v.Guard)
			w.line("copy_async<%d>(&%s, %s, %s);", v.DType.Size(), w.given[v], offset(w.buffers[v.Buffer], zeroUnless(wanted, v.Index.String())), orTrue(wanted))
		}
	})
	w.close()
	w.line("commit_copies();")
}

func (w *cellWriter) loadWeights(p *cell.Product) {
	ctype, name, wide := valueType(p.DType), w.newName("product"), 16/p.DType.Size()
	w.products[p] = name
	w.line("CellProduct<%s, ResidentWeights<%[1]s, %d, %d, %d, %d, %d>, %d, %d, %d, %d, %d, %v, %d, %v> %s(%s, rank);", ctype, p.Slices, p.Cols, p.Runs, p.InRegisters, p.Halvings,
		w.Blocks, w.RowsEach, w.Share, len(p.Operands), p.Results, p.Gathers, p.RowsAtOnce, p.Tensor, name, w.takeShared(p.SharedBytes))

	k, n := vectorAt("k", p.Runs*p.Slices, wide), index.Var("n", threads/p.Slices*p.Cols)
	own, all := index.Var("rank", w.Blocks).Times(w.Share), w.Blocks*w.Share
	operand, from, result, to := k.Div(all), k.Mod(all), n.Div(w.Share), own.Add(n.Mod(w.Share))
	if !p.Gathers {
		columns := p.Results * w.Share
		operand, from, result, to = k.Div(w.Share), own.Add(k.Mod(w.Share)), n.Mod(columns).Div(w.Share), n.Div(columns).Times(w.Share).Add(n.Mod(w.Share))
	}
	inside := index.Guard{}.And(operand, len(p.Operands)).And(from, w.Units).And(result, p.Results).And(to, w.Units)
	weight := p.Weight(operand.Times(w.Units).Add(from), result.Times(w.Units).Add(to), inside)

	w.loop("int", "run", p.Runs, p.Runs)
	w.loop("int", "slot", p.Cols, p.Cols)
	w.line("const %s k = run * %d + %s.slice(), n = %[3]s.column(slot);", w.index, p.Slices, name)
	w.line("Vec<%s, %d> w;", ctype, wide)
	w.evaluate([]*kernel.Value{weight}, evaluation{width: wide}, func(names []string) { w.line("w[%s] = %s.rounded(%s);", lane, name, names[0]) })
	w.line("%s.set(run, slot, w);", name)
	w.close()
	w.close()
}

func (w *cellWriter) declareState() {
	for _, p := range w.Private {
		w.line("%s %s[%d][%d] = {};", storageType(p.DType), w.buffers[p.Buffer], w.Rounds, p.Slots)
		w.buffers[p.Buffer] += "[round]"
	}
	for _, phase := range w.Body {
		for i, store := range phase.Stores {
			if !w.Keeps(store.Buffer) {
				name := w.newName("held")
				w.line("%s %s[%d] = {};", storageType(store.Buffer.DType), name, w.Rounds)
				w.held[&phase.Stores[i]] = name + "[round]"
			}
		}
	}
}

// offer hands a product its operands. Units past the end give zeros, which their weights are too.
func (w *cellWriter) offer(p *cell.Product) {
	w.forOwners(func() {
		w.evaluate(p.Operands, evaluation{width: 1, given: w.given}, func(names []string) {
			for j, name := range names {
				w.line("%s.offer(%s, owner, %d, real ? %s : 0);", w.products[p], kernel.Time, j, name)
			}
		})
	})
}

func (w *cellWriter) phases(phases []cell.Phase) {
	for _, phase := range phases {
		values := make([]*kernel.Value, len(phase.Stores))
		for i, store := range phase.Stores {
			values[i] = unrounded(store.Value)
		}
		result := func(j int) string {
			return fmt.Sprintf("%s.result(%s, owner, %d)", w.products[phase.Product], kernel.Time, j)
		}
		w.forOwners(func() {
			w.evaluate(values, evaluation{width: 1, given: w.given, reduced: result}, func(names []string) {
				for i, store := range phase.Stores {
					to := w.held[&phase.Stores[i]]
					if to == "" {
						to = w.destination(store)
					}
					w.line("%s = %s;", to, narrowed(store.Buffer.DType, names[i]))
				}
			})
		})
	}
}

func (w *cellWriter) destination(s kernel.Store) string {
	place := fmt.Sprintf("%s[%v]", w.buffers[s.Buffer], s.Index)
	if w.Keeps(s.Buffer) {
		return place
	}
	return when("real") + place
}

// touchMemory makes the stores of the phases that this iteration has done, and of those that only the last one has.
func (w *cellWriter) touchMemory(done, due []cell.Phase) {
	w.line("const %s now = %s;", w.index, kernel.Time)
	w.release(done, "now")
	w.open("if (now > 0)")
	w.release(due, "now - 1")
	w.close()
	w.open("")
	w.line("const %s %s = now + %d;", w.index, kernel.Time, cell.Ahead-1)
	w.copyStreams()
	w.close()
	w.line("await_copies<%d>();", cell.Ahead-2)
}

// release makes the stores that the phases have held back since the given iteration.
func (w *cellWriter) release(phases []cell.Phase, iteration string) {
	w.forOwners(func() {
		w.line("const %s %s = %s;", w.index, kernel.Time, iteration)
		for _, phase := range phases {
			for i, store := range phase.Stores {
				if value := w.held[&phase.Stores[i]]; value != "" {
					w.line("%s = %s;", w.destination(store), value)
				}
			}
		}
	})
}

func (w *cellWriter) turnCarries() {
	w.loop("int", "round", w.Rounds, w.Rounds)
	for _, p := range w.Private {
		if p.Carried {
			w.line("swap_halves(%s);", w.buffers[p.Buffer])
		}
	}
	w.close()
}
