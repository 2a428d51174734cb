package cuda

import (
	"fmt"
	"strings"

	"github.com/nnc-compiler/nnc/codegen/cuda/internal/schedule"
	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/tma"
	"github.com/nnc-compiler/nnc/ir"
)

// tmaWriter writes a product whose operands arrive in boxes. Each block takes every so-manyth
// item, which is one tile for each block of its cluster:
//
//	if (producer) for (item) for (step) { ring.acquire(); copy_box(...); }
//	else          for (item) { consumer.multiply(ring); for (piece) { stage; epilogue; } }
type tmaWriter struct {
	*emitter
	*tma.Schedule
	stage *kernel.Stage
	names [2]string
}

// boxedProduct is the form of such a product.
type boxedProduct struct {
	*tma.Schedule
	stage *kernel.Stage
	key   string // as a Picker knows it
}

func (g *generator) boxedOrSpecial(t *kernel.Task, pool *kernel.Pool) schedule.Form {
	if s := t.Stages()[0]; s.IsBoxed() {
		return g.boxedProduct(s)
	}
	return g.special(t, pool)
}

func (g *generator) boxedProduct(s *kernel.Stage) boxedProduct {
	p, _ := tma.Of(s)
	epilogue := tma.EpilogueOf(s)
	key := fmt.Sprintf("%v, %+v", p, epilogue)
	if g.boxed[key] == nil {
		all, choice := p.Schedules(epilogue, g.plan.Target), 0
		if g.pick != nil {
			names := make([]string, len(all))
			for i, s := range all {
				names[i] = s.String()
			}
			choice = max(0, g.pick(key, names))
		}
		if g.boxed[key] = all[choice]; g.plan.Crowded {
			g.boxed[key] = all[choice].ForCrowd(all, g.plan.Target)
		}
	}
	return boxedProduct{g.boxed[key].For(p), s, key}
}

func (b boxedProduct) Needs() schedule.Needs {
	return schedule.Needs{Blocks: b.Blocks, Threads: b.Threads(), SharedBytes: b.SharedBytes(), Cluster: b.ClusterBlocks(), Resident: 1, Awaits: true}
}

func (b boxedProduct) print(e *emitter) {
	s, w := b.Schedule, &tmaWriter{emitter: e, Schedule: b.Schedule, stage: b.stage}
	e.products = append(e.products, b.key)
	w.title(b.stage)
	w.include("tma_product")
	w.line("// %v", s)
	w.names = [2]string{e.tensorMap(s.Maps[0]), e.tensorMap(s.Maps[1])}
	w.line("Ring<%d, %d, %d, %d> ring{(u64*)(shared_memory() + %d)};", s.Stages, s.StageBytes(), s.ClusterBlocks(), s.Teams(), s.BarriersAt())
	w.line("const int cluster = blockIdx.x / %d, %s = blockIdx.x %% %[1]d;", s.ClusterBlocks(), tma.Rank)
	w.line("if (threadIdx.x == Threads) prefetch_map(%s), prefetch_map(%s);", w.names[0], w.names[1])
	if s.NeedsZeros() {
		w.line("ring.clear<%d>();", s.Threads())
	}
	w.line("ring.open();")
	w.line("await_earlier_launches();")
	w.declareLengths([]*kernel.Stage{w.stage})
	w.line("admit_next_launch();")
	w.open("if (threadIdx.x >= Threads)")
	w.producer()
	w.depth--
	w.open("} else")
	w.consumer()
	w.close()
}

func (w *tmaWriter) clusters() int { return w.Blocks / w.ClusterBlocks() }

