// Package cuda runs plans on an NVIDIA GPU. It finds the driver and NVRTC at run time, so it
// builds without cgo or a toolkit.
//
// The environment can change what it does:
//
//	NNC_NVRTC            the NVRTC library's file, instead of a search
//	NNC_CACHE            the folder of compiled kernels, or "off"
//	NNC_ARCH             shape plans for an older architecture, such as 75
//	NNC_TUNE=1           time several schedules of each product, and cache the fastest
//	NNC_NO_OVERLAP=1     start no kernel before those that it follows have ended
//	NNC_DEBUG_KERNELS=1  keep kernel names and line numbers, for profilers
package cuda

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cuda/internal/driver"
)

var (
	errClosed = errors.New("the cuda device is closed")
	errFreed  = errors.New("device memory, a program or a recording was used after it was freed")
)

// device is one stream on a GPU.
type device struct {
	gpu      driver.GPU
	target   kernel.Target
	compiler *compiler
	modules  *modules
	picks    *sync.Map // the tuner's choice for each product, which then stays
	overlap  bool
	tune     bool

	newStream func(driver.GPU) (*driver.Stream, error)
	lent      bool // the stream is the caller's, and there is no other
	shares    bool // it runs beside other streams, so its kernels leave them room on each multiprocessor

	mu     sync.Mutex // held from enter to leave
	stream *driver.Stream
	closed bool
	queue
	owned   map[resource]struct{}
	checked []*program // the programs that can fault
	fault   error      // found, and not yet returned by Wait
}

// resource is something that the device frees when it closes, unless it was freed before.
type resource interface{ release() error }

// Open returns a queue on the first GPU, which CUDA_VISIBLE_DEVICES chooses. The device is also a Profiler.
func Open() (runtime.Device, error) { return OpenSaved(nil) }

func (s system) open() (*device, error) { return s.openSaved(nil) }

func (s system) openSaved(saved *Saved) (*device, error) {
	return s.openGPU(s.gpus[0], saved, s.driver.NewStream)
}

func (s system) openGPU(gpu driver.GPU, saved *Saved, stream func(driver.GPU) (*driver.Stream, error)) (d *device, err error) {
	d = &device{gpu: gpu, modules: &modules{loaded: map[*Binary]*module{}}, picks: &sync.Map{}, newStream: stream, owned: map[resource]struct{}{}}
	if d.target, err = targetOf(d.gpu); err != nil {
		return nil, err
	}
	var noCompiler error
	if d.compiler, _, noCompiler = newCompiler(d.gpu.Arch, s.driver.Version); noCompiler != nil && saved == nil {
		return nil, noCompiler
	}
	if d.stream, err = stream(d.gpu); err != nil {
		return nil, fmt.Errorf("opening %s: %w", d.gpu.Name, err)
	}
	if noCompiler == nil {
		if d.target.NVRTC = d.compiler.nvrtc.number(); d.target.LargestCluster() > 1 {
			err = d.findLargestCluster()
		}
	}
	if err == nil && saved != nil {
		err = d.adopt(saved, s.driver.Version, noCompiler)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.tune = os.Getenv("NNC_TUNE") == "1"
	d.overlap = d.compiler.arch >= 90 && s.driver.HasOverlap() && os.Getenv("NNC_NO_OVERLAP") != "1"
	return d, nil
}

func (d *device) Name() string          { return "cuda" }
func (d *device) Target() kernel.Target { return d.target }

// do runs work with the device locked and its context current.
func (d *device) do(work func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return errClosed
	}
	if err := d.stream.Enter(); err != nil {
		return err
	}
	defer d.stream.Leave()
	return work()
}

// free releases r after the queued work. Doing so again, or after Close, does nothing.
func (d *device) free(r resource) error {
	err := d.do(func() error {
		if _, ok := d.owned[r]; !ok {
			return nil
		}
		delete(d.owned, r)
		return errors.Join(d.drain(), r.release())
	})
	if errors.Is(err, errClosed) {
		return nil
	}
	return err
}

func (d *device) Close() error {
	err := d.do(func() error {
		d.closed = true
		first := d.drain()
		keep := func(err error) {
			if first == nil { // a crashed context fails every call in the same way
				first = err
			}
		}
		for r := range d.owned { // recordings go before the code that they launch
			if _, ok := r.(*recording); ok {
				keep(r.release())
				delete(d.owned, r)
			}
		}
		for r := range d.owned {
			keep(r.release())
		}
		d.owned = nil
		keep(d.releaseQueue())
		keep(d.stream.Destroy())
		return first
	})
	if errors.Is(err, errClosed) {
		return nil
	}
	return err
}

// granule is the multiple of bytes in which device memory is taken.
const granule = 256

func roundUp(bytes int) int { return (bytes + granule - 1) / granule * granule }

type memory struct {
	owner   *device
	address driver.Address // 0 once freed
	bytes   int
}

func (m *memory) Len() int    { return m.bytes }
func (m *memory) Free() error { return m.owner.free(m) }

func (m *memory) release() error {
	address := m.address
	m.address = 0
	return m.owner.stream.Free(address)
}

func (d *device) Alloc(bytes int) (runtime.Memory, error) {
	if bytes < 0 {
		return nil, fmt.Errorf("cannot allocate %d bytes", bytes)
	}
	m := &memory{owner: d, bytes: bytes}
	err := d.do(func() (err error) {
		if m.address, err = d.allocZeroed(bytes); err == nil {
			d.owned[m] = struct{}{}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// allocZeroed waits for the zeroing, since another device may be the first to use the memory.
func (d *device) allocZeroed(bytes int) (driver.Address, error) {
	rounded := roundUp(max(bytes, 1))
	address, err := d.stream.Alloc(rounded)
	if failure := (*driver.Error)(nil); errors.As(err, &failure) && failure.Code == driver.OutOfMemory {
		if free, unknown := d.stream.FreeBytes(); unknown == nil {
			err = fmt.Errorf("the GPU has no room for %s, with %s of %s free: %w", size(bytes), size(free), size(d.gpu.MemoryBytes), err)
		}
	}
	if err != nil {
		return 0, err
	}
	if err = d.stream.Zero(address, rounded); err == nil {
		err = d.drain()
	}
	if err != nil {
		return 0, errors.Join(err, d.stream.Free(address))
	}
	return address, nil
}

// locate returns the address of a span that must hold that many bytes.
func locate(s runtime.Span, bytes int) (driver.Address, error) {
	m, ok := s.Memory.(*memory)
	switch {
	case !ok:
		return 0, errors.New("the memory is not from a cuda device")
	case m.address == 0:
		return 0, errFreed
	case s.Offset < 0 || s.Offset > m.bytes || bytes > m.bytes-s.Offset:
		return 0, fmt.Errorf("%d bytes at offset %d do not fit in memory of %d", bytes, s.Offset, m.bytes)
	}
	return m.address + driver.Address(s.Offset), nil
}
