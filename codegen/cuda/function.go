package cuda

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/nnc-compiler/nnc/codegen/cuda/internal/schedule"
	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/tma"
)

const threads = kernel.BlockThreads

// generator holds what the kernels of a plan share.
type generator struct {
	plan  *kernel.Plan
	pick  Picker
	boxed map[string]*tma.Schedule // by product and epilogue
}

// emitter writes one function.
type emitter struct {
	*generator
	*writer
	pool       *kernel.Pool
	buffers    map[*kernel.Buffer]string
	index      string // the C type of addresses
	names      int    // values named so far
	stages     int    // stages written so far
	products   []string
	headers    []string
	maps       []kernel.TensorMap
	faults     bool
	sparse     map[*schedule.SparseSums]sparseNames
	held       map[*schedule.HeldRow]string
	totalNames map[*kernel.Buffer]string // a thread's sums over rows, in an epilogue
	reversed   bool                      // the task being written takes its work from the end
	time       *timeLoop                 // while the body of a loop is being written
}

func (g *generator) newEmitter(pool *kernel.Pool, indexType string) *emitter {
	return &emitter{generator: g, writer: &writer{depth: 1}, pool: pool, index: indexType,
		buffers: map[*kernel.Buffer]string{}, sparse: map[*schedule.SparseSums]sparseNames{}, held: map[*schedule.HeldRow]string{}}
}

func (g *generator) function(k *schedule.Kernel) Function {
	f := Function{Name: k.Name, Schedule: k.String(), Blocks: k.Blocks, Threads: k.Threads, Cluster: k.Cluster, SharedBytes: k.SharedBytes,
		Timed: k.Iterations > 0, Spread: k.Exclusive, Overlaps: k.Overlaps, Cooperative: k.Cooperative()}
	e := g.newEmitter(k.Pool, indexType(k.Kernel))
	params := e.declareBuffers(k.Kernel, &f)
	for _, b := range k.Prefetch {
		e.include("prefetch")
		e.line("prefetch<%d>(%s);", b.Bytes(), e.buffers[b])
	}
	if k.StepsAside {
		e.line("admit_next_launch();")
	}
	if !k.Awaits {
		e.line("await_earlier_launches();")
		e.declareLengths(k.Stages())
	}
	if k.AdmitsNext && !k.Awaits {
		e.line("admit_next_launch();")
	}
	e.parts(k)
	if k.Tail != nil {
		e.tail(k.Kernel, k.Blocks)
	}

	if f.Faults = e.faults; f.Faults {
		params = append(params, "i64* faults")
	}
	if f.Timed {
		params = append(params, "const int "+kernel.Time)
	}
	for i := range e.maps {
		params = append(params, "const __grid_constant__ TensorMap "+mapName(i))
	}
	f.Code = fmt.Sprintf("extern \"C\" __global__ void %s %s(%s) {\n%s}\n", launchBounds(k), Entry, strings.Join(params, ", "), e.String())
	f.Maps, f.Headers, f.Products, f.Comment = e.maps, e.headers, e.products, e.comment(k.Kernel, f)
	return f
}

func launchBounds(k *schedule.Kernel) string {
	bounds := "Threads"
	if k.Threads != threads {
		bounds = fmt.Sprint(k.Threads)
	}
	if k.Resident > 0 {
		bounds += fmt.Sprintf(", %d", k.Resident)
	}
	if bounds = "__launch_bounds__(" + bounds + ")"; k.Cluster > 1 {
		bounds += fmt.Sprintf(" CLUSTER(%d)", k.Cluster)
	}
	return bounds
}

// tensorMap makes m a parameter of the kernel, and returns its name.
func (e *emitter) tensorMap(m kernel.TensorMap) string {
	e.include("tma")
	e.maps = append(e.maps, m)
	return mapName(len(e.maps) - 1)
}

func mapName(i int) string { return fmt.Sprint("map", i) }

