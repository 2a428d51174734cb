package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/cost"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime"
)

// tunedCandidates is how many schedules of each product the tuner times.
const tunedCandidates = 16

// trial is the time of the kernels that hold a product, under one schedule of it.
type trial struct {
	schedule string
	time     time.Duration
}

// Tune makes later loads time several schedules of each product, as NNC_TUNE does.
func (d *device) Tune() { d.tune = true }

// tuned returns the plan's code with the fastest schedule of each product. The cache
// keeps a table of trials for each product and card, fastest first, so each is timed once.
// A device keeps to its first choice, since the order of the sums depends on it.
func (d *device) tuned(plan *kernel.Plan) (*codegen.Module, error) {
	if d.compiler.nvrtc == nil {
		return nil, fmt.Errorf("tuning needs NVRTC: %w", d.compiler.missing)
	}
	key := func(product string) cacheKey { return d.tuningKey(plan.Target, product) }
	tables := map[string]string{}
	unknown, timed := false, false
	fastest := func(product string, candidates []string) int {
		if tables[product] == "" {
			tables[product] = string(d.compiler.cache.get(key(product)))
		}
		schedule, _, _ := strings.Cut(tables[product], "\t")
		if timed || slices.Contains(candidates, schedule) {
			d.picks.LoadOrStore(key(product), schedule)
		}
		if first, known := d.picks.Load(key(product)); known {
			return slices.Index(candidates, first.(string))
		}
		unknown = true
		return 0
	}
	module, err := codegen.GenerateWith(plan, fastest)
	if err != nil || !unknown {
		return module, err
	}
	trials, err := d.timeCandidates(plan)
	if err != nil {
		return nil, fmt.Errorf("tuning: %w", err)
	}
	timed = true
	for product, list := range trials {
		slices.SortStableFunc(list, func(a, b trial) int { return cmp.Compare(a.time, b.time) })
		var table strings.Builder
		for _, t := range list {
			fmt.Fprintf(&table, "%s\t%v\n", t.schedule, t.time)
		}
		tables[product] = table.String() + product + "\n"
		_ = d.compiler.cache.put(key(product), []byte(tables[product])) // without a cache, the next load tunes again
	}
	return codegen.GenerateWith(plan, fastest)
}

func (d *device) tuningKey(target kernel.Target, product string) cacheKey {
	return keyOf("tuning", d.gpu.Name, fmt.Sprint(target), d.compiler.nvrtc.version(), product)
}

// ofRank picks for every product its candidate of that rank, and notes it.
func ofRank(rank int, picked map[string]string) codegen.Picker {
	return func(product string, candidates []string) int {
		picked[product] = candidates[rank%len(candidates)]
		return rank % len(candidates)
	}
}

// ranked is a plan's code with every product on its candidate of one rank.
type ranked struct {
	*codegen.Module
	picked map[string]string
	times  []time.Duration // of each launch
}

// timeRanks runs the plan once for each rank.
// It uses memory of its own, so it takes no random step and changes no weight.
func (d *device) timeRanks(plan *kernel.Plan) (_ []ranked, err error) {
	call, memory, err := d.scratchCall(plan)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, memory.Free()) }()

	ranks := make([]ranked, tunedCandidates)
	for rank := range ranks {
		ranks[rank].picked = map[string]string{}
		if ranks[rank].Module, err = codegen.GenerateWith(plan, ofRank(rank, ranks[rank].picked)); err != nil {
			return nil, err
		}
	}
	var warming sync.WaitGroup
	for _, r := range ranks { // loading reports what fails here
		warming.Go(func() { _, _ = d.compiler.compile(sourcesOf(r.Module)) })
	}
	warming.Wait()

	for rank, r := range ranks {
		if call.Program, err = d.load(plan, r.Functions, sourcesOf(r.Module)); err != nil {
			return nil, err
		}
		ranks[rank].times, err = d.Profile(call)
		if err = errors.Join(err, call.Program.Free()); err != nil {
			return nil, err
		}
	}
	return ranks, nil
}

// timeCandidates returns the trials of each product.
func (d *device) timeCandidates(plan *kernel.Plan) (map[string][]trial, error) {
	ranks, err := d.timeRanks(plan)
	trials := map[string][]trial{}
	for _, r := range ranks {
		total := map[string]time.Duration{}
		for i, l := range plan.Launches {
			for _, product := range r.Functions[l.Kernel].Products {
				total[product] += r.times[i]
			}
		}
		for product, spent := range total {
			trials[product] = append(trials[product], trial{r.picked[product], spent})
		}
	}
	return trials, err
}

// TimeTilings reports the time of each candidate of the products that have a kernel to themselves.
func (d *device) TimeTilings(plan *kernel.Plan, report func(launch int, tiling cost.Tiled, took time.Duration)) error {
	ranks, err := d.timeRanks(plan)
	for rank, r := range ranks {
		tilings, err := codegen.LoneTilings(plan, ofRank(rank, r.picked))
		if err != nil {
			return err
		}
		for i, l := range plan.Launches {
			if tiling := tilings[l.Kernel]; tiling != nil {
				report(i, tiling, r.times[i])
			}
		}
	}
	return err
}

// scratchCall returns spans for a plan's inputs, outputs and states. Floats are small and random; integers are 0.
func (d *device) scratchCall(plan *kernel.Plan) (call runtime.Call, memory runtime.Memory, err error) {
	g, total := plan.Graph, 0
	call.Inputs, call.Outputs, call.States = make([]runtime.Span, len(g.Inputs)), make([]runtime.Span, len(g.Outputs)), make([]runtime.Span, len(g.States))
	given := slices.DeleteFunc(slices.Clone(plan.Buffers), func(b *kernel.Buffer) bool { return b.Storage > kernel.State })
	for _, b := range given {
		total += roundUp(b.Bytes())
	}
	if memory, err = d.Alloc(total); err != nil {
		return call, nil, err
	}
	random, next := rand.New(rand.NewPCG(0, 0)), runtime.Span{Memory: memory}
	for _, b := range given {
		[...][]runtime.Span{kernel.Input: call.Inputs, kernel.Output: call.Outputs, kernel.State: call.States}[b.Storage][b.Slot] = next
		if b.DType.IsFloat() && b.Storage != kernel.Output {
			values := ir.NewTensor(b.DType, b.Len)
			for i := range b.Len {
				values.SetFloat(i, random.Float64()/1000)
			}
			if err := d.Upload(next, values.Data); err != nil {
				return call, nil, errors.Join(err, memory.Free())
			}
		}
		next.Offset += roundUp(b.Bytes())
	}
	return call, memory, nil
}
