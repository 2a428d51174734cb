package cuda

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cuda/internal/driver"
)

// Saved kernels are a sequence of records, so files can be joined. A record is a
// savedHeader, a CUBIN and the SHA-256 of both.
type savedHeader struct {
	Magic                         [8]byte
	Source                        cacheKey
	Arch, Processors, SharedBytes uint32 // the plan's target
	SlowF64                       bool
	Length                        uint32
}

var savedMagic = [8]byte([]byte("nnckern1"))

// Save compiles a module that was generated for target, and returns its kernels for
// OpenSaved. It needs NVRTC but no GPU or driver. Results may be joined end to end.
func Save(module *codegen.Module, target kernel.Target) ([]byte, error) {
	return save(sourcesOf(module), target)
}

func save(sources []source, target kernel.Target) ([]byte, error) {
	c, _, err := newCompiler(target.Arch, 0)
	if err != nil {
		return nil, err
	}
	c.named = false
	binaries, err := c.compile(sources)
	if err != nil {
		return nil, err
	}
	var out []byte
	written := map[*Binary]bool{}
	for i, b := range binaries {
		if written[b] {
			continue
		}
		written[b] = true
		header := savedHeader{savedMagic, keyOf(sources[i].text), uint32(target.Arch), uint32(target.Processors), uint32(target.SharedBytes), target.SlowF64, uint32(len(b.CUBIN))}
		record, err := binary.Append(nil, binary.LittleEndian, header)
		if err != nil {
			return nil, err
		}
		record = append(record, b.CUBIN...)
		sum := sha256.Sum256(record)
		out = append(append(out, record...), sum[:]...)
	}
	return out, nil
}

// Saved is kernels that were compiled ahead of time.
type Saved struct {
	targets []kernel.Target // in the order of their first records
	code    map[kernel.Target]map[cacheKey][]byte
}

// ParseSaved checks and decodes results of Save.
func ParseSaved(data []byte) (*Saved, error) {
	s := &Saved{code: map[kernel.Target]map[cacheKey][]byte{}}
	for len(data) > 0 {
		var h savedHeader
		start, err := binary.Decode(data, binary.LittleEndian, &h)
		end := start + int(h.Length)
		if err != nil || h.Magic != savedMagic || h.Length == 0 || int64(h.Length) > int64(len(data)-start-sha256.Size) ||
			sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
			return nil, errors.New("the saved kernels are damaged or from another version of nnc; export them again")
		}
		target := kernel.Target{Arch: int(h.Arch), Processors: int(h.Processors), SharedBytes: int(h.SharedBytes), SlowF64: h.SlowF64}
		if s.code[target] == nil {
			s.targets, s.code[target] = append(s.targets, target), map[cacheKey][]byte{}
		}
		s.code[target][h.Source] = bytes.Clone(data[start:end]) // the driver wants an aligned image
		data = data[end+sha256.Size:]
	}
	return s, nil
}

// OpenSaved is Open for a machine that may lack NVRTC. If some of the saved kernels suit
// the GPU, the device takes their target, and only other kernels need NVRTC. saved may be nil.
func OpenSaved(saved *Saved) (runtime.Device, error) {
	s, err := thisSystem()
	if err != nil {
		return nil, err
	}
	d, err := s.openSaved(saved)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// suiting returns the newest saved target whose code the GPU runs, and prefers the GPU's own.
func (s *Saved) suiting(g driver.GPU) (best kernel.Target, found bool) {
	for _, t := range s.targets {
		runs := t.Arch <= g.Arch && t.Arch/10 == g.Arch/10 && t.SharedBytes <= g.SharedBytes
		crawls := t.HasFastF64() && hasSlowF64(g)
		if runs && !crawls && (t.Arch > best.Arch || t.Arch == best.Arch && t.Processors == g.Processors) {
			best, found = t, true
		}
	}
	return best, found
}

// adopt gives the device the saved kernels that suit it. It returns why the device cannot
// work, given noCompiler, the error of the search for NVRTC.
func (d *device) adopt(s *Saved, noCompiler error) error {
	if s == nil {
		return noCompiler
	}
	target, found := s.suiting(d.gpu)
	switch {
	case !found && noCompiler != nil:
		return fmt.Errorf("none of the saved kernels is for this GPU's sm_%d (%s; export them on such a card), and %w", d.gpu.Arch, d.gpu.Name, noCompiler)
	case !found:
		return nil
	case noCompiler != nil:
		d.compiler = &compiler{arch: target.Arch, missing: noCompiler}
	}
	d.target, d.compiler.saved = target, s.code[target]
	return nil
}
