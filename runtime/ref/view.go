package ref

import (
	"slices"

	"github.com/nnc-compiler/nnc/ir"
)

// view copies elements by offsets and strides. It shares nothing with ir.Node.SourceIndex,
// which the compiler uses, so that each checks the other.
func view(n *ir.Node, args []*ir.Tensor) *ir.Tensor {
	x := args[0]
	source := dense(x)
	switch n.Op {
	case ir.OpPermute:
		return source.permuted(n.Axes).collect(n.Shape)
	case ir.OpBroadcast:
		for axis, extent := range x.Shape {
			if extent == 1 {
				source.strides[axis] = 0
			}
		}
		return source.collect(n.Shape)
	case ir.OpSlice:
		return source.along(n.Axis, n.Start, n.Step).collect(n.Shape)
	case ir.OpFlip:
		return source.along(n.Axis, x.Shape[n.Axis]-1, -1).collect(n.Shape)
	case ir.OpWindow:
		source.strides = append(source.strides, source.strides[n.Axis]*n.Dilation)
		return source.along(n.Axis, 0, n.Step).collect(n.Shape)
	case ir.OpPad:
		out := filled(n.Type, n.Value)
		move(dense(out).along(n.Axis, n.Start, n.Step), source, x.Shape)
		return out
	case ir.OpConcat:
		out, start := zeros(n.Type), 0
		for _, part := range args {
			move(dense(out).along(n.Axis, start, 1), dense(part), part.Shape)
			start += part.Shape[n.Axis]
		}
		return out
	case ir.OpUnwindow:
		out, last := zeros(n.Type), len(n.Shape)-1
		for k := range n.Shape[last] {
			start := k * n.Dilation
			count := min(x.Shape[n.Axis], max(n.Shape[n.Axis]-start+n.Step-1, 0)/n.Step)
			move(dense(out).along(n.Axis, start, n.Step).along(last, k, 1), source.along(last, k, 1), x.Shape.With(n.Axis, count).With(last, 1))
		}
		return out
	}
	return &ir.Tensor{Type: n.Type, Data: x.Data} // OpReshape
}

// strided addresses a tensor's elements: coordinates c stand for offset + sum(c[i]*strides[i]).
type strided struct {
	tensor  *ir.Tensor
	offset  int
	strides []int
}

func dense(t *ir.Tensor) strided {
	s := strided{tensor: t, strides: make([]int, len(t.Shape))}
	for axis := range t.Shape {
		s.strides[axis] = t.Shape[axis+1:].Len()
	}
	return s
}

// along makes coordinate i on axis stand for start + i*step.
func (s strided) along(axis, start, step int) strided {
	s.offset += start * s.strides[axis]
	s.strides = slices.Clone(s.strides)
	s.strides[axis] *= step
	return s
}

func (s strided) permuted(axes []int) strided {
	s.strides = pick(s.strides, axes)
	return s
}

func pick(list, positions []int) []int {
	picked := make([]int, len(positions))
	for i, at := range positions {
		picked[i] = list[at]
	}
	return picked
}

// collect copies the elements at all coordinates within shape to a new tensor.
func (s strided) collect(shape ir.Shape) *ir.Tensor {
	out := zeros(ir.Type{DType: s.tensor.DType, Shape: shape})
	move(dense(out), s, shape)
	return out
}

// transposed returns t with its axes in the given order.
func transposed(t *ir.Tensor, axes []int) *ir.Tensor {
	if slices.IsSorted(axes) {
		return t
	}
	return dense(t).permuted(axes).collect(pick(t.Shape, axes))
}

// move copies the elements at all coordinates within shape.
func move(dst, src strided, shape ir.Shape) {
	if shape.Len() == 0 {
		return
	}
	switch dst.tensor.DType.Size() {
	case 1:
		moveAs[uint8](dst, src, shape)
	case 2:
		moveAs[uint16](dst, src, shape)
	case 4:
		moveAs[uint32](dst, src, shape)
	default:
		moveAs[uint64](dst, src, shape)
	}
}

func moveAs[T any](dst, src strided, shape ir.Shape) {
	to, from := elements[T](dst.tensor), elements[T](src.tensor)
	if len(shape) == 0 {
		to[dst.offset] = from[src.offset]
		return
	}
	last := len(shape) - 1
	for last > 0 && shape[last] == 1 {
		last--
	}
	width, toStride, fromStride := shape[last], dst.strides[last], src.strides[last]
	parallel(shape[:last].Len(), width, func(firstRow, endRow int) {
		for row := firstRow; row < endRow; row++ {
			i, j := dst.offset, src.offset
			for axis, rest := last-1, row; axis >= 0; axis, rest = axis-1, rest/shape[axis] {
				i += rest % shape[axis] * dst.strides[axis]
				j += rest % shape[axis] * src.strides[axis]
			}
			for range width {
				to[i] = from[j]
				i, j = i+toStride, j+fromStride
			}
		}
	})
}
