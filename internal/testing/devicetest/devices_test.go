package devicetest

import (
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/target"
	"github.com/nnc-compiler/nnc/internal/testing/hostcuda"
	"github.com/nnc-compiler/nnc/internal/testing/testenv"
	"github.com/nnc-compiler/nnc/runtime"
	"github.com/nnc-compiler/nnc/runtime/cpu"
	"github.com/nnc-compiler/nnc/runtime/cuda"
	"github.com/nnc-compiler/nnc/runtime/ref"
)

var (
	devicesFlag  = flag.String("devices", "", "run only the configurations whose names start with one of this comma-separated list")
	seedsFlag    = flag.String("seeds", "", "the seeds of random tests, as FIRST:END")
	largeFlag    = flag.Bool("large", false, "use large random shapes")
	thoroughFlag = flag.Bool("thorough", false, "run every test on every configuration, and compile all kernels with NVRTC")
)

// config is a device and a way to compile for it.
type config struct {
	name       string
	open       func() (runtime.Device, error)
	target     kernel.Target // if not the device's own
	cacheBytes int           // if not the target's own
	noFuse     bool
	crowded    bool
}

// With few processors and a tiny cache, small problems get the tiles, loops and recomputation that large ones get on a real card.
var (
	smallHopper = kernel.Target{Arch: 90, Processors: 2, SharedBytes: kernel.Hopper.SharedBytes, CacheBytes: 1 << 10}
	smallTuring = kernel.Target{Arch: 75, Processors: 4, SharedBytes: 64 << 10, CacheBytes: 4 << 10}
)

// small returns a card of that architecture with few processors and a tiny cache.
func small(arch int) kernel.Target {
	t := target.OfArch(arch)
	t.Processors, t.CacheBytes = 4, 4<<10
	return t
}

func openCPU() (runtime.Device, error) { return cpu.Open(2), nil }

var (
	reference = config{name: "ref", open: func() (runtime.Device, error) { return ref.Open(), nil }}
	onCPU     = []config{{name: "cpu", open: openCPU}, {name: "cpu-unfused", open: openCPU, noFuse: true}, {name: "cpu-small-cache", open: openCPU, cacheBytes: 1 << 10}}
	onHost    = []config{
		{name: "host-90", open: func() (runtime.Device, error) { return hostcuda.Open(kernel.Hopper) }},
		{name: "host-75-reversed", open: func() (runtime.Device, error) { return hostcuda.OpenReversed(smallTuring) }},
		{name: "host-90-small-reversed", open: func() (runtime.Device, error) { return hostcuda.OpenReversed(smallHopper) }},
		{name: "host-90-unfused", open: func() (runtime.Device, error) { return hostcuda.OpenReversed(kernel.Hopper) }, noFuse: true},
	}
	// otherCards take turns with those, in the tests that run many seeds.
	otherCards = []config{
		{name: "host-80", open: func() (runtime.Device, error) { return hostcuda.Open(target.OfArch(80)) }},
		{name: "host-86-small-reversed", open: func() (runtime.Device, error) { return hostcuda.OpenReversed(small(86)) }},
		{name: "host-120", open: func() (runtime.Device, error) { return hostcuda.Open(target.OfArch(120)) }},
	}
	// tunedHost takes schedules that the tuner might, and that the default never would.
	tunedHost = config{name: "host-90-tuned", open: func() (runtime.Device, error) {
		return hostcuda.OpenTuned(kernel.Hopper, func(product string, candidates []string) int {
			return int(crc32.ChecksumIEEE([]byte(product))>>1) % len(candidates)
		})
	}}
	onGPU = []config{
		{name: "cuda-fused", open: cuda.Open},
		{name: "cuda-unfused", open: cuda.Open, noFuse: true},
		{name: "cuda-75", open: cuda.Open, target: smallTuring},
		{name: "cuda-small-cache", open: cuda.Open, cacheBytes: 1 << 10},
	}
)

func (c config) isHost() bool { return strings.HasPrefix(c.name, "host") }
func (c config) isGPU() bool  { return strings.HasPrefix(c.name, "cuda") }

func (c config) wanted() bool {
	return slices.ContainsFunc(strings.Split(*devicesFlag, ","), func(prefix string) bool { return strings.HasPrefix(c.name, prefix) })
}

func hasGPU() bool {
	_, err := cuda.PresentTarget()
	return err == nil
}

// everywhere lists all the configurations but otherCards.
func everywhere() []config { return slices.Concat([]config{reference}, onCPU, onHost, onGPU) }

// inTurn lists the compiled configurations, with only the n-th of those on the host, which are slow to build.
func inTurn(n int) []config {
	if *thoroughFlag {
		return slices.Concat(everywhere()[1:], otherCards)
	}
	hosts := slices.Concat(onHost, otherCards)
	return slices.Concat(onCPU, []config{hosts[n%len(hosts)]}, onGPU)
}

// device is an open config.
type device struct {
	*testing.T
	runtime.Device
	config config
}

// on runs a test on each of the configurations.
func on(t *testing.T, configs []config, test func(d device)) {
	for _, c := range configs {
		if !c.wanted() || c.isGPU() && !hasGPU() && *devicesFlag == "" {
			continue // TestGPUIsPresent tells why
		}
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			d, err := c.open()
			if c.isHost() {
				testenv.Need(t, err)
			}
			check(t, err)
			t.Cleanup(func() { check(t, d.Close()) })
			test(device{t, d, c})
		})
	}
}

func TestGPUIsPresent(t *testing.T) {
	d := cuda.Diagnose()
	if d.GPUErr != nil {
		t.Skipf("no test runs on a GPU: %v", d.GPUErr)
	}
	t.Log(d)
	check(t, d.NVRTCErr)
}

// trial is one run of a random test.
type trial struct {
	seed  int
	large bool
}

func (r trial) random() *rand.Rand { return rand.New(rand.NewPCG(uint64(r.seed), 0)) }

// trials runs a random test for n seeds. A GPU gets three times as many, and every other one is large.
func trials(t *testing.T, n int, test func(*testing.T, trial)) {
	t.Parallel()
	first, end := 0, n
	if hasGPU() {
		end *= 3
	}
	if *seedsFlag != "" {
		_, err := fmt.Sscanf(*seedsFlag, "%d:%d", &first, &end)
		check(t, err)
	}
	for seed := first; seed < end; seed++ {
		r := trial{seed, *largeFlag || hasGPU() && seed%2 == 1}
		t.Run(fmt.Sprintf("seed=%d,large=%v", seed, r.large), func(t *testing.T) {
			t.Parallel()
			test(t, r)
		})
	}
}

// configs leaves large shapes off the host, unless they were asked for.
func (r trial) configs(more ...config) []config {
	return slices.DeleteFunc(append(inTurn(r.seed), more...), func(c config) bool { return c.isHost() && r.large && !*largeFlag })
}

var check = testenv.Check
