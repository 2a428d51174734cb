package cpu

import (
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/nnc-compiler/nnc/internal/testing/samples"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
	"github.com/nnc-compiler/nnc/passes"
	"github.com/nnc-compiler/nnc/runtime/internal/simd"
)

// The graph has each kind of memory that a stage refers to: packed weights, an operand that lasts through a loop, and bands.
func TestForksRunOneExecutableSideBySide(t *testing.T) {
	g := build(func(b *ir.Builder) []*ir.Node {
		window := nn.Window{Size: []int{3, 3}, Padding: []int{1, 1}}
		image := nn.Convolve(b, b.Input("image", ir.F32, 2, 16, 12, 12), b.Param("filter", ir.Init{Offset: 0.5}, ir.F32, 32, 16, 3, 3), nil, window, 1)
		w := b.Input("w", ir.F32, 64, 64)
		last, _ := b.Scan(ir.Loop{Length: 20, Carries: []*ir.Node{b.Input("h", ir.F32, 24, 64)}}, func(b *ir.Builder, _ *ir.Node, h, _ []*ir.Node) (next, outputs []*ir.Node) {
			return []*ir.Node{b.Apply(ir.OpTanh, nn.Affine(b, h[0], w, nil))}, nil
		})
		q := b.Input("q", ir.F32, 4, 4, 128, 16)
		return []*ir.Node{image, last[0], nn.Attend(b, q, q, q, nn.Attention{})}
	})
	root, plan := open(2, simd.Best()), must(passes.Compile(g, passes.Options{Target: Target}))
	defer func() { must(0, root.Close()) }()
	if e := must(root.compile(plan)); len(e.packed) == 0 || !slices.ContainsFunc(e.lasting, func(bytes int) bool { return bytes > 0 }) || !e.needs.bands {
		t.Fatalf("the plan has %d packed weights, lasting blocks of %v, and bands %t", len(e.packed), e.lasting, e.needs.bands)
	}
	install := must(root.Precompile(plan))
	var forks sync.WaitGroup
	for seed := range uint64(4) {
		inputs := samples.Inputs(g, seed)
		alone := load(t, open(1, simd.Best()), g, passes.Options{Target: Target}, inputs)
		must(0, alone.step())
		want, _ := alone.results()
		fork := must(root.Fork()).(*device)
		l := place(fork, plan, must(install(fork)), inputs)
		forks.Go(func() {
			defer func() { must(0, fork.Close()) }()
			for range 20 {
				must(0, l.step())
				if got, _ := l.results(); !reflect.DeepEqual(want, got) {
					t.Errorf("fork %d got other results than a device that is alone", seed)
					return
				}
			}
		})
	}
	forks.Wait()
}
