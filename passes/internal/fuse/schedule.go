package fuse

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
)

// Limits on one kernel. CUDA allows 4 KiB of parameters, which is 512 pointers.
const (
	mostKernelTasks   = 24
	mostKernelBuffers = 256
)

// Schedule turns the units into launches, level by level. The units of a level are
// independent, so they share kernels where their needs allow; the kernels of a level
// may overlap, and each waits for the whole level before, but for its kernels that lag.
//
//	level 0: dy    level 1: dx, dw and db    takes two launches, and the second has three tasks
func Schedule(c *Compilation) error {
	c.markRowwise()
	c.Plan.Kernels = []*kernel.Kernel{}
	c.separatePhases()
	c.delayPastPeaks()
	var levels [][]*Unit
	for _, u := range c.Units {
		if u.level == len(levels) {
			levels = append(levels, nil)
		}
		if len(u.Steps) > 0 {
			levels[u.level] = append(levels[u.level], u)
		}
	}
	var previous []int
	var travelling exchanges
	lagging := map[int][]int{} // launches, by the level that waits for them
	for i, level := range levels {
		previous = slices.Concat(previous, travelling.due(i), lagging[i])
		level = c.launchExchanges(level, previous, &travelling)
		if i == len(levels)-1 && len(previous) == 1 && c.attachTail(level) {
			break
		}
		var ends []int
		grids := previous
		for _, group := range c.letLag(c.shareKernels(level), levels[i+1:]) {
			if u := group[0]; u.unrolled {
				ends = append(ends, c.launchSteps(u, previous)...)
				continue
			}
			k := &kernel.Kernel{}
			for _, u := range group {
				k.Tasks = append(k.Tasks, &u.Task)
			}
			if grid := group[0].Grid; grid != nil { // two that each need the whole chip run in turn
				k.Tickets = grid.Arrivals
				grids = c.launch(c.addKernel(k), 0, grids)
				continue
			}
			if launch, due := c.launch(c.addKernel(k), 0, previous), group[0].lastLevel()+1; due > i+1 {
				lagging[due] = append(lagging[due], launch...)
			} else {
				ends = append(ends, launch...)
			}
		}
		if !slices.Equal(grids, previous) {
			ends = append(ends, grids...)
		}
		if ends != nil {
			previous = ends
		}
	}
	return nil
}

// resourceClass sorts units by the registers and shared memory that their blocks need.
type resourceClass int

const (
	light resourceClass = iota
	tiled
	attending
	streaming
	exclusive
)

func (c *Compilation) classOf(u *Unit) resourceClass {
	switch stage := u.SoleStage(); {
	case u.loops() || c.NoFuse || isPipelined(&u.Task) || isBoxed(u) || isStencil(u) && c.Target.IsGPU() || c.sharesRowsInClusters(u) || c.hasFewQueries(&u.Task):
		return exclusive
	case isThin(u):
		return streaming
	case isAttention(u):
		return attending
	case stage != nil && stage.Skeleton == kernel.Contract:
		return tiled
	}
	return light
}

// shareKernels groups a level's units, longest first. A light unit joins tiled ones
// or a loop only if it is short, since few of its blocks fit a multiprocessor beside theirs.
func (c *Compilation) shareKernels(level []*Unit) [][]*Unit {
	slices.SortStableFunc(level, func(a, b *Unit) int {
		return cmp.Or(cmp.Compare(c.classOf(b), c.classOf(a)), cmp.Compare(b.load.aloneOps, a.load.aloneOps))
	})
	var groups [][]*Unit
	var buffers []int
	open := map[resourceClass]int{}
	for _, u := range level {
		kind, count := c.classOf(u), len(u.Reads)+len(u.Writes)
		if _, ok := open[tiled]; ok && kind == light && (!c.Target.IsGPU() || u.time(c.Target) < 3*launchTime) {
			kind = tiled
		}
		at, ok := open[kind]
		if joinsLoop := len(groups) > 0 && groups[0][0].loops() && !groups[0][0].unrolled && groups[0][0].Grid == nil && u.time(c.Target) < 1.5*launchTime; joinsLoop && kind == light {
			at, ok = 0, true
		}
		if !ok || kind == exclusive || len(groups[at]) == mostKernelTasks || c.isFull(groups[at], u) || buffers[at]+count > mostKernelBuffers {
			at = len(groups)
			groups, buffers, open[kind] = append(groups, nil), append(buffers, 0), at
		}
		groups[at], buffers[at] = append(groups[at], u), buffers[at]+count
	}
	return groups
}

// isFull keeps long products apart, since a shared kernel would save them little and take seconds to compile.
func (c *Compilation) isFull(group []*Unit, u *Unit) bool {
	long := func(u *Unit) bool { return c.classOf(u) == tiled && u.time(c.Target) > 5*launchTime }
	taken := 0.0
	for _, member := range group {
		if long(member) {
			taken += member.time(c.Target)
		}
	}
	return c.Target.IsGPU() && (long(u) && taken > 20*launchTime || !group[0].loops() && tooMuchCode(append(slices.Clip(group), u)...))
}

// attachTail gives a last level of scalar updates to the kernel before it.
func (c *Compilation) attachTail(level []*Unit) bool {
	k := c.Plan.Kernels[len(c.Plan.Kernels)-1]
	if c.NoFuse || k.Iterations > 0 || k.Cooperative() || k.Tasks[0].Exchange != nil || isPipelined(k.Tasks[0]) || k.Stages()[0].IsBoxed() || k.Stages()[0].IsThin() || c.hasFewQueries(k.Tasks[0]) || len(level) == 0 || len(level) > mostKernelTasks {
		return false
	}
	var stages []*kernel.Stage
	for _, u := range level {
		stage := u.SoleStage()
		if stage == nil || stage.Skeleton != kernel.Map || stage.Parallel.Len() > 1 || len(u.Reads) > 4 {
			return false
		}
		stages = append(stages, stage)
	}
	k.Tail = &kernel.Task{Rows: 1, Steps: []kernel.Step{{Stages: stages}}}
	k.Tickets = c.NewBuffer("tickets", ir.Type{DType: ir.U32}, kernel.Zeroed)
	return true
}

// launchSteps runs a loop as a chain of launches, with one kernel for each stage.
func (c *Compilation) launchSteps(u *Unit, after []int) []int {
	for _, step := range u.Steps {
		var kernels []int
		for _, stage := range step.Stages {
			task := &kernel.Task{Steps: []kernel.Step{{Stages: []*kernel.Stage{stage}}}}
			kernels = append(kernels, c.addKernel(&kernel.Kernel{Tasks: []*kernel.Task{task}, Iterations: step.Iterations}))
		}
		for iteration := range max(1, step.Iterations) {
			for _, k := range kernels {
				after = c.launch(k, iteration, after)
			}
		}
	}
	return after
}

func (c *Compilation) launch(k, iteration int, after []int) []int {
	c.Plan.Launches = append(c.Plan.Launches, kernel.Launch{Kernel: k, Iteration: iteration, After: after})
	return []int{len(c.Plan.Launches) - 1}
}

// addKernel names k after its first model nodes, in letters that suit an identifier.
func (c *Compilation) addKernel(k *kernel.Kernel) int {
	nodes := k.Nodes()
	name := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return ' '
	}, strings.Join(nodes[:min(3, len(nodes))], " "))
	number := len(c.Plan.Kernels)
	k.Name = strings.Join(strings.Fields(fmt.Sprintf("k%d %.48s", number, name)), "_")
	c.Plan.Kernels = append(c.Plan.Kernels, k)
	return number
}
