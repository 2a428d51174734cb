package ir

import "slices"

// Reduce combines x over axes with OpAdd, OpMul, OpMax or OpMin. The axes stay, with extent 1.
// With no axes it returns x.
func (b *Builder) Reduce(combine Op, x *Node, axes ...int) *Node {
	if !b.usable(x) {
		return invalid
	}
	if len(axes) == 0 {
		return x
	}
	sorted, shape := make([]int, len(axes)), slices.Clone(x.Shape)
	for i, axis := range axes {
		var ok bool
		if sorted[i], ok = b.Axis(x, axis); !ok {
			return invalid
		}
		shape[sorted[i]] = 1
	}
	slices.Sort(sorted)
	return b.Emit(OpReduce, Type{x.DType, shape}, Attrs{Combine: combine, Axes: sorted}, x)
}

// Dot multiplies x and y as einsum does, with numbers for labels. A label that the
// result lacks is summed over and must be on both operands. No list repeats a label.
func (b *Builder) Dot(x *Node, xLabels []int, y *Node, yLabels, resultLabels []int) *Node {
	if !b.usable(x, y) {
		return invalid
	}
	if len(xLabels) != len(x.Shape) || len(yLabels) != len(y.Shape) {
		return b.Failf("a product of %v and %v needs one label for each axis", x.Shape, y.Shape)
	}
	seen, shape := slices.Clone(resultLabels), make(Shape, len(resultLabels))
	var labels [2][]int
	for side, given := range [2][]int{xLabels, yLabels} {
		for axis, label := range given {
			at := slices.Index(seen, label)
			if at < 0 {
				at, seen = len(seen), append(seen, label)
			}
			if at < len(shape) {
				shape[at] = [2]*Node{x, y}[side].Shape[axis]
			}
			labels[side] = append(labels[side], at)
		}
	}
	return b.Emit(OpDot, Type{x.DType, shape}, Attrs{Labels: labels}, x, y)
}

// DotExtents returns the extent of each label of an OpDot: the result's axes, then the summed ones.
func (n *Node) DotExtents() Shape {
	extents := slices.Clone(n.Shape)
	for side, labels := range n.Labels {
		for axis, label := range labels {
			for len(extents) <= label {
				extents = append(extents, 0)
			}
			extents[label] = n.Args[side].Shape[axis]
		}
	}
	return extents
}

// Check returns integer indices as I64, and fails the step that finds one outside [lo, hi).
func (b *Builder) Check(indices *Node, lo, hi int) *Node {
	if !b.usable(indices) {
		return invalid
	}
	if !indices.DType.IsInteger() {
		return b.Failf("indices must be integers, not %v; add a cast", indices.DType)
	}
	return b.Emit(OpCheck, Type{I64, indices.Shape}, Attrs{Start: lo, Stop: hi}, b.Cast(indices, I64))
}

// Gather picks elements along axis, as NumPy's take_along_axis does. indices has the
// rank of x and broadcasts on the other axes. An index outside the axis fails the step.
func (b *Builder) Gather(x, indices *Node, axis int) *Node {
	axis, ok := b.Axis(x, axis)
	if !ok || !b.usable(indices) {
		return invalid
	}
	if len(indices.Shape) != len(x.Shape) {
		return b.Failf("indices %v must have as many axes as %v", indices.Shape, x.Shape)
	}
	shape := x.Shape.With(axis, indices.Shape[axis])
	return b.Emit(OpGather, Type{x.DType, shape}, Attrs{Axis: axis}, x, b.Broadcast(b.Check(indices, 0, x.Shape[axis]), shape...))
}

// ScatterAdd is the reverse of Gather: it adds each element of x, in order, into
// zeros whose axis has the given extent. indices broadcasts to the shape of x.
func (b *Builder) ScatterAdd(x, indices *Node, axis, extent int) *Node {
	axis, ok := b.Axis(x, axis)
	if !ok {
		return invalid
	}
	return b.Emit(OpScatterAdd, Type{x.DType, x.Shape.With(axis, extent)}, Attrs{Axis: axis}, x, b.Broadcast(b.Check(indices, 0, extent), x.Shape...))
}
