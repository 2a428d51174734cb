package cuda

import (
	"fmt"
	"os"
	goruntime "runtime"
	"slices"
	"sync"
	"sync/atomic"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
)

// Binary is the machine code of one kernel.
type Binary struct {
	Entry string // the kernel's symbol
	CUBIN []byte
}

// Compile returns a binary for each function of the module, for an architecture such as 90.
// Functions with equal code share one. It needs NVRTC but no GPU or driver.
func Compile(module *codegen.Module, arch int) ([]*Binary, error) {
	c, _, err := newCompiler(arch, 0)
	if err != nil {
		return nil, err
	}
	return c.compile(sourcesOf(module))
}

// compiler compiles for one architecture, through the cache.
type compiler struct {
	nvrtc *nvrtc
	arch  int
	cache cache
	named bool // kernels keep their names and lines, for profilers

	saved   map[cacheKey][]byte // CUBINs by source
	missing error               // why nvrtc is nil
}

// newCompiler finds an NVRTC for arch whose code the driver can load, and says where it
// looked. An arch or a driverVersion of 0 stands for any.
func newCompiler(arch, driverVersion int) (*compiler, []string, error) {
	c := &compiler{cache: defaultCache(), named: os.Getenv("NNC_DEBUG_KERNELS") == "1"}
	n, looked, err := findNVRTC(func(n *nvrtc) (err error) {
		if driverVersion != 0 && int(n.major) > driverVersion/1000 {
			return fmt.Errorf("NVRTC %s is newer than the driver, which supports CUDA %s", n.version(), cudaVersion(driverVersion))
		}
		if arch != 0 {
			c.arch, err = n.nearestArch(arch)
		}
		return err
	})
	if err != nil {
		return nil, looked, err
	}
	c.nvrtc = n
	return c, looked, nil
}

func cudaVersion(number int) string { return fmt.Sprintf("%d.%d", number/1000, number%1000/10) }

// source is a self-contained kernel whose entry point is the macro codegen.Entry.
type source struct{ name, text string }

func (c *compiler) compile(sources []source) ([]*Binary, error) {
	binaries := make([]*Binary, len(sources))
	shared := map[source]*Binary{}
	var distinct []int
	for i, s := range sources {
		if code := c.saved[keyOf(s.text)]; code != nil {
			if s.name = ""; shared[s] == nil {
				shared[s] = &Binary{codegen.Entry, code}
			}
		} else if c.nvrtc == nil {
			return nil, fmt.Errorf("kernel %s is not among the saved kernels, which must be exported for these sizes and options by this version of nnc, and %w", s.name, c.missing)
		} else if !c.named {
			s.name = codegen.Entry
		}
		if shared[s] == nil {
			shared[s] = &Binary{Entry: s.name}
			distinct = append(distinct, i)
		}
		binaries[i] = shared[s]
	}
	// Long sources go first, so that the workers end together.
	slices.SortStableFunc(distinct, func(a, b int) int { return len(sources[b].text) - len(sources[a].text) })

	var next atomic.Int64
	var failure atomic.Pointer[error]
	var workers sync.WaitGroup
	for range min(goruntime.GOMAXPROCS(0), len(distinct)) {
		workers.Go(func() {
			for n := next.Add(1); n <= int64(len(distinct)) && failure.Load() == nil; n = next.Add(1) {
				i := distinct[n-1]
				if err := c.fill(binaries[i], sources[i].text); err != nil {
					err = fmt.Errorf("compiling kernel %s with %s: %w", sources[i].name, c.nvrtc.path, err)
					failure.CompareAndSwap(nil, &err)
				}
			}
		})
	}
	workers.Wait()
	if err := failure.Load(); err != nil {
		return nil, *err
	}
	return binaries, nil
}

func (c *compiler) fill(b *Binary, text string) (err error) {
	options := []string{"-std=c++17", "--fmad=false", "-default-device", "-w", fmt.Sprintf("-arch=sm_%d", c.arch)}
	if c.arch == 90 {
		options[len(options)-1] += "a" // for products by warpgroups
	}
	if c.nvrtc.major >= 13 {
		options = append(options, "--no-cache") // its own cache would start the driver, and repeat ours
	}
	if c.named {
		options = append(options, "-lineinfo", "-D"+codegen.Entry+"="+b.Entry)
	}
	key := keyOf(append([]string{c.nvrtc.version(), text}, options...)...)
	if b.CUBIN = c.cache.get(key); b.CUBIN != nil {
		return nil
	}
	if b.CUBIN, err = c.nvrtc.compile(text, options); err != nil {
		return err
	}
	_ = c.cache.put(key, b.CUBIN) // the cache only saves time; Diagnose reports one that cannot be written
	return nil
}

func sourcesOf(module *codegen.Module) []source {
	sources := make([]source, len(module.Functions))
	for i, f := range module.Functions {
		sources[i] = source{f.Name, f.Source()}
	}
	return sources
}
