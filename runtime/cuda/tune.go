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
func (d *device) tuned(plan *kernel.Plan) (*codegen.Module, error) {
	if d.compiler.nvrtc == nil {
		return nil, fmt.Errorf("tuning needs NVRTC: %w", d.compiler.missing)
	}
	key := func(product string) cacheKey {
		return keyOf("tuning", d.gpu.Name, fmt.Sprint(plan.Target), d.compiler.nvrtc.version(), product)
	}
	tables := map[string]string{}
	unknown := false
	fastest := func(product string, candidates []string) int {
		if tables[product] == "" {
			tables[product] = string(d.compiler.cache.get(key(product)))
		}
		schedule, _, _ := strings.Cut(tables[product], "\t")
		choice := slices.Index(candidates, schedule)
		unknown = unknown || choice < 0
		return choice
	}
	module, err := codegen.GenerateWith(plan, fastest)
	if err != nil || !unknown {
		return module, err
	}
	trials, err := d.timeCandidates(plan)
	if err != nil {
		return nil, fmt.Errorf("tuning: %w", err)
	}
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

// timeCandidates runs the plan once for each rank, with every product on its candidate of that rank.
// It uses memory of its own, so it takes no random step and changes no weight.
func (d *device) timeCandidates(plan *kernel.Plan) (_ map[string][]trial, err error) {
	call, memory, err := d.scratchCall(plan)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, memory.Free()) }()

	var modules [tunedCandidates]*codegen.Module
	var picked [tunedCandidates]map[string]string
	for rank := range modules {
		picked[rank] = map[string]string{}
		modules[rank], err = codegen.GenerateWith(plan, func(product string, candidates []string) int {
			picked[rank][product] = candidates[rank%len(candidates)]
			return rank % len(candidates)
		})
		if err != nil {
			return nil, err
		}
	}
	var warming sync.WaitGroup
	for _, module := range modules { // loading reports what fails here
		warming.Go(func() { _, _ = d.compiler.compile(sourcesOf(module)) })
	}
	warming.Wait()

	trials := map[string][]trial{}
	for rank, module := range modules {
		if call.Program, err = d.load(plan, module.Functions, sourcesOf(module)); err != nil {
			return nil, err
		}
		times, err := d.Profile(call)
		if err = errors.Join(err, call.Program.Free()); err != nil {
			return nil, err
		}
		total := map[string]time.Duration{}
		for i, l := range plan.Launches {
			for _, product := range module.Functions[l.Kernel].Products {
				total[product] += times[i]
			}
		}
		for product, spent := range total {
			trials[product] = append(trials[product], trial{picked[rank][product], spent})
		}
	}
	return trials, nil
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
