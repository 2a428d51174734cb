package hostdevice

import (
	"errors"
	"math"
	"strings"
	"testing"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime"
)

// rig is a device with one recorded call of a program that takes 8 bytes. It is that program too.
type rig struct {
	runtime.Device
	span      runtime.Span
	program   runtime.Program
	recording runtime.Recording
	frees     int
}

func (r *rig) Run(_, _, _ [][]byte) error { return nil }
func (r *rig) Free() error                { r.frees++; return nil }

func (r *rig) record(inputs ...runtime.Span) (err error) {
	r.recording, err = r.Record(runtime.Call{Program: r.program, Inputs: inputs})
	return err
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r, b := &rig{}, ir.NewBuilder()
	r.Device = New("test", kernel.Target{}, func(*kernel.Plan) (Program, error) { return r, nil })
	b.Input("x", ir.F64)
	g, err := b.Finish()
	var allocErr, loadErr error
	r.span.Memory, allocErr = r.Alloc(36)
	r.program, loadErr = r.Load(&kernel.Plan{Graph: g})
	if err := errors.Join(err, allocErr, loadErr, r.record(r.span), r.recording.Launch()); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestMisuseIsAnError(t *testing.T) {
	for want, misuse := range map[string]func(r *rig) error{
		"has 0 input spans":         func(r *rig) error { return r.record() },
		"the memory is missing":     func(r *rig) error { return r.record(runtime.Span{}) },
		"not a multiple of":         func(r *rig) error { return r.record(runtime.Span{Memory: r.span.Memory, Offset: 8}) },
		"8 bytes at offset 32":      func(r *rig) error { return r.record(runtime.Span{Memory: r.span.Memory, Offset: 32}) },
		"37 bytes at offset 0":      func(r *rig) error { return r.Upload(r.span, make([]byte, 37)) },
		"the memory was freed":      func(r *rig) error { return errors.Join(r.span.Memory.Free(), r.Download(nil, r.span)) },
		"memory that was freed":     func(r *rig) error { return errors.Join(r.span.Memory.Free(), r.recording.Launch()) },
		"the recording uses a prog": func(r *rig) error { return errors.Join(r.program.Free(), r.recording.Launch()) },
		"the recording was freed":   func(r *rig) error { return errors.Join(r.recording.Free(), r.recording.Launch()) },
		"to another device":         func(r *rig) error { r.program = newRig(t).program; return r.record(r.span) },
		"the device is closed":      func(r *rig) error { return errors.Join(r.Close(), r.recording.Launch()) },
		"out of host memory":        func(r *rig) error { _, err := r.Alloc(math.MaxInt); return err },
	} {
		r := newRig(t)
		if err := misuse(r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		if err := r.Close(); err != nil || r.frees != 1 {
			t.Errorf("%s: Close returned %v, and the program was freed %d times", want, err, r.frees)
		}
	}
}

func TestBytesAreAligned(t *testing.T) {
	for n := 1; n < 200; n++ {
		data, err := Bytes(n)
		if err != nil || len(data) != n || uintptr(unsafe.Pointer(&data[0]))%kernel.Alignment != 0 {
			t.Fatalf("Bytes(%d) gave %d bytes at %p: %v", n, len(data), data, err)
		}
	}
}
