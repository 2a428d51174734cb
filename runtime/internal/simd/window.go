package simd

import (
	"math"
	"unsafe"
)

// Windows is the left operand of a convolution, read where it lies. A row is one place of the result,
// and a tap one offset in its window. A tap that falls in the padding points to a run of the fill value.
type Windows struct {
	Starts       *uintptr // addresses on the heap, by row, and then by tap
	Stride       int      // between the rows of Starts, which has SpareRows more than the result
	Taps, Depth  int      // each tap has Depth terms
	Offset, Step int      // from a start to the first term, and between terms
}

// SpareRows is how many rows past the last a window kernel may read and write.
const SpareRows = 3

// WindowTable says where each tap of each row lies, in bytes. Rows at the same distance from the edges share a pattern.
type WindowTable struct {
	Taps     int
	Starts   []int   // by row
	Patterns []int32 // by row: where its taps are in Offsets
	Offsets  []int   // from a row's start, or InPadding; SpareTaps follow the last pattern
}

// InPadding is the offset of a tap that reads the fill value.
const InPadding = math.MinInt

// SpareTaps is how many elements past the end of its lists Point may read and write.
const SpareTaps = 3

// Point fills dst with the Starts of Windows for some rows of x, and for the spare rows that repeat the last.
// The garbage collector must not look into dst, whose spare taps point anywhere.
func (s *Set) Point(dst []uintptr, x, fill unsafe.Pointer, t *WindowTable, first, rows int) {
	if s.point != nil {
		s.point(&dst[0], x, fill, &t.Starts[first], &t.Patterns[first], &t.Offsets[0], t.Taps, rows)
	} else {
		for r := range rows {
			for tap, by := range t.Offsets[t.Patterns[first+r]:][:t.Taps] {
				if dst[r*t.Taps+tap] = uintptr(fill); by != InPadding {
					dst[r*t.Taps+tap] = uintptr(x) + uintptr(t.Starts[first+r]+by)
				}
			}
		}
	}
	for r := rows; r < rows+SpareRows && !IsExact(rows); r++ {
		copy(dst[r*t.Taps:][:t.Taps], dst[(rows-1)*t.Taps:])
	}
}

// WindowKind says what a window kernel computes for row r and column c.
type WindowKind uint8

// The kinds. In the last two, Depth is 1 and the columns run along the input too.
const (
	Dense     WindowKind = iota // the sum over taps t and terms k of x[t][r][k] * weights[t][k][c]
	Depthwise                   // the sum over t of x[t][r][c] * weights[t][c]
	Largest                     // the maximum over t of x[t][r][c]
)

// Ending is a Layer that a window kernel applies to its sums while they are in registers, so that
// the stores overlap the next tile's arithmetic. Only the sets that have Layers take one.
type Ending struct {
	dst, addend, bias struct {
		at  uintptr // 0 for none; the kernel moves it down the rows
		row int
	}
	activation int
	limits     [5][16]float32
}

// CanEnd reports whether an Ending can do that for a kind.
func CanEnd(kind WindowKind, addends int, activation Activation) bool {
	return kind != Largest && activation < SoftGate || addends == 0 && activation == Identity
}

// IsExact reports whether Slide is sure to cover that many rows with no spare ones, as an Ending needs.
func IsExact(rows int) bool { return rows >= 8 }

// SetActivation sets the last step.
func (e *Ending) SetActivation(activation Activation, l Limits) {
	e.activation = int(activation)
	for i, x := range [...]float32{l.Low, l.Zero, l.High, l.Slope, l.Shift} {
		for lane := range e.limits[i] {
			e.limits[i][lane] = x
		}
	}
}

// Place aims e at a column of matrices on the heap. bias is one row, and it and addend may have no Data.
func (e *Ending) Place(dst, bias, addend *Matrix, col int) {
	address := func(m *Matrix) uintptr {
		if m.Data == nil {
			return 0
		}
		return uintptr(m.Data) + uintptr(4*col)
	}
	e.dst.at, e.dst.row, e.bias.at, e.addend.at, e.addend.row = address(dst), 4*dst.Row, address(bias), address(addend), 4*addend.Row
}

