package cuda

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cuda/internal/driver"
)

type program struct {
	owner     *device
	plan      *kernel.Plan
	functions []codegen.Function
	modules   []*module        // for each of functions
	arena     driver.Address   // 0 while every call has lent one
	scratch   driver.Address   // Constant and Zeroed buffers
	addresses []driver.Address // by buffer, for those in scratch
	faults    driver.Pinned    // two i64 that kernels write straight to host memory
	freed     bool
}

func (d *device) Load(plan *kernel.Plan) (runtime.Program, error) {
	module, err := d.generate(plan)
	if err != nil {
		return nil, err
	}
	return d.load(plan, module.Functions, sourcesOf(module))
}

func (d *device) load(plan *kernel.Plan, functions []codegen.Function, sources []source) (runtime.Program, error) {
	binaries, err := d.compiler.compile(sources)
	if err != nil {
		return nil, err
	}
	return d.install(plan, functions, binaries, true)
}

func (d *device) install(plan *kernel.Plan, functions []codegen.Function, binaries []*Binary, withArena bool) (runtime.Program, error) {
	p := &program{owner: d, plan: plan, functions: slices.Clone(functions)}
	for i, f := range functions {
		if f.Spread && !d.shares { // two blocks then do not fit a multiprocessor
			p.functions[i].SharedBytes = max(f.SharedBytes, d.gpu.SharedBytes/2+1<<10)
		}
	}
	err := d.do(func() error {
		err := p.loadCode(binaries)
		if err == nil {
			err = p.placeBuffers()
		}
		if err == nil && withArena {
			p.arena, err = d.allocZeroed(plan.ArenaBytes)
		}
		if err == nil {
			err = p.mapFaults()
		}
		if err != nil {
			_ = errors.Join(d.drain(), p.release()) // the first error is the cause
			return err
		}
		d.owned[p] = struct{}{}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (p *program) loadCode(binaries []*Binary) error {
	d := p.owner
	for i, b := range binaries {
		f := p.functions[i]
		m, err := d.modules.take(d.stream, b, f)
		if err != nil {
			return err
		}
		p.modules = append(p.modules, m)
		if f.Cluster > 1 && !d.stream.PlacesCluster(driver.Launch{Function: m.entry, Blocks: f.Cluster, Threads: f.Threads, SharedBytes: f.SharedBytes}) {
			return fmt.Errorf("kernel %s runs in clusters of %d blocks, which %s cannot place; compile or export the model on this GPU", f.Name, f.Cluster, d.gpu.Name)
		}
	}
	return nil
}

func (p *program) placeBuffers() (err error) {
	offsets := make([]int, len(p.plan.Buffers))
	total := 0
	for _, b := range p.plan.Buffers {
		if b.Storage == kernel.Constant || b.Storage == kernel.Zeroed {
			offsets[b.ID] = total
			total += roundUp(b.Bytes())
		}
	}
	if p.scratch, err = p.owner.allocZeroed(total); err != nil {
		return err
	}
	p.addresses = make([]driver.Address, len(offsets))
	for _, b := range p.plan.Buffers {
		p.addresses[b.ID] = p.scratch + driver.Address(offsets[b.ID])
		if b.Storage == kernel.Constant {
			if err := p.owner.upload(p.addresses[b.ID], b.Data); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *program) mapFaults() (err error) {
	if !slices.ContainsFunc(p.functions, func(f codegen.Function) bool { return f.Faults }) {
		return nil
	}
	if p.faults, err = p.owner.stream.AllocPinned(16); err != nil {
		return err
	}
	clear(p.faults.Bytes)
	p.owner.checked = append(p.owner.checked, p)
	return nil
}

func (p *program) faultWords() *[2]atomic.Int64 {
	return (*[2]atomic.Int64)(unsafe.Pointer(&p.faults.Bytes[0]))
}

func (p *program) faulted() bool { return p.faults.Bytes != nil && p.faultWords()[0].Load() != 0 }

// collectFault moves a fault to the device, which keeps the first. No launch may be in flight.
func (p *program) collectFault() {
	if !p.faulted() {
		return
	}
	words := p.faultWords()
	check, index := words[0].Swap(0)-1, words[1].Swap(0)
	if p.owner.fault == nil {
		p.owner.fault = p.plan.Checks[check].Fault(index)
	}
}

func (p *program) Free() error { return p.owner.free(p) }

func (p *program) release() error {
	d := p.owner
	p.collectFault()
	p.freed = true
	d.checked = slices.DeleteFunc(d.checked, func(q *program) bool { return q == p })
	err := d.stream.FreePinned(p.faults)
	p.faults = driver.Pinned{}
	for _, address := range []driver.Address{p.scratch, p.arena} {
		if address != 0 {
			err = errors.Join(err, d.stream.Free(address))
		}
	}
	for _, m := range p.modules {
		err = errors.Join(err, d.modules.release(d.stream, m))
	}
	return err
}

// boundCall is a Call with an address for every buffer.
type boundCall struct {
	*program
	addresses []driver.Address
}

func (d *device) bind(call runtime.Call) (boundCall, error) {
	p, ok := call.Program.(*program)
	switch {
	case !ok || p.owner != d:
		return boundCall{}, errors.New("the program was not loaded on this device")
	case p.freed:
		return boundCall{}, errFreed
	}
	g := p.plan.Graph
	if len(call.Inputs) != len(g.Inputs) || len(call.Outputs) != len(g.Outputs) || len(call.States) != len(g.States) {
		return boundCall{}, fmt.Errorf("the call has %d inputs, %d outputs and %d states; the program has %d, %d and %d",
			len(call.Inputs), len(call.Outputs), len(call.States), len(g.Inputs), len(g.Outputs), len(g.States))
	}
	bound := boundCall{p, slices.Clone(p.addresses)}
	spans := [...][]runtime.Span{kernel.Input: call.Inputs, kernel.Output: call.Outputs, kernel.State: call.States}
	arena, err := p.arenaFor(call)
	if err != nil {
		return boundCall{}, err
	}
	for _, b := range p.plan.Buffers {
		if b.Storage == kernel.Arena {
			bound.addresses[b.ID] = arena + driver.Address(b.Offset)
		}
		if b.Storage > kernel.State {
			continue
		}
		span := spans[b.Storage][b.Slot]
		address, err := locate(span, b.Bytes())
		if err == nil && span.Offset%kernel.Alignment != 0 {
			err = fmt.Errorf("offset %d is not a multiple of %d", span.Offset, kernel.Alignment)
		}
		if err != nil {
			return boundCall{}, fmt.Errorf("buffer %q: %w", b.Name, err)
		}
		bound.addresses[b.ID] = address
	}
	return bound, nil
}

// ScratchBytes returns how much a call may lend.
func (p *program) ScratchBytes() int { return roundUp(p.plan.ArenaBytes) }

func (p *program) arenaFor(call runtime.Call) (_ driver.Address, err error) {
	if call.Scratch.Memory != nil {
		return locate(call.Scratch, p.plan.ArenaBytes)
	}
	if p.arena == 0 {
		p.arena, err = p.owner.allocZeroed(p.plan.ArenaBytes)
	}
	return p.arena, err
}

// launch returns the driver's form of one of the plan's launches.
func (c boundCall) launch(l kernel.Launch) (driver.Launch, error) {
	f := c.functions[l.Kernel]
	args := make([]uint64, 0, len(f.Buffers)+2)
	for _, b := range f.Buffers {
		args = append(args, uint64(c.addresses[b.ID]))
	}
	if f.Faults {
		args = append(args, uint64(c.faults.Device))
	}
	if f.Timed {
		args = append(args, uint64(l.Iteration))
	}
	launch := driver.Launch{Function: c.modules[l.Kernel].entry, Blocks: f.Blocks, Threads: f.Threads, SharedBytes: f.SharedBytes, Args: args,
		Cooperative: f.Cooperative}
	for _, m := range f.Maps {
		encoded, err := c.owner.stream.EncodeTensorMap(m, c.addresses[m.Buffer.ID])
		if err != nil {
			return launch, fmt.Errorf("describing %q to kernel %s: %w", m.Buffer.Name, f.Name, err)
		}
		launch.Maps = append(launch.Maps, encoded)
	}
	return launch, nil
}
