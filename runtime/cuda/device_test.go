package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/support/dynlib"
	"github.com/nnc-compiler/nnc/internal/target"
	"github.com/nnc-compiler/nnc/internal/testing/testenv"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime"
)

// These tests run on testdata/driver.cc, so they need no GPU. Package devicetest covers real ones.

var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "nnc-cuda-test"); err == nil {
		err = os.Setenv("NNC_CACHE", scratch)
	}
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	m.Run()
}

var buildStandIn = sync.OnceValues(func() (string, error) {
	path := filepath.Join(scratch, "libcuda.so")
	out, err := exec.Command("g++", "-std=c++17", "-shared", "-fPIC",
		"-I", os.Getenv("NNC_TEST_CUDA_INCLUDE"), "-o", path, "testdata/driver.cc").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return path, nil
})

// linkedStandIn returns the driver of a build that is linked to one, and so cannot take another.
func linkedStandIn(t *testing.T) string {
	path := driverPaths()[0]
	lib, err := dynlib.Open(path)
	check(t, err)
	if _, err := lib.Symbol("standin_live"); err != nil {
		t.Skip("the linked driver is a real one; .ci/gorgonia runs this test on the stand-in")
	}
	return path
}

type standIn struct {
	*testing.T
	*device
	system system
	path   string
}

var check = testenv.Check

var wantError = testenv.WantError

// openStandIn also checks that closing the device frees all that it took from the driver.
func openStandIn(t *testing.T) standIn {
	if os.Getenv("NNC_TEST_CUDA_INCLUDE") == "" {
		testenv.Need(t, errors.New("NNC_TEST_CUDA_INCLUDE does not name a folder with cuda.h"))
	}
	_, err := exec.LookPath("g++")
	testenv.Need(t, err)
	needCompiler(t)
	s := standIn{T: t}
	if linkedNVRTC() != "" {
		s.path = linkedStandIn(t)
	} else {
		s.path, err = buildStandIn()
		check(t, err)
	}
	s.system, err = loadSystem([]string{"libmissing.so", s.path})
	check(t, err)
	before := s.control("live")
	s.device, err = s.system.open()
	check(t, err)
	t.Cleanup(func() {
		check(t, s.Close())
		if leaked := s.control("live") - before; leaked != 0 {
			t.Errorf("%d of the driver's objects outlive Close", leaked)
		}
	})
	return s
}

func (s standIn) control(name string, args ...uintptr) uintptr {
	lib, err := dynlib.Open(s.path)
	check(s.T, err)
	f, err := lib.Symbol("standin_" + name)
	check(s.T, err)
	return dynlib.Call(f, args...)
}

func (s standIn) graphs() []string {
	return strings.Split(strings.TrimSpace(dynlib.GoString((*byte)(dynlib.Pointer(s.control("graphs"))))), "\n")
}

func (s standIn) alloc(bytes int) runtime.Span {
	m, err := s.Alloc(bytes)
	check(s.T, err)
	return runtime.Span{Memory: m}
}

// call loads a plan in which kernel 0 overlaps and kernel 1 does not.
func (s standIn) call(launches ...kernel.Launch) runtime.Call {
	buffers := []*kernel.Buffer{
		{ID: 0, DType: ir.I32, Len: 3, Storage: kernel.Zeroed},
		{ID: 1, DType: ir.I32, Len: 1, Storage: kernel.Constant, Data: []byte{42, 0, 0, 0}},
		{ID: 2, DType: ir.I32, Len: 1, Storage: kernel.State},
	}
	plan := &kernel.Plan{
		Graph: &ir.Graph{States: make([]ir.State, 1)}, Target: s.Target(), Buffers: buffers, Launches: launches,
		ArenaBytes: 100, Checks: []kernel.Check{{Node: "first", Hi: 2}, {Node: "second", Hi: 3}},
	}
	p, err := s.load(plan, []codegen.Function{
		{Blocks: 3, Threads: 64, SharedBytes: 100 << 10, Buffers: buffers[1:], Faults: true, Timed: true, Spread: true, Overlaps: true},
		{Blocks: 5, Threads: 32, Buffers: buffers[1:], Faults: true, Timed: true},
	}, []source{{"a", emptyKernel}, {"b", emptyKernel}})
	check(s.T, err)
	return runtime.Call{Program: p, States: []runtime.Span{s.alloc(4)}}
}

func (s standIn) record(calls ...runtime.Call) runtime.Recording {
	r, err := s.Record(calls...)
	check(s.T, err)
	return r
}

