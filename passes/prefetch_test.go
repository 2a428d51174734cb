package passes_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nnc-compiler/nnc/ir"
)

func TestWeightsArePrefetchedOnlyIfTheyOutgrowTheCache(t *testing.T) {
	for width, want := range map[int]string{1500: "[w1][w2][w3][]", 800: "[][][][]"} {
		plan := planOf(t, onHopper, func(b *ir.Builder) *ir.Node {
			x := b.Input("x", ir.F32, 128, width)
			for layer := range 4 {
				x = matmul(b, x, b.Param(fmt.Sprint("w", layer), ir.Init{}, ir.F32, width, width))
			}
			return x
		})
		got := ""
		for _, k := range plan.Kernels {
			var names []string
			for _, b := range k.Prefetch {
				names = append(names, b.Name)
			}
			if k.Stages()[0].Product != nil {
				got += fmt.Sprint(names)
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("width %d (-want +got):\n%s", width, diff)
		}
	}
}
