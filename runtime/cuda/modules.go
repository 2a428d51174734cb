package cuda

import (
	"errors"
	"fmt"
	"sync"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/runtime/cuda/internal/driver"
)

// modules holds the code that a device and its forks have loaded. Calls side by side
// run the same copy of a kernel, and so share the caches of its instructions.
type modules struct {
	mu     sync.Mutex
	loaded map[*Binary]*module
}

type module struct {
	binary      *Binary
	handle      driver.Module
	entry       driver.Function
	sharedBytes int // that a launch may ask for
	users       int
}

// defaultSharedBytes is what a kernel gets without asking (48 KiB), less room for static shared memory.
const defaultSharedBytes = 32 << 10

// take returns the module of a binary, ready to be launched as f.
func (s *modules) take(stream *driver.Stream, b *Binary, f codegen.Function) (m *module, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m = s.loaded[b]; m == nil {
		m = &module{binary: b, sharedBytes: defaultSharedBytes}
		if m.handle, err = stream.LoadModule(b.CUBIN); err != nil {
			return nil, fmt.Errorf("loading kernel %s: %w", f.Name, err)
		}
	}
	if err := m.prepare(stream, f); err != nil {
		if m.users == 0 {
			err = errors.Join(err, stream.UnloadModule(m.handle))
		}
		return nil, err
	}
	s.loaded[b], m.users = m, m.users+1
	return m, nil
}

func (m *module) prepare(stream *driver.Stream, f codegen.Function) (err error) {
	if m.users == 0 {
		if m.entry, err = stream.Function(m.handle, m.binary.Entry); err == nil && f.Cluster > 8 {
			err = stream.AllowLargeClusters(m.entry)
		}
		if err != nil {
			return fmt.Errorf("loading kernel %s: %w", f.Name, err)
		}
	}
	if f.SharedBytes > m.sharedBytes {
		if err := stream.AllowShared(m.entry, f.SharedBytes); err != nil {
			return fmt.Errorf("giving kernel %s %d bytes of shared memory: %w", f.Name, f.SharedBytes, err)
		}
		m.sharedBytes = f.SharedBytes
	}
	return nil
}

// release unloads a module after its last user, whose launches must have ended.
func (s *modules) release(stream *driver.Stream, m *module) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.users--; m.users > 0 {
		return nil
	}
	delete(s.loaded, m.binary)
	return stream.UnloadModule(m.handle)
}