func TestTargetComesFromTheDevice(t *testing.T) {
	s := openStandIn(t)
	want := kernel.Target{Arch: 90, Processors: 114, SharedBytes: 227 << 10, CacheBytes: 40 << 20, Cluster: 12, ClockHz: 1.5e9, BytesPerSecond: 2.048e12, NVRTC: s.compiler.nvrtc.number()}
	if s.Target() != want {
		t.Errorf("got %+v, want %+v", s.Target(), want)
	}
	d := s.system.diagnose(nil)
	if diff := cmp.Diff([]GPU{{"Stand-in", 90, 114, 1 << 30, 1.5e9, 2.048e12}}, d.GPUs); diff != "" {
		t.Error(diff)
	}
	if text := d.String(); !strings.Contains(text, "Stand-in, sm_90, 114 multiprocessors, 1.0 GiB") || d.NVRTCErr != nil || d.CacheErr != nil {
		t.Errorf("the diagnosis is\n%s", text)
	}

	if check(t, s.Limit(target.Limits{NoF64Sums: true})); s.Target().HasFastF64() {
		t.Errorf("the option leaves the target %+v", s.Target())
	}

	t.Setenv("NNC_ARCH", "75")
	s = openStandIn(t)
	if want.Arch, want.SharedBytes, want.Cluster = 75, 64<<10, 0; s.Target() != want || s.compiler.arch != 90 {
		t.Errorf("got %+v compiled for %d, want %+v compiled for 90", s.Target(), s.compiler.arch, want)
	}
	t.Setenv("NNC_ARCH", "")
	t.Setenv("NNC_NO_F64_SUMS", "1")
	if s = openStandIn(t); s.Target().HasFastF64() {
		t.Errorf("NNC_NO_F64_SUMS leaves the target %+v", s.Target())
	}
	t.Setenv("NNC_ARCH", "100")
	_, err := s.system.open()
	wantError(t, err, "NNC_ARCH", "from 50 to this GPU's 90")
}

func TestCopiesKeepTheirOrder(t *testing.T) {
	s := openStandIn(t)
	random := rand.New(rand.NewPCG(1, 2))
	noise := make([]byte, 2*ringBytes+12345)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	span, model := s.alloc(len(noise)), make([]byte, len(noise))

	type download struct{ got, want []byte }
	var pending, marked []download
	var mark runtime.Mark
	for step := range 6000 {
		n := random.IntN(1 << random.IntN(18))
		if step < 1000 { // the small ring goes round a few times before it is replaced
			n = min(n, smallCopyBytes)
		} else if step%500 == 499 {
			n = random.IntN(len(noise))
		}
		at := runtime.Span{Memory: span.Memory, Offset: random.IntN(len(noise) - n)}
		if random.IntN(2) == 0 {
			src := bytes.Clone(noise[random.IntN(len(noise)-n):][:n])
			check(t, s.Upload(at, src))
			copy(model[at.Offset:], src)
			clear(src)
		} else {
			pending = append(pending, download{make([]byte, n), bytes.Clone(model[at.Offset:][:n])})
			check(t, s.Download(pending[len(pending)-1].got, at))
		}
		if random.IntN(300) == 0 {
			check(t, s.Wait(mark))
			for _, d := range marked {
				if !bytes.Equal(d.got, d.want) {
					t.Fatalf("by step %d, a download of %d bytes was wrong", step, len(d.got))
				}
			}
			var err error
			mark, err = s.Mark()
			check(t, err)
			pending, marked = nil, pending
		}
	}
}

func TestMarksThatNobodyWaitsForStayBounded(t *testing.T) {
	s := openStandIn(t)
	r := s.record(s.call(kernel.Launch{}))
	for range 3 * maxEvents {
		check(t, r.Launch())
		_, err := s.Mark()
		check(t, err)
	}
	if n := len(s.events) + len(s.spare); n > maxEvents {
		t.Errorf("the device holds %d events", n)
	}
}

func TestGraphFollowsThePlan(t *testing.T) {
	launches := []kernel.Launch{{Kernel: 0}, {Kernel: 1, Iteration: 7, After: []int{0}}, {Kernel: 0, After: []int{0}}}
	want := []string{
		"<<<3,64,117248>>>(42,0)",
		"<<<5,32,0>>>(42,7) after 0",
		"<<<3,64,117248>>>(42,0) overlapping 0",
		"<<<3,64,117248>>>(42,0) overlapping 1 overlapping 2",
		"<<<5,32,0>>>(42,7) after 3",
		"<<<3,64,117248>>>(42,0) overlapping 3",
	}
	for range 2 {
		s := openStandIn(t)
		call := s.call(launches...)
		s.graphs()
		s.record(call, s.call(), call)
		if diff := cmp.Diff(want, s.graphs()); diff != "" {
			t.Error(diff)
		}
		t.Setenv("NNC_NO_OVERLAP", "1")
		for i := range want {
			want[i] = strings.ReplaceAll(want[i], "overlapping", "after")
		}
	}
}

