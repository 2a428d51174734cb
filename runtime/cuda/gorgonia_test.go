//go:build gorgonia

package cuda

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"gorgonia.org/cu"

	codegen "github.com/nnc-compiler/nnc/codegen/cuda"
	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/runtime"
)

func TestClosingLeavesTheCallersStream(t *testing.T) {
	s := openStandIn(t)
	context, err := cu.Device(7).RetainPrimaryCtx()
	check(t, err)
	var stream cu.Stream
	check(t, s.do(func() (err error) { stream, err = cu.MakeStream(cu.NonBlocking); return err }))
	before := s.control("live")
	d, err := OpenStream(context, stream, nil)
	check(t, err)
	_, err = d.Alloc(4)
	check(t, err)
	check(t, d.Close())
	if after := s.control("live"); after != before {
		t.Errorf("the driver's objects went from %d to %d", before, after)
	}
	check(t, s.do(stream.Destroy))

	_, err = OpenStream(cu.CUContext{}, stream, nil)
	wantError(t, err, "context is empty")
}

func TestKernelsGetTheCallersAddresses(t *testing.T) {
	s := openStandIn(t)
	b := ir.NewBuilder()
	b.Output("y", b.Input("x", ir.F32, 16))
	g, err := b.Finish()
	check(t, err)
	buffers := []*kernel.Buffer{{ID: 0, DType: ir.F32, Len: 16, Storage: kernel.Input}, {ID: 1, DType: ir.F32, Len: 16, Storage: kernel.Output}}
	p, err := s.load(&kernel.Plan{Graph: g, Target: s.Target(), Buffers: buffers, Launches: make([]kernel.Launch, 2)},
		[]codegen.Function{{Blocks: 3, Threads: 64, Buffers: buffers}}, []source{{"a", emptyKernel}})
	check(t, err)
	base := cu.DevicePtr(s.alloc(256).Memory.(*memory).address)
	launch := func(x, y cu.DevicePtr) error {
		return LaunchInPlace(p, map[string]cu.DevicePtr{"x": x}, map[string]cu.DevicePtr{"y": y}, nil)
	}
	s.graphs()
	wantError(t, launch(0, base+4), `input "x" is missing`, `output "y" is at`, "multiple of 32")
	wantError(t, launch(64, base+224), "not in an allocation", "CUDA error 500", "needs 64 bytes, but its allocation ends after 32")
	wantError(t, launch(base+32, base), `output "y" overlaps input "x"`)
	check(t, launch(base+128, base+192))
	check(t, runtime.Sync(s.device))
	want := fmt.Sprintf("<<<3,64>>>(%d,%d)", uint64(base+128), uint64(base+192))
	if diff := cmp.Diff([]string{want, want}, s.graphs()); diff != "" {
		t.Error(diff)
	}
}
