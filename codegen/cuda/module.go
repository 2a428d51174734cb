// Package cuda turns the kernels of a plan into CUDA C.
package cuda

import (
	"github.com/nnc-compiler/nnc/internal/kernel"
)

// Module is the CUDA form of a plan.
type Module struct {
	Functions []Function // one for each of the plan's kernels
}

// Function is one __global__ function and how to launch it on a one-dimensional grid.
//
// Its parameters are a pointer for each of Buffers; then, if Faults, a pointer to two
// zeroed i64, where a failed check leaves 1 + its number and the index; then, if Timed,
// the launch's iteration as a u32.
type Function struct {
	Name        string
	Comment     string // names the model nodes and buffers
	Code        string // the definition, under the name Entry; equal code can share one binary
	Blocks      int
	Threads     int
	SharedBytes int // dynamic shared memory
	Buffers     []*kernel.Buffer
	Faults      bool
	Timed       bool
	Overlaps    bool // it waits for earlier launches itself, so it may be launched programmatically
}

// Entry is the macro that stands for a function's name in its Code.
const Entry = "NNC_KERNEL"