// declareBuffers names the kernel's buffers by role and order, and returns the parameters.
func (e *emitter) declareBuffers(k *kernel.Kernel, f *Function) (params []string) {
	var all []*kernel.Buffer
	written := map[*kernel.Buffer]bool{}
	note := func(b *kernel.Buffer, writes bool) {
		if written[b] = written[b] || writes; e.buffers[b] == "" {
			e.buffers[b] = fmt.Sprintf("%s%d", [...]string{"in", "out", "state", "data", "tmp", "chip", "tickets"}[b.Storage], len(all))
			all = append(all, b)
		}
	}
	for _, s := range k.Stages() {
		for _, a := range s.Accesses() {
			note(a.Buffer, a.Writes)
		}
	}
	for _, b := range k.Prefetch {
		note(b, false)
	}
	if len(lengthsOf(k.Stages())) > 0 {
		note(e.plan.Lengths(), false)
	}
	for _, p := range k.Ahead {
		note(p.Buffer, false)
	}
	if k.Tickets != nil {
		note(k.Tickets, true)
	}
	for _, b := range all {
		if b.Storage == kernel.OnChip {
			continue
		}
		param := storageType(b.DType) + "* " + e.buffers[b]
		if !written[b] {
			param = "const " + param
		}
		params, f.Buffers = append(params, param), append(f.Buffers, b)
	}
	return params
}

// comment keeps users' names out of the code, quoted so that they cannot end a line.
func (e *emitter) comment(k *kernel.Kernel, f Function) string {
	var s strings.Builder
	fmt.Fprintf(&s, "// %d blocks, %d bytes of shared memory\n", f.Blocks, f.SharedBytes)
	for i, stage := range k.Stages() {
		fmt.Fprintf(&s, "// stage %d computes %+q\n", i, stage.Nodes)
	}
	for _, b := range f.Buffers {
		fmt.Fprintf(&s, "// %s is %v[%d] %+q\n", e.buffers[b], b.DType, b.Len, b.Name)
	}
	return s.String()
}

// indexType picks 32-bit addresses unless some address or loop could overflow them.
func indexType(k *kernel.Kernel) string {
	largest := 0
	for _, s := range k.Stages() {
		largest = max(largest, s.Parallel.Len(), s.Reduced.Len())
		for _, v := range s.Values() {
			largest = max(largest, reach(v.Index))
			for _, b := range v.Guard {
				largest = max(largest, reach(b.Expr))
			}
		}
		for _, a := range s.Accesses() {
			largest = max(largest, a.Buffer.Len)
		}
	}
	if largest < 1<<30 {
		return "int"
	}
	return "i64"
}

func (e *emitter) unsigned() string { return map[string]string{"int": "u32", "i64": "u64"}[e.index] }

// reach bounds every partial sum in e.
func reach(e index.Expr) int {
	sum, inner := max(e.Offset, -e.Offset), 0
	for _, t := range e.Terms {
		sum += max(t.Coef, -t.Coef) * t.Atom.Max
		inner = max(inner, reach(t.Atom.Of))
	}
	return max(sum, inner)
}

// tail has the last block to finish run the kernel's scalar updates.
func (e *emitter) tail(k *kernel.Kernel, blocks int) {
	var bulk []*kernel.Stage
	for _, task := range k.Tasks {
		bulk = append(bulk, task.Stages()...)
	}
	fence := slices.ContainsFunc(k.Tail.Stages(), func(s *kernel.Stage) bool { return s.Touches(bulk) })
	if fence {
		e.line("__threadfence();")
	}
	e.line("__syncthreads();")
	e.open("if (threadIdx.x == 0 && atomicInc(%s, %d) == %d)", e.buffers[k.Tickets], blocks-1, blocks-1)
	if fence {
		e.line("__threadfence();")
	}
	for _, s := range k.Tail.Stages() {
		e.title(s)
		at := map[string]index.Expr{}
		kernel.Bind(at, kernel.ParallelVar, s.Parallel, index.Expr{})
		e.storePoints(points{stores: e.storesAt(s, at), width: 1, rounds: 1})
	}
	e.close()
}

func (e *emitter) title(s *kernel.Stage) {
	over := ""
	if s.Skeleton != kernel.Map {
		over = " over " + s.Reduced.String()
	}
	e.line("// stage %d: %v %v%s", e.stages, s.Skeleton, s.Parallel, over)
	e.stages++
}

func ceilDiv(a, b int) int     { return (a + b - 1) / b }
func roundUp(a, b int) int     { return ceilDiv(a, b) * b }
func ceilPowerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }
