package cpu

import (
	"bytes"
	"context"
	"slices"
	"time"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/hostdevice"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
)

// program is an executable with the memory and the workers to run it on one device.
type program struct {
	*executable
	device   *device
	buffers  []unsafe.Pointer // by ID
	external []*kernel.Buffer // those that a call provides
	kept     [][]byte         // the Zeroed buffers
	blocks   []unsafe.Pointer // for each of lasting
	packKeys []packKey        // for each of packed, once it has a block
	workers  []*worker
	versions []uint64 // of the states in this step
	scratch  unsafe.Pointer
	own      []byte // scratch memory, taken by the first call that lends none

	// What the workers are doing.
	stage *stage
	phase *phase
	time  int
	order int
}

func (d *device) load(plan *kernel.Plan) (hostdevice.Program, error) {
	e, err := d.compile(plan)
	if err != nil {
		return nil, err
	}
	return d.install(e)
}

func (d *device) install(e *executable) (hostdevice.Program, error) {
	p := &program{executable: e, device: d, blocks: make([]unsafe.Pointer, len(e.lasting)), packKeys: make([]packKey, len(e.packed))}
	if err := p.placeBuffers(); err != nil {
		return nil, err
	}
	for i, bytes := range e.lasting {
		if bytes > 0 {
			p.blocks[i] = aligned(bytes)
		}
	}
	for number := range d.threads {
		w := &worker{
			number: number, buffers: p.buffers, lasting: p.blocks,
			registers: make([]unsafe.Pointer, e.needs.registers), scratch: make([]unsafe.Pointer, e.needs.areas),
			own: make([]unsafe.Pointer, e.needs.registers), blocks: make([][4]uint32, simd.DrawBlocks(tilePoints)),
			pointers: make([]uintptr, e.needs.pointers), order: -2, // no task follows that
		}
		if w.extent[noAxis] = 1; e.needs.bands {
			w.inBand = make([]unsafe.Pointer, len(p.buffers))
		}
		p.workers = append(p.workers, w)
	}
	return p, nil
}

func (p *program) placeBuffers() error {
	p.buffers = make([]unsafe.Pointer, len(p.plan.Buffers))
	for i, b := range p.plan.Buffers {
		switch {
		case b.Storage == kernel.Input || b.Storage == kernel.Output || b.Storage == kernel.State:
			p.external = append(p.external, b)
		case b.Storage == kernel.Arena, b.Storage == kernel.OnChip && !p.plan.Target.IsGPU(): // in the scratch
		case b.Storage == kernel.Constant && len(b.Data) == b.Bytes() && uintptr(start(b.Data))%8 == 0:
			p.buffers[i] = start(b.Data)
		default:
			data, err := hostdevice.Bytes(b.Bytes())
			if err != nil {
				return err
			}
			copy(data, b.Data)
			if p.buffers[i] = start(data); b.Storage == kernel.Zeroed {
				p.kept = append(p.kept, data)
			}
		}
	}
	return nil
}

// ScratchBytes implements hostdevice.Borrower.
func (p *program) ScratchBytes() int { return p.scratchBytes }

// Borrow implements hostdevice.Borrower.
func (p *program) Borrow(scratch []byte) (err error) {
	if scratch == nil {
		if p.own == nil {
			p.own, err = hostdevice.Bytes(p.scratchBytes)
		}
		scratch = p.own
	}
	if err != nil || start(scratch) == p.scratch {
		return err
	}
	p.scratch = start(scratch)
	arena := unsafe.Add(p.scratch, -uintptr(p.scratch)&63)
	for _, w := range p.workers {
		w.shared, w.private = unsafe.Add(arena, p.sharedOffset()), unsafe.Add(arena, p.workerStart+w.number*p.workerBytes)
		for i := range w.own {
			w.own[i] = unsafe.Add(w.private, p.needs.private+i*registerBytes)
		}
	}
	for i, b := range p.plan.Buffers {
		if b.Storage == kernel.Arena {
			p.buffers[i] = unsafe.Add(arena, b.Offset)
		}
	}
	return nil
}

func start(data []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(data)) }

func (p *program) Run(inputs, outputs, states [][]byte) error {
	provided := [...][][]byte{kernel.Input: inputs, kernel.Output: outputs, kernel.State: states}
	for _, b := range p.external {
		p.buffers[b.ID] = start(provided[b.Storage][b.Slot])
	}
	p.repack()
	if profile := p.device.profile; profile != nil {
		profile.times = p.timeLaunches(slices.Concat(states, p.kept))
		profile.fault = p.takeFault()
		return nil
	}
	p.device.running.Add(1)
	defer p.device.running.Add(-1)
	for i := 0; i < len(p.plan.Launches) && !p.device.stopped(); i++ {
		if e := p.plan.Launches[i].Exchange; e == nil {
			p.launch(i)
		} else if err := p.exchange(e); err != nil {
			return err
		}
	}
	if fault := p.takeFault(); !p.device.stopped() {
		return fault
	}
	return context.Canceled
}

func (p *program) timeLaunches(restore [][]byte) []time.Duration {
	for _, data := range restore {
		defer copy(data, bytes.Clone(data))
	}
	times := make([]time.Duration, len(p.plan.Launches))
	for i := range times {
		began := time.Now()
		p.launch(i)
		times[i] = time.Since(began)
	}
	return times
}

func (p *program) launch(i int) {
	launch := &p.plan.Launches[i]
	for _, s := range p.kernels[launch.Kernel] {
		if s.iterations == 0 {
			p.runStages(s.stages, launch.Iteration, p.starts[i])
		}
		for t := range s.iterations {
			p.runStages(s.stages, t, t == 0)
		}
	}
}

func (p *program) runStages(stages []*stage, time int, first bool) {
	p.time = time
	for _, p.stage = range stages {
		for i := range p.stage.phases {
			switch p.phase = &p.stage.phases[i]; {
			case p.phase.once && !first:
			case p.phase.work >= parallelWork:
				p.device.pool().Run(p, p.phase.tasks)
			default:
				for task := range p.phase.tasks {
					p.Do(0, task)
				}
			}
			p.order += p.phase.tasks
		}
	}
}

// Do runs a task of the current phase.
func (p *program) Do(worker, task int) {
	if p.device.stopped() { // so are all later tasks, which would read what this leaves undone
		return
	}
	w := p.workers[worker]
	w.at[p.stage.time], w.order, w.follows = p.time, p.order+task, p.order+task == w.order+1
	p.phase.run(w, task)
}

// takeFault returns and forgets the fault that one thread would have met first.
func (p *program) takeFault() error {
	var first fault
	for _, w := range p.workers {
		first.keepFirst(w.fault)
		w.fault.found = false
	}
	if !first.found {
		return nil
	}
	return p.plan.Checks[first.check].Fault(first.value)
}

func (p *program) Free() error {
	for i := range p.packed {
		p.releasePack(i)
	}
	*p = program{}
	return nil
}