func TestWideCallsMeetInOneNode(t *testing.T) {
	s := openStandIn(t)
	call := s.call(make([]kernel.Launch, 6)...)
	s.graphs()
	s.record(call, call)
	want := []string{"join after 0 after 1 after 2 after 3 after 4 after 5", "<<<3,64,117248>>>(42,0) after 6"}
	if diff := cmp.Diff(want, s.graphs()[6:8]); diff != "" {
		t.Error(diff)
	}
}

func TestShortCallsOvertakeLongOnes(t *testing.T) {
	s := openStandIn(t)
	for elements, want := range map[int]string{1: " at priority -3", 1 << 29: " at priority -1", 1 << 31: ""} {
		b := ir.NewBuilder()
		w := b.Param("w", ir.Init{}, ir.F32, elements)
		b.Update(w, b.Add(w, w))
		g, err := b.Finish()
		check(t, err)
		call := s.call(kernel.Launch{Kernel: 1})
		call.Program.(*program).plan.Graph, call.Scratch = g, s.alloc(100)
		s.graphs()
		s.record(call)
		if got := s.graphs()[0]; got != "<<<5,32,0>>>(42,0)"+want {
			t.Errorf("a step that updates %d elements is %q, want%q", elements, got, want)
		}
	}
}

func TestAForkLeavesRoomOnEachMultiprocessor(t *testing.T) {
	s := openStandIn(t)
	fork, err := s.Fork()
	check(t, err)
	defer func() { check(t, fork.Close()) }()
	s.device = fork.(*device)
	call := s.call(kernel.Launch{Kernel: 0})
	s.graphs()
	s.record(call)
	if got, want := s.graphs()[0], "<<<3,64,102400>>>(42,0)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestStepAllocatesNothing(t *testing.T) {
	if testenv.RaceDetector {
		t.Skip("the race detector makes sync.Pool drop what purego keeps in it")
	}
	s := openStandIn(t)
	call := s.call(kernel.Launch{})
	r, data := s.record(call), make([]byte, 4)
	if n := testing.AllocsPerRun(100, func() {
		check(t, errors.Join(s.Upload(call.States[0], data), r.Launch(), s.Download(data, call.States[0]), runtime.Sync(s.device)))
	}); n != 0 {
		t.Errorf("a step allocates %v times", n)
	}
}

func TestFaultIsReportedOnce(t *testing.T) {
	s := openStandIn(t)
	call := s.call(kernel.Launch{})
	r := s.record(call)
	fail := func() {
		s.control("fault", 2, 1<<32)
		check(t, r.Launch())
		s.control("fault", 0, 0)
	}
	fail()
	wantError(t, runtime.Sync(s.device), "second", "index 4294967296")
	check(t, r.Launch())
	check(t, runtime.Sync(s.device))

	fail()
	times, err := s.Profile(call)
	if err != nil || len(times) != 1 {
		t.Errorf("Profile gave %v, %v", times, err)
	}
	wantError(t, runtime.Sync(s.device), "second")

	fail()
	check(t, errors.Join(r.Free(), call.Program.Free()))
	wantError(t, runtime.Sync(s.device), "second")
}

func TestMisuseIsAnError(t *testing.T) {
	s := openStandIn(t)
	call := s.call(kernel.Launch{})
	wantError(t, s.Upload(call.States[0], make([]byte, 5)), "do not fit")
	_, err := s.Record(runtime.Call{Program: call.Program})
	wantError(t, err, "0 states")
	_, err = s.Record(runtime.Call{Program: call.Program, States: []runtime.Span{{Memory: s.alloc(64).Memory, Offset: 4}}})
	wantError(t, err, "not a multiple of 32")
	_, err = s.Load(&kernel.Plan{})
	wantError(t, err, "compile it for this device")

	r := s.record(call)
	check(t, errors.Join(call.States[0].Memory.Free(), call.States[0].Memory.Free()))
	wantError(t, r.Launch(), "freed")
	check(t, s.Close())
	wantError(t, r.Launch(), "closed")
	check(t, r.Free())
}

func TestErrorsSayWhatToDo(t *testing.T) {
	_, err := loadSystem([]string{"libmissing.so"})
	wantError(t, err, "no NVIDIA driver", "install")

	s := openStandIn(t)
	_, err = s.Alloc(3 << 30)
	wantError(t, err, "no room for 3.0 GiB", "1.0 GiB free", "smaller batch")
	s.alloc(1)

	defer s.control("crash", 0)
	s.control("crash", 700)
	wantError(t, runtime.Sync(s.device), "error 700", "restart")
	s.control("crash", 100)
	if _, err = loadSystem([]string{s.path}); !errors.Is(err, ErrNoGPU) {
		t.Errorf("got %v, want ErrNoGPU", err)
	}
	wantError(t, err, "CUDA_VISIBLE_DEVICES")
}
