// Package simd holds the inner loops of the CPU engine and of generated Go: elementwise
// kernels, folds, copies, random bits and matrix products. Each has a portable version,
// and the hot ones have assembly for amd64 as well.
//
// Nothing here checks bounds. Strides count elements.
package simd

import (
	"sync"
	"unsafe"

	"github.com/nnc-compiler/nnc/internal/num/philox"
)

// Lane is the type in which a kernel holds its elements.
type Lane uint8

// The lanes.
const (
	F32 Lane = iota
	F64
	I64
	Mask // a uint32 that is all ones or zero
)

// Size returns the bytes in one element.
func (l Lane) Size() int {
	if l == F32 || l == Mask {
		return 4
	}
	return 8
}

// String returns the name that ends the names of the lane's kernels.
func (l Lane) String() string { return [...]string{"f32", "f64", "i64", "mask"}[l] }

// ScalarBytes is how much memory a scalar operand of a Kernel fills with copies of its value.
const ScalarBytes = 32

// Kernel computes n elements of dst from the operands that it takes. Bit i of scalars is set
// if operand i is a scalar. An element's result does not depend on its position, and dst may
// be an operand of the same lane.
type Kernel func(dst, a, b, c unsafe.Pointer, n, scalars int)

// Fold combines the n elements at x into the one at acc.
type Fold func(acc, x unsafe.Pointer, n int)

// Set is the inner loops for one instruction set.
type Set struct {
	Name string

	kernels map[string]Kernel
	folds   map[string]Fold
	tiles   [2]tiles // by Lane
	dots    [2]dots
	windows [3]windowTiles // by WindowKind

	winogradInputs  func(dst unsafe.Pointer, dstRow, plane int, starts *uintptr, first, second int, sign float32, tiles, channels int)
	winogradResults func(a, b, c, d, products unsafe.Pointer, plane, cols int)

	// The rest are nil in the portable set.
	Whole              *Whole
	packed             [5][2]packedKernels // by Codes, and by whether the scales are wide
	strips             map[StripShape]stripKernel
	layers             [2][3][5]Layer
	point              func(dst *uintptr, x, fill unsafe.Pointer, starts *int, patterns *int32, offsets *int, taps, rows int)
	copyRows, fillRows func(dst unsafe.Pointer, dstBytes int, src unsafe.Pointer, srcBytes, rows, bytes int)
	transpose          func(dst unsafe.Pointer, dstBytes int, src unsafe.Pointer, srcBytes, squares int)
	philox             func(dst *[4]uint32, octets int, c0, c1, c2, c3, k0, k1 uint32)
	keep               func(dst *uint32, bits unsafe.Pointer, octets int, threshold uint32)
}

// Sets lists the sets that this processor can run, from the portable one to the fastest.
var Sets = sync.OnceValue(func() []*Set { return append([]*Set{portable()}, accelerated()...) })

// Best returns the fastest set that this processor can run.
func Best() *Set { return Sets()[len(Sets())-1] }

// Kernel returns the kernel for an op, named as in package ir, on operands of a lane, or nil
// if there is none. The op that converts to another lane has the name of that lane. For masks,
// "pack" and "unpack" convert to and from bytes. "from i8", "from u8" and "from i32" make F32 of
// such integers, and "low" cuts I64 to 32 bits. Those take no scalars. "at least" and "at most"
// give their second operand if the first is beyond it, and else the first.
func (s *Set) Kernel(op string, lane Lane) Kernel { return s.kernels[op+"."+lane.String()] }

// Fold returns the fold for add, mul, max or min. Masks have only the last two.
func (s *Set) Fold(op string, lane Lane) Fold { return s.folds[op+"."+lane.String()] }

// Blocks fills dst with the stream's blocks from first on.
func (s *Set) Blocks(dst [][4]uint32, stream philox.Stream, first uint64) {
	done := 0
	if carries := (first+uint64(len(dst)))>>32 != first>>32; s.philox != nil && len(dst) >= 8 && !carries {
		done = len(dst) &^ 7
		c, key := stream.Counter(first)
		s.philox(&dst[0], done/8, c[0], c[1], c[2], c[3], key[0], key[1])
	}
	for i := done; i < len(dst); i++ {
		dst[i] = stream.Block(first + uint64(i))
	}
}

// DrawBlocks returns how many blocks of scratch memory Keep and Uniform need for n elements.
func DrawBlocks(n int) int { return n/4 + 16 }

// Keep sets dst[i] to the Mask of stream.Keep(first+i, threshold).
func (s *Set) Keep(dst []uint32, scratch [][4]uint32, stream philox.Stream, first uint64, threshold int) {
	skip := int(first % 8)
	s.Blocks(scratch[:s.roundBlocks((skip+len(dst)+7)/8)], stream, first/8)
	done := 0
	if s.keep != nil && len(dst) >= 8 {
		done = len(dst) &^ 7
		s.keep(&dst[0], unsafe.Add(unsafe.Pointer(&scratch[0]), 2*skip), done/8, uint32(threshold))
	}
	for i := done; i < len(dst); i++ {
		at := uint(skip + i)
		dst[i] = mask(int(scratch[at/8][at%8/2]>>(at%2*16)&0xffff) >= threshold)
	}
}

// Uniform sets dst[i] to stream.Uniform(first+i).
func (s *Set) Uniform(dst []float32, scratch [][4]uint32, stream philox.Stream, first uint64) {
	skip := int(first % 4)
	s.Blocks(scratch[:s.roundBlocks((skip+len(dst)+3)/4)], stream, first/4)
	for i, word := range unsafe.Slice(&scratch[0][0], skip+len(dst))[skip:] {
		dst[i] = float32(int32(word>>8)) * 0x1p-24
	}
}

// roundBlocks rounds up where eight blocks at once cost less than the rest one by one.
func (s *Set) roundBlocks(n int) int {
	if s.philox == nil || n == 1 {
		return n
	}
	return (n + 7) &^ 7
}

func b2i(b bool) int {
	if b {
		return 1
	}
	return 0
}

func mask(b bool) uint32 { return uint32(-b2i(b)) }
