package driver

import (
	"errors"
	"runtime"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/dynlib"
)

// Address is a place in device memory.
type Address uintptr

// Event is a point in a stream.
type Event uintptr

// Stream is a non-blocking stream in a GPU's primary context. One goroutine at a time may
// use it, and must call every other method between Enter and Leave.
type Stream struct {
	lib     *Library
	context uintptr
	handle  uintptr

	// Calls pass their arguments and results through here, and so allocate nothing.
	args    [5]uintptr
	results [2]uintptr
}

// NewStream makes a stream on the GPU.
func (l *Library) NewStream(g GPU) (*Stream, error) {
	context, err := l.context(g)
	if err != nil {
		return nil, err
	}
	s := &Stream{lib: l, context: context}
	if err := s.Enter(); err != nil {
		return nil, err
	}
	defer s.Leave()
	const nonBlocking = 1
	if s.handle, err = s.create(streamCreate, nonBlocking); err != nil {
		return nil, err
	}
	return s, nil
}

// call passes only plain numbers, C pointers and pinned pointers.
func (s *Stream) call(f function, args ...uintptr) error {
	return s.lib.call(f, s.args[:copy(s.args[:], args)]...)
}

// result returns the address of a result. The Stream is on the heap, so it does not move.
func (s *Stream) result(i int) uintptr { return uintptr(unsafe.Pointer(&s.results[i])) }

// create calls a function whose first parameter receives a handle.
func (s *Stream) create(f function, args ...uintptr) (uintptr, error) {
	s.args[0], s.results[0] = s.result(0), 0
	err := s.lib.call(f, s.args[:1+copy(s.args[1:], args)]...)
	return s.results[0], err
}

// Enter ties the goroutine to its thread and makes the context current there.
func (s *Stream) Enter() error {
	runtime.LockOSThread()
	err := s.call(ctxPushCurrent, s.context)
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

// Leave gives the thread back as Enter found it.
func (s *Stream) Leave() {
	_ = s.call(ctxPopCurrent, s.result(1)) // fails only if nothing was pushed
	runtime.UnlockOSThread()
}

// Synchronize waits for all the work in the stream.
func (s *Stream) Synchronize() error { return s.call(streamSynchronize, s.handle) }

// Destroy frees the stream. Only Leave may follow.
func (s *Stream) Destroy() error { return s.call(streamDestroy, s.handle) }

// Alloc returns uninitialised device memory, aligned to 256 bytes.
func (s *Stream) Alloc(bytes int) (Address, error) {
	address, err := s.create(memAlloc, uintptr(bytes))
	return Address(address), err
}

// Free frees device memory.
func (s *Stream) Free(a Address) error { return s.call(memFree, uintptr(a)) }

// FreeBytes returns how much device memory is left.
func (s *Stream) FreeBytes() (int, error) {
	free, err := s.create(memGetInfo, s.result(1))
	return int(free), err
}

// Pinned is page-locked host memory that kernels can also reach.
type Pinned struct {
	Bytes  []byte
	Device Address
}

// AllocPinned returns uninitialised pinned memory.
func (s *Stream) AllocPinned(bytes int) (Pinned, error) {
	const deviceMap = 2
	host, err := s.create(memHostAlloc, uintptr(bytes), deviceMap)
	if err != nil {
		return Pinned{}, err
	}
	device, err := s.create(memHostGetDevicePointer, host, 0)
	if err != nil {
		return Pinned{}, errors.Join(err, s.call(memFreeHost, host))
	}
	return Pinned{dynlib.Bytes(host, bytes), Address(device)}, nil
}

// FreePinned frees pinned memory, if there is any.
func (s *Stream) FreePinned(p Pinned) error {
	if p.Bytes == nil {
		return nil
	}
	return s.call(memFreeHost, start(p.Bytes))
}

func start(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// Zero queues the zeroing of device memory.
func (s *Stream) Zero(dst Address, bytes int) error {
	return s.call(memset, uintptr(dst), 0, uintptr(bytes), s.handle)
}

// Upload queues a copy from pinned memory.
func (s *Stream) Upload(dst Address, pinned []byte) error {
	return s.call(memcpyHtoD, uintptr(dst), start(pinned), uintptr(len(pinned)), s.handle)
}

// Download queues a copy to pinned memory.
func (s *Stream) Download(pinned []byte, src Address) error {
	return s.call(memcpyDtoH, start(pinned), uintptr(src), uintptr(len(pinned)), s.handle)
}

// Copy queues a copy within the device.
func (s *Stream) Copy(dst, src Address, bytes int) error {
	return s.call(memcpyDtoD, uintptr(dst), uintptr(src), uintptr(bytes), s.handle)
}

// NewEvent makes an event that keeps no time.
func (s *Stream) NewEvent() (Event, error) {
	const disableTiming = 2
	event, err := s.create(eventCreate, disableTiming)
	return Event(event), err
}

// RecordEvent places the event after the work queued so far.
func (s *Stream) RecordEvent(e Event) error { return s.call(eventRecord, uintptr(e), s.handle) }

// AwaitEvent waits for the work before the event.
func (s *Stream) AwaitEvent(e Event) error { return s.call(eventSynchronize, uintptr(e)) }

// DestroyEvent frees an event.
func (s *Stream) DestroyEvent(e Event) error { return s.call(eventDestroy, uintptr(e)) }
