package cpu

import (
	"slices"

	"github.com/nnc-compiler/nnc/internal/hostdevice"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
)

// executable is a compiled plan. No step changes it, so a device and its forks share it.
type executable struct {
	plan    *kernel.Plan
	kernels [][]step
	starts  []bool // by launch: it is the first of its kernel in a run of the loop
	needs   needs

	packed      []*packedWeights
	packedBytes int
	lasting     []int // bytes of each block that outlasts a stage; 0 for packed weights, which the device keeps

	// Scratch memory holds the arena, then what the workers share while a stage runs, and then each one's areas and registers.
	scratchBytes             int
	workerStart, workerBytes int
}

// step is stages that run in order, once or in a loop.
type step struct {
	iterations int
	stages     []*stage
}

// compiler turns a plan's stages into phases.
type compiler struct {
	*executable
	set     *simd.Set
	threads int
	inBand  bool // one worker runs each stage alone, over the rows of a band

	updated       map[*kernel.Buffer]bool // by any stage
	packingBudget int
}

// registerBytes is staggered, so that equal offsets fall in different cache sets.
const registerBytes = 8*tilePoints + 64

// scratchSlack lets scratch start on a cache line, and a vector be read at its end.
const scratchSlack = 128

func (d *device) compile(plan *kernel.Plan) (*executable, error) {
	if err := hostdevice.Fits(plan.ArenaBytes); err != nil {
		return nil, err
	}
	var stages []*kernel.Stage
	for _, k := range plan.Kernels {
		stages = append(stages, k.Stages()...)
	}
	e := &executable{plan: plan}
	c := &compiler{executable: e, set: d.set, threads: d.threads, updated: writtenBy(stages), packingBudget: packingBudget(plan.Graph)}
	first, last := map[int]int{}, map[int]int{}
	for i, launch := range plan.Launches {
		_, seen := first[launch.Kernel]
		if !seen {
			first[launch.Kernel] = i
		}
		last[launch.Kernel] = i
		e.starts = append(e.starts, !seen)
	}
	for i, k := range plan.Kernels {
		e.kernels = append(e.kernels, c.compileKernel(k, plan.Launches[first[i]:min(last[i]+1, len(plan.Launches))]))
	}
	e.workerStart, e.workerBytes = e.sharedOffset()+e.needs.shared, e.needs.private+e.needs.registers*registerBytes
	e.scratchBytes = e.workerStart + d.threads*e.workerBytes + scratchSlack
	return e, hostdevice.Fits(e.scratchBytes + e.packedBytes)
}

func (e *executable) sharedOffset() int { return ceilDiv(e.plan.ArenaBytes, 64) * 64 }

// compileKernel takes the launches from the kernel's first to its last.
func (c *compiler) compileKernel(k *kernel.Kernel, span []kernel.Launch) []step {
	var around map[*kernel.Buffer]bool
	if k.Iterations > 0 {
		var stages []*kernel.Stage
		seen := map[int]bool{}
		for _, launch := range span {
			if !seen[launch.Kernel] {
				seen[launch.Kernel], stages = true, append(stages, c.plan.Kernels[launch.Kernel].Stages()...)
			}
		}
		around = writtenBy(stages)
	}
	tasks := k.Tasks
	if k.Tail != nil {
		tasks = append(slices.Clip(tasks), k.Tail)
	}
	var steps []step
	for _, task := range tasks {
		if task.Bands != nil {
			steps = append(steps, step{stages: []*stage{c.compileBands(task)}})
			continue
		}
		for _, source := range task.Steps {
			s, written := step{iterations: source.Iterations}, around
			if s.iterations > 0 {
				written = writtenBy(source.Stages)
			}
			for _, stage := range source.Stages {
				for _, piece := range pieces(stage) {
					s.stages = append(s.stages, c.compileStage(piece, written))
				}
			}
			steps = append(steps, s)
		}
	}
	return steps
}

func writtenBy(stages []*kernel.Stage) map[*kernel.Buffer]bool {
	written := map[*kernel.Buffer]bool{}
	for _, s := range stages {
		for _, store := range s.Stores {
			written[store.Buffer] = true
		}
	}
	return written
}
