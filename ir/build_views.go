package ir

import "slices"

// Axis returns axis as a position in x's shape, and fails if x has no such axis.
func (b *Builder) Axis(x *Node, axis int) (int, bool) {
	if !b.usable(x) {
		return 0, false
	}
	rank := len(x.Shape)
	if axis < -rank || axis >= rank {
		b.Failf("axis %d does not exist in shape %v, which has %d axes", axis, x.Shape, rank)
		return 0, false
	}
	return (axis + rank) % rank, true
}

// Reshape gives x another shape with the same elements. One extent may be -1 and is then inferred.
func (b *Builder) Reshape(x *Node, shape ...int) *Node {
	if !b.usable(x) {
		return invalid
	}
	to := Shape(slices.Clone(shape))
	if free := slices.Index(to, -1); free >= 0 {
		rest := to.With(free, 1)
		if rest.Check() != nil || rest.Len() == 0 || x.Shape.Len()%rest.Len() != 0 {
			return b.Failf("cannot reshape %v (%d elements) to %v; one size may be -1, and the others must divide the count", x.Shape, x.Shape.Len(), to)
		}
		to[free] = x.Shape.Len() / rest.Len()
	}
	if to.Equal(x.Shape) {
		return x
	}
	return b.Emit(OpReshape, Type{x.DType, to}, Attrs{}, x)
}

// Permute reorders axes: axis i of the result is axis axes[i] of x.
func (b *Builder) Permute(x *Node, axes ...int) *Node {
	if !b.usable(x) {
		return invalid
	}
	order, shape := make([]int, len(axes)), make(Shape, len(axes))
	for i, axis := range axes {
		var ok bool
		if order[i], ok = b.Axis(x, axis); !ok {
			return invalid
		}
		shape[i] = x.Shape[order[i]]
	}
	return b.Emit(OpPermute, Type{x.DType, shape}, Attrs{Axes: order}, x)
}

// Broadcast repeats x to a shape, as NumPy does.
func (b *Builder) Broadcast(x *Node, shape ...int) *Node {
	if !b.usable(x) {
		return invalid
	}
	if x.Shape.Equal(shape) {
		return x
	}
	if x.Op == OpConst && x.Data == nil && len(x.Shape) == 0 {
		return b.Emit(OpConst, Type{x.DType, slices.Clone(shape)}, x.Attrs)
	}
	if missing := len(shape) - len(x.Shape); missing > 0 {
		x = b.Reshape(x, append(slices.Repeat([]int{1}, missing), x.Shape...)...)
	}
	if x.Shape.Equal(shape) {
		return x
	}
	return b.Emit(OpBroadcast, Type{x.DType, slices.Clone(shape)}, Attrs{}, x)
}

// Slice takes elements start, start+step, ... below stop, for 0 <= start <= stop <= extent and step > 0.
func (b *Builder) Slice(x *Node, axis, start, stop, step int) *Node {
	axis, ok := b.Axis(x, axis)
	if !ok {
		return invalid
	}
	if step < 1 || start < 0 || stop < start || stop > x.Shape[axis] {
		return b.Failf("slice %d:%d:%d does not fit axis %d of %v", start, stop, step, axis, x.Shape)
	}
	step = min(step, max(stop-start, 1))
	return b.Emit(OpSlice, Type{x.DType, x.Shape.With(axis, (stop-start+step-1)/step)}, Attrs{Axis: axis, Start: start, Step: step}, x)
}

// Pad surrounds x with value on one axis, and puts `between` copies of it between neighbours.
func (b *Builder) Pad(x *Node, axis, before, after, between int, value float64) *Node {
	axis, ok := b.Axis(x, axis)
	if !ok {
		return invalid
	}
	n := x.Shape[axis]
	if min(before, after, between) < 0 || max(before, after) > MaxElements || between > MaxElements/max(n, 1) {
		return b.Failf("padding must be between 0 and 2^40, not %d before, %d after and %d between", before, after, between)
	}
	shape := x.Shape.With(axis, before+n+max(n-1, 0)*between+after)
	return b.Emit(OpPad, Type{x.DType, shape}, Attrs{Axis: axis, Start: before, Step: between + 1, Value: x.DType.FromFloat(value)}, x)
}

// Flip reverses one axis.
func (b *Builder) Flip(x *Node, axis int) *Node {
	axis, ok := b.Axis(x, axis)
	if !ok {
		return invalid
	}
	return b.Emit(OpFlip, x.Type, Attrs{Axis: axis}, x)
}

// Concat joins tensors that differ only on axis.
func (b *Builder) Concat(axis int, parts ...*Node) *Node {
	if len(parts) == 0 || !b.usable(parts...) {
		return b.Failf("concat needs at least one operand")
	}
	axis, ok := b.Axis(parts[0], axis)
	if !ok {
		return invalid
	}
	total := 0
	for _, part := range parts {
		if axis < len(part.Shape) {
			total += part.Shape[axis]
		}
	}
	return b.Emit(OpConcat, Type{parts[0].DType, parts[0].Shape.With(axis, total)}, Attrs{Axis: axis}, parts...)
}

// Window slides a window along axis. That axis then counts the positions, and a new last axis runs through the window.
func (b *Builder) Window(x *Node, axis, size, stride, dilation int) *Node {
	axis, ok := b.Axis(x, axis)
	if !ok {
		return invalid
	}
	n := x.Shape[axis]
	if min(size, stride, dilation) < 1 || max(stride, dilation) > MaxElements {
		return b.Failf("window size %d, stride %d and dilation %d must be between 1 and 2^40", size, stride, dilation)
	}
	if n == 0 || size-1 > (n-1)/dilation {
		return b.Failf("a window of %d with dilation %d does not fit in %d elements; pad the input or use a smaller window", size, dilation, n)
	}
	shape := append(x.Shape.With(axis, (n-1-(size-1)*dilation)/stride+1), size)
	return b.Emit(OpWindow, Type{x.DType, shape}, Attrs{Axis: axis, Step: stride, Dilation: dilation}, x)
}

// Unwindow puts each element of windows back where Window took it from, on an axis of
// the given extent, and zeros elsewhere. Its sum over the last axis is Window's gradient.
func (b *Builder) Unwindow(windows *Node, axis, extent, stride, dilation int) *Node {
	axis, ok := b.Axis(windows, axis)
	if !ok {
		return invalid
	}
	return b.Emit(OpUnwindow, Type{windows.DType, windows.Shape.With(axis, extent)}, Attrs{Axis: axis, Step: stride, Dilation: dilation}, windows)
}
