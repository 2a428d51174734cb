// Package kernel is the second IR: loops over scalar values, grouped into kernels,
// and the plan that orders them and places their buffers. It is plain data that every
// back end reads.
//
// Running a plan's launches in order, and in each kernel the tasks and then the tail,
// each stage to its end before the next, gives the right result. The rest of the
// structure says what may run at the same time.
package kernel

import (
	"fmt"
	"slices"

	"github.com/nnc-compiler/nnc/internal/index"
	"github.com/nnc-compiler/nnc/ir"
)

// Plan is one step of a graph, ready for a back end.
type Plan struct {
	Graph      *ir.Graph // as given to the compiler, before any pass, and with the derived states last
	Prepare    *ir.Graph // one step of it gives the derived states their values; nil if there are none
	Target     Target
	Precision  Precision
	Buffers    []*Buffer // Buffers[i].ID == i. A weight that only Prepare reads has none.
	Kernels    []*Kernel
	Launches   []Launch
	ArenaBytes int
	Checks     []Check
	Refusals   []Refusal
	Notes      []string // choices that the user should know of, such as a scan that is not persistent

	// Crowded says that many steps share the GPU. Their kernels then spend the least of its time, and not
	// of their own. Every sum keeps its order, so the results are the same to the bit.
	Crowded bool
}

// BlockThreads is the size of every block on a GPU, so that any tasks can share a kernel.
const BlockThreads = 256

// Precision says how far the operands of f32 products may be rounded.
type Precision uint8

// The precisions.
const (
	Strict Precision = iota
	TF32
	BF16
)

// String returns the name that --precision takes.
func (p Precision) String() string { return [...]string{"f32", "tf32", "bf16"}[p] }

// Alignment is the multiple of bytes at which every buffer starts. Callers' memory must keep it too.
const Alignment = 32

// Storage says where a Buffer lives.
type Storage uint8

// The kinds of storage. The caller provides the first three.
const (
	Input    Storage = iota // Graph.Inputs[Slot]; never written
	Output                  // Graph.Outputs[Slot]
	State                   // Graph.States[Slot]; updated in place
	Constant                // Data
	Arena                   // at Offset in the plan's scratch memory, whose contents do not last
	OnChip                  // used by one task, whose rows keep to their own part
	Zeroed                  // zero when the plan is loaded, and kept from step to step
)

// Buffer is a flat array.
type Buffer struct {
	ID      int
	Name    string // for readers; any text, and not unique
	DType   ir.DType
	Len     int
	Storage Storage
	Slot    int
	Offset  int
	Data    []byte
	Padding []index.Digit // where nothing needs its elements
	InParts bool          // several tasks write it, each other elements
	Frozen  bool          // state that no step of any plan writes, so a kernel may read it while earlier ones run
}

// IsSettled reports whether no launch can change the buffer.
func (b *Buffer) IsSettled() bool { return b.Storage == Constant || b.Frozen }

// Bytes returns the size of the whole buffer.
func (b *Buffer) Bytes() int { return b.Len * b.DType.Size() }

// Launch is one run of a kernel.
type Launch struct {
	Kernel    int
	Iteration int   // the value of Time, for a kernel that has Iterations
	After     []int // earlier launches that must have finished; those that they imply are left out

	Exchange *Exchange // that of the kernel's task, which runs in its place; or nil
}

// Kernel is what one launch runs.
type Kernel struct {
	Name       string
	Tasks      []*Task   // independent of each other
	Tail       *Task     // small, and run by one block after all of Tasks; may be nil
	Tickets    *Buffer   // with a Tail: a Zeroed U32 that counts finished blocks and is left at zero
	Prefetch   []*Buffer // weights of later kernels, which it brings into the cache
	Ahead      []Prefix  // the same, for thin products to ask for once they have asked for their own
	Iterations int       // if not 0, the kernel is part of a loop's body and Time comes from the launch
}

// Prefix is the first bytes of a buffer.
type Prefix struct {
	Buffer *Buffer
	Bytes  int
}

// Task is a sequence of steps that splits into Rows independent parts. Every buffer
// that it writes splits into Rows equal runs, as does every stage's parallel space, and
// row r reads what the task wrote only in run r. A block can thus take some rows through
// all the steps alone. A task of one stage outside a loop has Rows 0 and splits anyhow.
type Task struct {
	Rows  int
	Steps []Step

	Attention *Attention // if not nil, Rows is 0 and this says how the stages split
	Grid      *Grid      // if not nil, Rows is 0 and the task is a loop that has a kernel to itself
	Bands     *Bands     // if not nil, Rows is 0 and this says how a CPU splits the stages
	Rowwise   bool       // it runs as package rowwise schedules it, which stores no OnChip buffer
	Exchange  *Exchange  // if not nil, the stages are not run
	Cell      bool       // it runs as package cell lays it out, with its OnChip buffers in registers
}

// Step runs its stages in order, once, or for each Time below Iterations if that is not 0.
type Step struct {
	Iterations int
	Stages     []*Stage
}

// Check is a range check on indices. A step that fails one still runs to its end.
type Check struct {
	Node   string
	Lo, Hi int
}

// Fault returns the error for an index that failed the check.
func (c Check) Fault(value int64) error {
	return &ir.NodeError{Node: c.Node, Err: &IndexError{c, value}}
}

// IndexError is the cause of a Fault.
type IndexError struct {
	Check
	Value int64
}

func (e *IndexError) Error() string {
	return fmt.Sprintf("index %d is out of range; it must be from %d to %d", e.Value, e.Lo, e.Hi-1)
}

// Refusal records why a value passes through memory between two model nodes.
type Refusal struct {
	Producer, Consumer string
	Reason             string
}

// PeakBytes returns the device memory that a step needs: the arena and every buffer outside it.
func (p *Plan) PeakBytes() int {
	total := p.ArenaBytes
	for _, b := range p.Buffers {
		if b.Storage != Arena && b.Storage != OnChip {
			total += b.Bytes()
		}
	}
	return total
}

// Replaced reports, for each state, whether only Prepare reads it. A call needs no memory for such a state.
func (p *Plan) Replaced() []bool {
	replaced := slices.Repeat([]bool{p.Prepare != nil}, len(p.Graph.States))
	for _, b := range p.Buffers {
		if b.Storage == State {
			replaced[b.Slot] = false
		}
	}
	return replaced
}