// openItems starts the loop over a team's items, and declares where each tile and its part of the sum begin.
// Where items may lie in padding, teams take those that do not in turn, and `taken` counts them.
func (w *tmaWriter) openItems(teams int, cornerSuffix string) {
	padding, first, stride := w.itemInPadding(), "cluster", w.clusters()
	if teams > 1 && padding == "" {
		first, stride = fmt.Sprintf("cluster + team * %d", stride), stride*teams
	} else if teams > 1 {
		first += ", taken = 0"
	}
	w.line("#pragma unroll 1")
	w.open("for (int turn = %s; turn < %d; turn += %d)", first, w.Items(), stride)
	if w.reversed {
		w.line("const u32 item = %d - turn;", w.Items()-1)
	} else {
		w.line("const u32 item = turn;")
	}
	if padding != "" {
		if w.line("if (%s) continue;", padding); teams > 1 {
			w.line("if (taken++ %% %d != team) continue;", teams)
		}
	}
	for _, c := range w.Corners(index.Var("item", w.Items())) {
		w.line("const int %s%s = %v;", c.Name, cornerSuffix, c.At)
	}
	w.line("const int %s = %v, first_step = %[1]s * %[3]d / %[4]d, steps = %s;", tma.Part, w.PartOf(index.Var("item", w.Items())), w.Steps(), w.Parts, w.stepsOf(tma.Part))
}

// stepsOf spells how many steps a part of the sum has.
func (w *tmaWriter) stepsOf(part string) string {
	if w.Steps()%w.Parts == 0 {
		return fmt.Sprint(w.Steps() / w.Parts)
	}
	return fmt.Sprintf("((%s) + 1) * %d / %d - (%[1]s) * %[2]d / %[3]d", part, w.Steps(), w.Parts)
}

func (w *tmaWriter) producer() {
	if producer, _ := w.Registers(); producer > 0 {
		w.line("give_up_registers<%d>();", producer)
	}
	w.open("if (threadIdx.x == Threads)")
	w.openItems(1, "")
	w.line("#pragma unroll 1")
	w.open("for (u32 step = first_step; step < first_step + steps; step++, ring.advance())")
	for _, c := range w.StepCorners(index.Var("step", w.Steps())) {
		w.line("const int %s = %v;", c.Name, c.At)
	}
	w.line("ring.acquire(%d);", w.StepBytes())
	for side, copies := range w.Copies {
		for _, c := range copies {
			places := make([]string, len(c.Corner))
			for i, at := range c.Corner {
				places[i] = at.String()
			}
			w.line("copy_box<%d>(ring.memory() + %v, %s, ring.full(), %s);",
				w.Cluster[1-side], c.Offset.Plus(side*w.Tile[0]*kernel.MapRowBytes), w.names[side], strings.Join(places, ", "))
		}
	}
	w.close()
	w.close()
	w.close()
	w.line("ring.close();")
}

func (w *tmaWriter) consumer() {
	if _, consumer := w.Registers(); consumer > 0 {
		w.line("claim_registers<%d>();", consumer)
	}
	format := map[ir.DType]string{ir.F16: "FormatF16", ir.BF16: "FormatBF16", ir.F32: "FormatTF32"}[w.Operands[0].Buffer.DType]
	w.line("Consumer<%s, %t, %t, %d, %d, %d> consumer;", format, !w.Operands[0].AlongDepth, !w.Operands[1].AlongDepth, w.Tile[0], w.Bands(), w.Tile[1])
	w.line("const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), within = threadIdx.x %% 32;")
	if w.PingPong {
		w.line("const int team = warp / 4, first_band = 0;")
		w.line("int turns = team ^ 1;")
	} else {
		w.line("const int first_band = warp / 4 * %d;", w.Bands())
	}
	p := w.newEpilogue()
	w.openItems(w.Teams(), cornerSuffix)
	p.prefetch()
	p.declareRequest()
	if w.PingPong {
		other := index.Var("turn", w.Items()).Plus(-w.clusters())
		if w.reversed {
			other = other.Times(-1).Plus(w.Items() - 1)
		}
		follows := fmt.Sprintf("turn >= %d", w.clusters())
		if w.itemInPadding() != "" {
			follows = "taken > 1"
		}
		w.line("if (%s) ring.skip(%s);", follows, w.stepsOf(w.PartOf(other).String()))
		w.line("await_phase(ring.turn(team), turns & 1), turns++;")
		w.line("consumer.multiply<%d>(ring, first_band, steps, [&] { if (within == 0) arrive(ring.turn(team ^ 1)); });", w.Slices())
	} else {
		w.line("consumer.multiply<%d>(ring, first_band, steps, [] {});", w.Slices())
	}
	p.write()
	w.close()
	p.storeTotals()
	w.line("ring.close();")
}