// windowTile runs over tiles of a fixed height and width, each below the last. Strides are in bytes.
// next is memory to fetch ahead.
type windowTile func(tiles int, starts *uintptr, stride, taps, depth, offset, step int, weights, next, c pointer, cRow, add int, end *Ending)

// windowTiles lists a kind's kernels by their width in vectors, less one. A width beyond the usual
// one saves a last panel of one vector, which would be bound by its loads.
type windowTiles struct {
	vector, usual int
	widths        []windowHeights
}

// windowHeights is the kernels of one width, from the lowest to the tallest.
type windowHeights struct {
	lowest  int
	kernels []windowTile
}

// Panel returns the widths that Slide takes: the multiples of vector up to widest. Most panels should have the usual one.
func (s *Set) Panel(kind WindowKind) (vector, usual, widest int) {
	t := &s.windows[kind]
	return t.vector, t.vector * t.usual, t.vector * len(t.widths)
}

// Slide sets rows by width elements of c, or adds to them. The weights of the panel are packed with
// no gaps. The bits of a result do not depend on rows, width or its position.
// Given an Ending, it finishes the results as that says and leaves c alone.
func (s *Set) Slide(kind WindowKind, c Matrix, x *Windows, weights unsafe.Pointer, rows, width int, add bool, end *Ending) {
	t := &s.windows[kind]
	lowest, kernels := t.widths[width/t.vector-1].lowest, t.widths[width/t.vector-1].kernels
	tallest := lowest + len(kernels) - 1
	tiles := (rows + tallest - 1) / tallest
	height, taller := rows/tiles, rows%tiles
	if height < lowest {
		height, taller = lowest, 0
	}
	next := weights
	if kind == Dense {
		next = unsafe.Add(weights, 4*x.Taps*x.Depth*width)
	}
	if taller > 0 {
		kernels[height+1-lowest](taller, x.Starts, 8*x.Stride, x.Taps, x.Depth, 4*x.Offset, 4*x.Step, weights, next, c.Data, 4*c.Row, b2i(add), end)
	}
	done := taller * (height + 1)
	kernels[height-lowest](tiles-taller, at[uintptr](pointer(x.Starts), done*x.Stride), 8*x.Stride, x.Taps, x.Depth, 4*x.Offset, 4*x.Step,
		weights, next, c.from(done, 0, 4).Data, 4*c.Row, b2i(add), end)
}

// portableWindows has tiles four columns wide, and goes through them a row at a time.
func portableWindows(kind WindowKind) windowTiles {
	const lowest = 4
	t := windowTiles{4, 1, []windowHeights{{lowest, make([]windowTile, 3)}}}
	for i := range t.widths[0].kernels {
		t.widths[0].kernels[i] = func(tiles int, starts *uintptr, stride, taps, depth, first, step int, weights, _, c pointer, cRow, add int, _ *Ending) {
			for row := range tiles * (lowest + i) {
				var s0, s1, s2, s3 float32
				for tap := range taps {
					start := *at[pointer](pointer(starts), row*stride/8+tap)
					switch kind {
					case Dense:
						for k := range depth {
							x, w := *offset[float32](start, first+k*step), at[[4]float32](weights, tap*depth+k)
							s0, s1, s2, s3 = s0+x*w[0], s1+x*w[1], s2+x*w[2], s3+x*w[3]
						}
					case Depthwise:
						x, w := offset[[4]float32](start, first), at[[4]float32](weights, tap)
						s0, s1, s2, s3 = s0+x[0]*w[0], s1+x[1]*w[1], s2+x[2]*w[2], s3+x[3]*w[3]
					case Largest:
						if x := offset[[4]float32](start, first); tap == 0 {
							s0, s1, s2, s3 = x[0], x[1], x[2], x[3]
						} else {
							s0, s1, s2, s3 = max(s0, x[0]), max(s1, x[1]), max(s2, x[2]), max(s3, x[3])
						}
					}
				}
				storeSums(offset[[4]float32](c, row*cRow), s0, s1, s2, s3, add)
			}
		}
	}
	return t
}
