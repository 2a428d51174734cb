// Package schedule decides how each task of a plan runs on a GPU. It writes no code.
//
// A plan says what to compute. Its schedule adds who computes it: the blocks, the tile, the
// lanes of a vector, the stages of a pipeline and the shared memory. It is plain data and a pure
// function of the plan, and package cuda prints whatever it says. For a softmax over 1,024 rows:
//
//	k0_probs: 128 blocks of 256 threads, 8448 shared bytes, exclusive
//	  blocks 0 to 127: rows, 8 to a block, 3 buffers in shared memory
//	    reduce along rows, teams of 32, 4 lanes, 2 turns
//	    barrier; map, 4 lanes, 2 rounds
//	    barrier; reduce along rows, teams of 32, 4 lanes, 2 turns
//	    barrier; map, 4 lanes, 2 rounds
package schedule

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/nnc-compiler/nnc/internal/kernel"
)

// threads is the size of the blocks of every form that can share a kernel.
const threads = kernel.BlockThreads

// Form is the schedule of one task. Each kind of Form has its own printer.
type Form interface {
	Needs() Needs
	String() string
}

// Needs is what a task asks of its launch.
type Needs struct {
	Blocks      int
	Threads     int // in a block, if not kernel.BlockThreads; the task must then have the kernel to itself
	SharedBytes int
	Cluster     int     // blocks that run together; only a kernel's first task may set it
	Resident    int     // blocks that should fit a multiprocessor, which bounds their registers; 0 for any
	BlockCycles float64 // predicted for one block of a tiled product, and else 0
	Awaits      bool    // the task, alone in its kernel, waits for earlier launches after a set-up of its own
	Overtakes   bool    // it fetches while the launch before it runs, so it must leave that one room on a multiprocessor
}

// Kernel is the schedule of one kernel. Its Needs cover those of its tasks.
type Kernel struct {
	*kernel.Kernel
	Needs
	Parts []*Part // one for each of Tasks
	Pool  *kernel.Pool

	Overlaps   bool // it waits for earlier launches itself, so it may start before they end
	Exclusive  bool // each of its blocks gets a multiprocessor to itself
	AdmitsNext bool // the next launch may start as soon as this one has
	StepsAside bool // it admits the next launch before it waits for the last
}

// Part is a task's range of blocks.
type Part struct {
	Form
	First    int
	Reversed bool // its blocks take their work from the end
}

// End returns the block after its last.
func (p *Part) End() int { return p.First + p.Needs().Blocks }

// Picker chooses among the tilings of a product; see cuda.Picker.
type Picker func(product string, candidates []string) int

// Options steer Of.
type Options struct {
	Pick Picker // may be nil

	// Special returns the form of a task that is scheduled outside this package, or else nil.
	Special func(t *kernel.Task, pool *kernel.Pool) Form
}

// planner holds what the kernels of a plan share.
type planner struct {
	Options
	*kernel.Plan
	reversed map[*kernel.Buffer]bool // how the last task went through a buffer that is larger than the cache
	tilings  map[Problem]Tiling
	options  map[Problem][]Tiling
	thrifty  map[Problem]Tiling // for each of tilings, if the plan is crowded
}

// scheduler decides for one kernel.
type scheduler struct {
	*planner
	pool        *kernel.Pool
	shares      map[*kernel.Stage]int // multiprocessors for each product, if they run side by side
	besideTiles bool                  // the kernel has a tiled product, so few of its blocks fit a multiprocessor
	resident    int                   // the least Resident of the tasks so far
}

// Of returns the schedule of each of the plan's kernels.
func Of(plan *kernel.Plan, o Options) ([]*Kernel, error) {
	p := &planner{Options: o, Plan: plan, reversed: map[*kernel.Buffer]bool{}, tilings: map[Problem]Tiling{}, options: map[Problem][]Tiling{}, thrifty: map[Problem]Tiling{}}
	kernels := make([]*Kernel, len(plan.Kernels))
	for i, source := range plan.Kernels {
		k := p.kernel(source)
		if k.Blocks > math.MaxInt32 || k.SharedBytes > plan.Target.SharedBytes {
			return nil, fmt.Errorf("kernel %s: %d blocks with %d bytes of shared memory are more than the GPU can launch; use smaller sizes", k.Name, k.Blocks, k.SharedBytes)
		}
		kernels[i] = k
	}
	if !plan.Crowded { // where a block that starts early would keep out one that has work
		markExclusive(plan, kernels)
		markBetweenStreams(plan, kernels)
	}
	return kernels, nil
}

func (p *planner) kernel(source *kernel.Kernel) *Kernel {
	if p.Crowded { // other steps fill the wait for weights, and would push them out of the cache again
		source = new(*source)
		source.Prefetch = nil
	}
	k := &Kernel{Kernel: source, Pool: &kernel.Pool{}, Overlaps: p.Target.HasOverlap() && !source.Cooperative()}
	s := &scheduler{planner: p, pool: k.Pool, besideTiles: slices.ContainsFunc(source.Tasks, isTiled)}
	s.shareProcessors(source.Tasks)
	for _, t := range source.Tasks {
		form := s.task(t)
		if s.resident = fewer(s.resident, form.Needs().Resident); p.Crowded {
			form = s.forCrowd(form)
		}
		needs := form.Needs()
		k.Threads, k.SharedBytes, k.Cluster = max(k.Threads, cmp.Or(needs.Threads, threads)), max(k.SharedBytes, needs.SharedBytes), max(k.Cluster, needs.Cluster)
		k.Awaits, k.Overtakes, k.Resident = needs.Awaits, needs.Overtakes, fewer(k.Resident, needs.Resident)
		k.Parts = append(k.Parts, &Part{Form: form, Reversed: p.goesBackwards(t)})
	}
	k.placeParts()
	if k.Blocks <= p.Target.Processors && !p.Crowded { // no two share a multiprocessor, so each may have all its registers
		k.Resident = min(k.Resident, 1)
	}
	return k
}

func (s *scheduler) task(t *kernel.Task) Form {
	if s.Special != nil {
		if form := s.Special(t, s.pool); form != nil {
			return form
		}
	}
	switch first := t.Stages()[0]; {
	case t.Grid != nil:
		return s.grid(t)
	case t.Cell:
		return s.cell(t)
	case t.Rows > 0:
		return s.rows(t)
	case first.Skeleton == kernel.Scatter:
		return s.scatter(first)
	case first.Sort != nil:
		return &SortPass{first}
	case first.Runs != nil:
		return s.runSums(first)
	case isTiled(t):
		return s.product(first)
	case first.Skeleton == kernel.Map:
		return s.wholeMap(first)
	default:
		return s.wholeReduce(first)
	}
}

// placeParts gives each task its blocks. Those that run longest come first, so that short ones fill the end.
func (k *Kernel) placeParts() {
	parts := slices.Clone(k.Parts)
	if k.Cluster <= 1 {
		slices.SortStableFunc(parts, func(a, b *Part) int { return cmp.Compare(b.Needs().BlockCycles, a.Needs().BlockCycles) })
	}
	for _, part := range parts {
		part.First = k.Blocks
		k.Blocks = part.End()
	}
	k.Blocks = roundUp(k.Blocks, max(1, k.Cluster)) // idle blocks fill the last cluster
}

// goesBackwards has a task start on a large buffer where the last one ended, which is the part still in the cache.
func (p *planner) goesBackwards(t *kernel.Task) bool {
	var large []*kernel.Buffer
	backwards, most := false, 0
	for _, s := range t.Stages() {
		for _, a := range s.Accesses() {
			if b := a.Buffer; b.Storage != kernel.OnChip && p.Target.Uncached(b.Bytes()) {
				large = append(large, b)
				if last, ok := p.reversed[b]; ok && b.Bytes() > most {
					backwards, most = !last && !slices.ContainsFunc(t.Steps, isLoop), b.Bytes()
				}
			}
		}
	}
	for _, b := range large {
		p.reversed[b] = backwards
	}
	return backwards
}

// markExclusive finds the kernels that run alone and can give each block a multiprocessor of its own, and lets
// them start while the one before them ends. Any other would pile its blocks on the first multiprocessors to come free.
func markExclusive(plan *kernel.Plan, kernels []*Kernel) {
	followers := map[int]int{} // by the first launch waited for, or -1
	waitsFor := func(l kernel.Launch) int { return append(slices.Clip(l.After), -1)[0] }
	for _, l := range plan.Launches {
		followers[waitsFor(l)]++
	}
	for _, l := range plan.Launches {
		k := kernels[l.Kernel]
		k.Exclusive = k.Overlaps && !k.Overtakes && k.Iterations == 0 && k.Cluster <= 1 && k.Blocks <= plan.Target.Processors && followers[waitsFor(l)] == 1
		if k.Exclusive && len(l.After) == 1 {
			before := kernels[plan.Launches[l.After[0]].Kernel]
			before.AdmitsNext = before.Exclusive
		}
	}
	// A block that fills a multiprocessor can only take one that has come free, and sets itself up there meanwhile.
	for _, l := range plan.Launches {
		if k := kernels[l.Kernel]; k.Awaits && 2*k.SharedBytes > plan.Target.SharedBytes && followers[waitsFor(l)] == 1 {
			for _, earlier := range l.After {
				before := kernels[plan.Launches[earlier].Kernel]
				before.AdmitsNext = before.Iterations == 0
			}
		}
	}
}

// markBetweenStreams finds the small kernels between two that overtake, such as a norm's sum between thin products.
// Such a one waits beside the first and admits the second at once, so that the weights keep coming.
func markBetweenStreams(plan *kernel.Plan, kernels []*Kernel) {
	before := func(l kernel.Launch) (kernel.Launch, bool) {
		if len(l.After) != 1 {
			return l, false
		}
		return plan.Launches[l.After[0]], true
	}
	for _, l := range plan.Launches {
		middle, hasMiddle := before(l)
		first, hasFirst := before(middle)
		if k := kernels[middle.Kernel]; hasMiddle && hasFirst && k.Exclusive && !k.Awaits && kernels[first.Kernel].Overtakes && kernels[l.Kernel].Overtakes {
			k.Exclusive, k.AdmitsNext, k.StepsAside = false, false, true
		}
	}
}

// String spells the schedule for --dump-ir.
func (k *Kernel) String() string {
	var s strings.Builder
	fmt.Fprintf(&s, "%s: %d blocks of %d threads, %d shared bytes%s%s%s%s\n", k.Name, k.Blocks, k.Threads, k.SharedBytes,
		mention(k.Cluster > 1, "clusters of %d", k.Cluster), mention(k.Resident > 0, "%d resident", k.Resident),
		mention(k.Exclusive, "exclusive"), mention(k.AdmitsNext || k.StepsAside, "admits the next"))
	for _, part := range k.Parts {
		first, last := part.First, part.End()-1
		if part.Reversed {
			first, last = last, first
		}
		fmt.Fprintf(&s, "  blocks %d to %d: %v\n", first, last, part.Form)
	}
	return s.String()
}

// mention returns a further item of a list if it applies.
func mention(applies bool, format string, args ...any) string {
	if !applies {
		return ""
	}
	return ", " + fmt.Sprintf(format, args...)
}

// fewer returns the stricter of two values of Needs.Resident.
func fewer(a, b int) int { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func isLoop(step kernel.Step) bool { return step.Iterations > 0 }

func ceilDiv(a, b int) int     { return (a + b - 1) / b }
func roundUp(a, b int) int     { return ceilDiv(a, b) * b }
func ceilPowerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }
