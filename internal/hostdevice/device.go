// Package hostdevice is the part of runtime.Device that every engine in host memory
// shares. Work runs at once, in the goroutine that queues it.
package hostdevice

import (
	"errors"
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime"
)

// Program is a plan that an engine has prepared.
type Program interface {
	// Run does one step and updates states in place. Each slice has exactly its tensor's
	// bytes and starts at a multiple of kernel.Alignment. The next Wait returns the error.
	Run(inputs, outputs, states [][]byte) error
	// Free is called once, by the user or by Close.
	Free() error
}

// Borrower is a Program that can work in a call's scratch memory.
type Borrower interface {
	ScratchBytes() int
	// Borrow precedes each Run. With nil, the program must use memory of its own.
	Borrow(scratch []byte) error
}

// Watcher is a Program that keeps something made from states which it does not write.
type Watcher interface {
	// Versions precedes each Run, with a number for each state that changes whenever its memory is written.
	Versions(states []uint64)
	PackedBytes() int
}

// Loader prepares a plan for an engine.
type Loader func(*kernel.Plan) (Program, error)

// Device is a runtime.Device that can also load a plan in a way other than its own.
type Device interface {
	runtime.Device
	LoadWith(*kernel.Plan, Loader) (runtime.Program, error)
}

// New returns a device that runs the programs of load.
func New(name string, target kernel.Target, load Loader) runtime.Device {
	return NewCopying(name, target, load, func(dst, src []byte) { copy(dst, src) })
}

// NewCopying is New for an engine that has its own way to do the built-in copy.
func NewCopying(name string, target kernel.Target, load Loader, copy func(dst, src []byte)) Device {
	return &device{name: name, target: target, load: load, copy: copy, programs: map[*program]bool{}}
}

var errClosed = errors.New("the device is closed")

type device struct {
	name     string
	target   kernel.Target
	load     Loader
	programs map[*program]bool
	memories memories
	copy     func(dst, src []byte)
	marks    runtime.Mark
	fault    error // the first since the last Wait
	closed   bool
}

func (d *device) Name() string          { return d.name }
func (d *device) Target() kernel.Target { return d.target }

func (d *device) Alloc(bytes int) (runtime.Memory, error) {
	if d.closed {
		return nil, errClosed
	}
	m, err := d.memories.alloc(bytes)
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (d *device) Load(plan *kernel.Plan) (runtime.Program, error) { return d.LoadWith(plan, d.load) }

func (d *device) LoadWith(plan *kernel.Plan, load Loader) (runtime.Program, error) {
	if d.closed {
		return nil, errClosed
	}
	loaded, err := load(plan)
	if err != nil {
		return nil, err
	}
	p := &program{device: d, loaded: loaded, replaced: plan.Replaced()}
	for _, in := range plan.Graph.Inputs {
		p.sizes[0] = append(p.sizes[0], in.Bytes())
	}
	for _, out := range plan.Graph.Outputs {
		p.sizes[1] = append(p.sizes[1], out.Node.Bytes())
	}
	for _, s := range plan.Graph.States {
		p.sizes[2] = append(p.sizes[2], s.Node.Bytes())
		p.updates = append(p.updates, s.Next != nil)
	}
	d.programs[p] = true
	return p, nil
}

func (d *device) Record(calls ...runtime.Call) (runtime.Recording, error) {
	if d.closed {
		return nil, errClosed
	}
	r := &recording{device: d}
	for _, call := range calls {
		p, ok := call.Program.(*program)
		if !ok || !d.programs[p] {
			return nil, errors.New("the program was freed or belongs to another device")
		}
		bound, err := p.bind(call)
		if err != nil {
			return nil, err
		}
		r.calls = append(r.calls, bound)
	}
	return r, nil
}

func (d *device) Upload(dst runtime.Span, src []byte) error {
	if d.closed {
		return errClosed
	}
	data, err := resolve(dst, len(src))
	if d.copy(data, src); err == nil {
		dst.Memory.(*memory).touch()
	}
	return err
}

func (d *device) Download(dst []byte, src runtime.Span) error {
	if d.closed {
		return errClosed
	}
	data, err := resolve(src, len(dst))
	d.copy(dst, data)
	return err
}

func (d *device) Mark() (runtime.Mark, error) {
	if d.closed {
		return 0, errClosed
	}
	d.marks++
	return d.marks, nil
}

func (d *device) Wait(runtime.Mark) error {
	if d.closed {
		return errClosed
	}
	fault := d.fault
	d.fault = nil
	return fault
}

func (d *device) Close() error {
	var err error
	for p := range d.programs {
		err = errors.Join(err, p.Free())
	}
	d.closed = true
	return errors.Join(err, d.memories.freeAll())
}

type program struct {
	device   *device
	loaded   Program  // nil once freed
	sizes    [3][]int // bytes of the inputs, outputs and states
	updates  []bool   // by state
	replaced []bool   // by state
}

func (p *program) Free() error {
	loaded := p.loaded
	if loaded == nil {
		return nil
	}
	p.loaded = nil
	delete(p.device.programs, p)
	return loaded.Free()
}

// ScratchBytes returns how much a call may lend.
func (p *program) ScratchBytes() int {
	if borrower, ok := p.loaded.(Borrower); ok {
		return borrower.ScratchBytes()
	}
	return 0
}

// PackedBytes returns the size of the copies of weights that the program keeps beside its plan's memory.
func (p *program) PackedBytes() int {
	if watcher, ok := p.loaded.(Watcher); ok {
		return watcher.PackedBytes()
	}
	return 0
}

type boundCall struct {
	scratch        []byte
	program        *program
	data           [3][][]byte
	uses           []*memory
	states, writes []*memory
	versions       []uint64 // of states
}

func (p *program) bind(call runtime.Call) (boundCall, error) {
	bound := boundCall{program: p}
	for kind, spans := range [3][]runtime.Span{call.Inputs, call.Outputs, call.States} {
		name := [3]string{"input", "output", "state"}[kind]
		if len(spans) != len(p.sizes[kind]) {
			return bound, fmt.Errorf("the call has %d %s spans, but the program needs %d", len(spans), name, len(p.sizes[kind]))
		}
		for i, span := range spans {
			if name == "state" && p.replaced[i] {
				bound.data[kind] = append(bound.data[kind], nil)
				bound.states, bound.versions = append(bound.states, &memory{}), append(bound.versions, 0)
				continue
			}
			data, err := resolve(span, p.sizes[kind][i])
			if err != nil {
				return bound, fmt.Errorf("%s %d: %w", name, i, err)
			}
			if span.Offset%kernel.Alignment != 0 {
				return bound, fmt.Errorf("%s %d: offset %d is not a multiple of %d", name, i, span.Offset, kernel.Alignment)
			}
			bound.data[kind] = append(bound.data[kind], data)
			m := span.Memory.(*memory)
			bound.uses = append(bound.uses, m)
			if name == "state" {
				bound.states, bound.versions = append(bound.states, m), append(bound.versions, 0)
			}
			if name == "output" || name == "state" && p.updates[i] {
				bound.writes = append(bound.writes, m)
			}
		}
	}
	if call.Scratch.Memory != nil {
		var err error
		if bound.scratch, err = resolve(call.Scratch, p.ScratchBytes()); err != nil {
			return bound, fmt.Errorf("scratch: %w", err)
		}
		bound.uses = append(bound.uses, call.Scratch.Memory.(*memory))
	}
	return bound, nil
}

type recording struct {
	device *device
	calls  []boundCall
	freed  bool
}

func (r *recording) Launch() error {
	if r.device.closed {
		return errClosed
	}
	if r.freed {
		return errors.New("the recording was freed")
	}
	for _, call := range r.calls {
		if call.program.loaded == nil || slices.ContainsFunc(call.uses, func(m *memory) bool { return m.freed }) {
			return errors.New("the recording uses a program or memory that was freed")
		}
		if borrower, ok := call.program.loaded.(Borrower); ok {
			if err := borrower.Borrow(call.scratch); err != nil {
				return err
			}
		}
		if watcher, ok := call.program.loaded.(Watcher); ok {
			for i, m := range call.states {
				call.versions[i] = m.version.Load()
			}
			watcher.Versions(call.versions)
		}
		if err := call.program.loaded.Run(call.data[0], call.data[1], call.data[2]); r.device.fault == nil {
			r.device.fault = err
		}
		for _, m := range call.writes {
			m.touch()
		}
	}
	return nil
}

func (r *recording) Free() error {
	r.calls, r.freed = nil, true
	return nil
}
