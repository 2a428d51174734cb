package engine

import (
	"testing"

	"github.com/nnc-compiler/nnc/runtime/cpu"
)

var fromFile = Config{Lengths: Lengths{Exact: 1, Regular: true}}

// wideShapes get an exact plan and two rungs, which have seven more under them.
var wideShapes = [][2]int{{20, 300}, {21, 301}, {5, 302}}

func TestNoCallCompilesUnderTwoCapacitiesThatWereMet(t *testing.T) {
	r := watch(t, rowSums{}, &observer{target: cpu.Target}, fromFile, 16)
	for i, want := range []int{1, 2, 10} {
		if r.sum(wideShapes[i][0], wideShapes[i][1]); len(r.compiled) != want {
			t.Fatalf("after %v there are %d plans, want %d", wideShapes[i], len(r.compiled), want)
		}
	}
	for _, batch := range []int{1, 2, 8, 9, 32} {
		for _, length := range []int{2, 32, 33, 128, 129, 512} {
			if r.sum(batch, length); len(r.compiled) != 10 {
				t.Fatalf("%d x %d compiled a plan", batch, length)
			}
		}
	}
}

func TestWhatIsCompiledAhead(t *testing.T) {
	tuned, declared := fromFile, fromFile
	tuned.Tune, declared.Lengths.Ranges = true, map[string]Range{"time": {Low: 200, High: 512}}
	for name, c := range map[string]struct {
		config       Config
		limit, plans int
	}{
		"nothing for a Go model":   {Config{Lengths: Lengths{Exact: 1}}, 16, 3},
		"nothing to tune":          {tuned, 16, 3},
		"no more than are kept":    {fromFile, 5, 5},
		"nothing under the ranges": {declared, 16, 4},
	} {
		t.Run(name, func(t *testing.T) {
			r := watch(t, rowSums{}, &observer{target: cpu.Target}, c.config, c.limit)
			for _, shape := range wideShapes {
				r.sum(shape[0], shape[1])
			}
			if len(r.compiled) != c.plans {
				t.Errorf("there are %d plans, want %d", len(r.compiled), c.plans)
			}
		})
	}
}

func TestSizesThatNoCallHasPinNothing(t *testing.T) {
	r := watch(t, rowSums{least: 20}, &observer{target: cpu.Target}, fromFile, 16)
	for _, shape := range wideShapes {
		r.sum(shape[0], shape[1])
	}
	ahead := len(r.compiled)
	r.sum(20, 600)
	if r.sum(20, 700); ahead != 7 || len(r.log) != 1 || r.launched.Graph.Inputs[0].Shape[1] != 2048 {
		t.Errorf("%d plans were compiled at first, the last call ran at %v, and the log is %q", ahead, r.launched.Graph.Inputs[0].Shape, r.log)
	}
}
