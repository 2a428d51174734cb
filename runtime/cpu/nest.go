package cpu

import (
	"unsafe"

	"github.com/nnc-compiler/nnc/runtime/internal/simd"
	"github.com/nnc-compiler/nnc/runtime/internal/window"
)

// tilePoints is the most points in a tile. A handful of registers of this size fit the first cache.
const tilePoints = 1024

// shape says along which axes of a tile a value varies. A register holds only those.
type shape uint8

const (
	single  shape = 0
	perCol  shape = 1
	perRow  shape = 2
	perBoth       = perCol | perRow
)

// nest is a scalar DAG compiled into instructions over tiles of two axes. It runs over the
// worker's range on its axes.
type nest struct {
	row, col   int
	rows, cols int // of a full tile
	outer      []int
	setup      []instruction // computes what is the same in every tile
	body       []instruction
}

// instruction computes a register from others, or stores one.
type instruction struct {
	kernel  simd.Kernel // run is used if this is nil
	run     func(w *worker, in *instruction)
	dst     int
	args    [4]int
	arity   int
	scalars int
	steps   [3]int // bytes from one element of a kernel's operand to the next; all 0 if not known
	shape   shape
	copies  bool // a load may not just point its register at the buffer
}

// worker is the state of one thread.
type worker struct {
	origin, extent coords // the range to run over
	at             coords // the first point of the tile
	rows, cols     int
	count          [4]int // elements in a register, by shape

	registers []unsafe.Pointer // where each register's elements are now
	own       []unsafe.Pointer // each register's own memory
	buffers   []unsafe.Pointer // the plan's
	scratch   []unsafe.Pointer // where each scratch area of the running stage is now
	private   unsafe.Pointer   // memory for those areas that belong to one worker
	shared    unsafe.Pointer   // and for those of all workers
	lasting   []unsafe.Pointer // the program's blocks that outlast a stage
	blocks    [][4]uint32
	pointers  []uintptr      // to the windows of the running task
	operands  [5]simd.Matrix // of a simd.Layer
	output    window.Output

	number int
	part   int              // in a band: where its own part of the shared scratch starts
	inBand []unsafe.Pointer // stands in for buffers there

	order   int  // of the running task among all that the program has run
	follows bool // the worker also ran the task before that
	fault   fault
	_       [64]byte
}

// fault is the first index that failed a check.
type fault struct {
	found        bool
	order, check int
	value        int64
}

// keepFirst takes other if it comes from an earlier task. Workers take tasks out of order.
func (f *fault) keepFirst(other fault) {
	if other.found && (!f.found || other.order < f.order) {
		*f = other
	}
}

func (n *nest) run(w *worker) {
	row, col := n.row, n.col
	rowEnd, colEnd := w.origin[row]+w.extent[row], w.origin[col]+w.extent[col]
	w.at[row], w.at[col], w.count[single] = w.origin[row], w.origin[col], 1
	if w.setTile(min(n.rows, w.extent[row]), min(n.cols, w.extent[col])); w.count[perBoth] == 0 {
		return
	}
	w.execute(n.setup)
	for {
		for r := w.origin[row]; r < rowEnd; r += n.rows {
			for c := w.origin[col]; c < colEnd; c += n.cols {
				w.at[row], w.at[col] = r, c
				w.setTile(min(n.rows, rowEnd-r), min(n.cols, colEnd-c))
				w.execute(n.body)
			}
		}
		if !w.advance(n.outer) {
			w.at[row], w.at[col] = w.origin[row], w.origin[col]
			return
		}
	}
}

func (w *worker) setTile(rows, cols int) {
	w.rows, w.cols = rows, cols
	w.count[perCol], w.count[perRow], w.count[perBoth] = cols, rows, rows*cols
}

// advance moves to the next point on the axes. After the last it returns to the first and reports false.
func (w *worker) advance(axes []int) bool {
	for i := len(axes) - 1; i >= 0; i-- {
		axis := axes[i]
		if w.at[axis]++; w.at[axis] < w.origin[axis]+w.extent[axis] {
			return true
		}
		w.at[axis] = w.origin[axis]
	}
	return false
}

func (w *worker) execute(program []instruction) {
	for i := range program {
		in := &program[i]
		if in.kernel == nil {
			in.run(w, in)
			continue
		}
		r := w.registers
		in.kernel(w.result(in), r[in.args[0]], r[in.args[1]], r[in.args[2]], w.count[in.shape], in.scalars)
	}
}

// result returns the memory that the instruction must fill.
func (w *worker) result(in *instruction) unsafe.Pointer {
	p := w.own[in.dst]
	w.registers[in.dst] = p
	return p
}

// size returns the rows and columns in a register of the given shape.
func (w *worker) size(s shape) (rows, cols int) {
	rows, cols = 1, 1
	if s&perRow != 0 {
		rows = w.rows
	}
	if s&perCol != 0 {
		cols = w.cols
	}
	return rows, cols
}

func results[T any](w *worker, in *instruction) []T {
	return unsafe.Slice((*T)(w.result(in)), w.count[in.shape])
}

// argument returns an argument that has the instruction's shape.
func argument[T any](w *worker, in *instruction, i int) []T {
	return unsafe.Slice((*T)(w.registers[in.args[i]]), w.count[in.shape])
}

// aligned returns zeroed memory that starts on a cache line.
func aligned(bytes int) unsafe.Pointer {
	p := unsafe.Pointer(unsafe.SliceData(make([]byte, bytes+128)))
	return unsafe.Add(p, -uintptr(p)&63)
}
