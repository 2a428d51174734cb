package lower

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/nnc-compiler/nnc/internal/kernel"
	"github.com/nnc-compiler/nnc/internal/kernel/tma"
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/passes/internal/attention"
	"github.com/nnc-compiler/nnc/passes/internal/fuse"
	"github.com/nnc-compiler/nnc/passes/internal/pass"
)

// LayOutOperands stores the operands of large products so that the copy engine can fetch them in boxes.
// That needs a contiguous axis, strides of whole 16 bytes, and for tf32 that the contiguous axis is summed.
// Where an operand has none, the cheapest copy that has is taken, and other products share it:
//
//	x[4096, 2827]          is stored with rows of 2880
//	weight[o, c, r, s]     is stored as [o, r, s, c]
//	windows of 3 channels  are stored as a matrix, with a window in each row
//
// The weights of smaller convolutions are stored in the order of their sums too.
func LayOutOperands(c *pass.State) error {
	large := attention.LargeProducts(c)
	if len(large) == 0 && (!c.Target.IsGPU() || !slices.ContainsFunc(c.Graph.Nodes, func(n *ir.Node) bool { return pass.IsChannelwise(n) || scatteredFilter(n) >= 0 })) {
		return nil
	}
	l := &layouts{State: c, known: map[layoutKey]*ir.Node{}}
	err := c.Rewrite(func(b *ir.Builder, n *ir.Node, args []*ir.Node) *ir.Node {
		switch l.b = b; {
		case large[n]:
			return l.product(n, args)
		case pass.IsChannelwise(n):
			return l.channelwise(n, args)
		}
		if side := scatteredFilter(n); side >= 0 {
			args[side] = l.laidOut(args[side], summedAxes(n, side))
		}
		return ir.Copy(b, n, args)
	})
	if err != nil {
		return err
	}
	if err := c.Rewrite(ir.Copy); err != nil { // drops the copies that were only tried
		return err
	}
	return l.layOutLogits()
}

type layouts struct {
	*pass.State
	b       *ir.Builder
	known   map[layoutKey]*ir.Node
	chosen  []*ir.Node       // the copies that some product reads
	buffers []*kernel.Buffer // for trials, by ID
}

type layoutKey struct {
	node  *ir.Node
	inner string
}

// option is one way to read an operand.
type option struct {
	build  func() *ir.Node
	key    layoutKey
	copied float64 // bytes that a new copy moves
}

// bytesPerMultiply is the traffic that takes as long as one 16-bit multiply-add.
const bytesPerMultiply = 0.01

// launchBytes is the traffic that takes as long as one more launch.
const launchBytes = 6 << 20

func (l *layouts) product(n *ir.Node, args []*ir.Node) *ir.Node {
	batch, rows, cols, depth := pass.DotSizes(n)
	ideal := float64(batch) * float64(rows) * float64(cols) * float64(depth) * bytesPerMultiply * float64(args[0].DType.Size()/2)
	var best [2]*ir.Node
	var layout *tma.Product
	least := math.Inf(1)
	for _, left := range l.options(n, args[0], 0) {
		for _, right := range l.options(n, args[1], 1) {
			if left.copied+right.copied+ideal >= least {
				continue
			}
			operands := [2]*ir.Node{left.build(), right.build()}
			if p := l.try(n, operands); p != nil && p.Waste() > 0 && left.copied+right.copied+ideal*p.Waste() < least {
				best, layout, least = operands, p, left.copied+right.copied+ideal*p.Waste()
			}
		}
	}
	if layout == nil {
		return ir.Copy(l.b, n, args)
	}
	for _, operand := range best {
		source := l.beneathViews(operand)
		if l.chosen = append(l.chosen, source); l.Copies[source] == 0 {
			l.Stored[source] = true
		}
	}
	return l.inTileOrder(n, best, layout)
}

// channelwise stores the weights of a channels-last depthwise convolution with their channels side by side too.
func (l *layouts) channelwise(n *ir.Node, args []*ir.Node) *ir.Node {
	channel := len(withoutTrailingUnits(n.Shape)) - 1
	side := slices.IndexFunc(n.Args, func(arg *ir.Node) bool { return !pass.IsWindowed(arg) })
	if side >= 0 && slices.Contains(n.Labels[0], channel) && slices.Contains(n.Labels[1], channel) && 16*args[side].Shape.Len() < n.Shape.Len() {
		args[side] = l.laidOut(args[side], []int{slices.Index(n.Labels[side], channel)})
	}
	return ir.Copy(l.b, n, args)
}

// scatteredFilter returns the side of a tiled convolution's weights if its sum follows the other side's memory but not theirs, or else -1.
func scatteredFilter(n *ir.Node) int {
	if !pass.GathersTiles(n) {
		return -1
	}
	side, last := slices.IndexFunc(n.Args, func(arg *ir.Node) bool { return !pass.IsWindowed(arg) }), len(n.DotExtents())-1
	if side < 0 || last < len(n.Shape) || !pass.RunsAlong(n, 1-side, last) || pass.RunsAlong(n, side, last) {
		return -1
	}
	if slices.ContainsFunc(pass.ContiguousLabels(n, side), func(label int) bool { return label < len(n.Shape) }) { // it is read along its lines
		return -1
	}
	return side
}

// summedAxes lists an operand's axes in the order of the sum.
func summedAxes(dot *ir.Node, side int) (axes []int) {
	for label := len(dot.Shape); label < len(dot.DotExtents()); label++ {
		axes = append(axes, slices.Index(dot.Labels[side], label))
	}
	return axes
}

// inTileOrder builds the product with the axis that a tile's columns run along as the last of its result.
func (l *layouts) inTileOrder(n *ir.Node, operands [2]*ir.Node, p *tma.Product) *ir.Node {
	order, place := pass.FirstAxes(len(n.Shape)), 0
	fastest := p.Lines[1][len(p.Lines[1])-1]
	for axis, extent := range n.Shape {
		if extent > 1 && p.At[kernel.ParallelVar(place)].Equal(fastest.Var()) && n.Shape[axis+1:].Len() > 1 {
			order = append(slices.Delete(order, axis, axis+1), axis)
		}
		place += min(extent-1, 1)
	}
	dot := l.b.Dot(operands[0], n.Labels[0], operands[1], n.Labels[1], order)
	if dot.DType != n.DType || slices.IsSorted(order) {
		dot, order = ir.Copy(l.b, n, operands[:]), pass.FirstAxes(len(n.Shape))
	}
	l.Boxed[dot] = true
	return pass.Permuted(l.b, dot, pass.Inverse(order))
}

// beneathViews returns the node whose memory an operand is read from.
func (l *layouts) beneathViews(n *ir.Node) *ir.Node {
	for n.Op.IsView() && n.Op != ir.OpConcat && l.Copies[n] == 0 {
		n = n.Args[0]
	}
	return n
}

// options lists the ways to read one side of a product, the cheapest first.
func (l *layouts) options(dot, operand *ir.Node, side int) []option {
	options := []option{{build: func() *ir.Node { return operand }}}
	add := func(n *ir.Node, inner []int) {
		o := option{key: layoutKey{n, fmt.Sprint(inner)}, copied: 2.5 * float64(n.Bytes())}
		o.build = func() *ir.Node {
			if l.known[o.key] == nil {
				l.known[o.key] = l.laidOut(n, inner)
			}
			return l.replaced(operand, n, l.known[o.key])
		}
		if l.chosenCopy(o.key) != nil {
			o.copied = 0
		} else if isComputed(n) && slices.Equal(inner, []int{len(n.Shape) - 1}) { // it is made with the longer rows
			o.copied /= 8
		} else if pass.IsWindowed(n) { // no epilogue can make it
			o.copied += launchBytes
		}
		options = append(options, o)
	}
	source := l.beneathViews(operand)
	for axis, extent := range source.Shape {
		if extent >= 8 {
			add(source, []int{axis})
		}
	}
	var lines []int
	for label := range dot.Shape {
		if axis := slices.Index(dot.Labels[side], label); axis >= 0 && !slices.Contains(dot.Labels[1-side], label) {
			lines = append(lines, axis)
		}
	}
	add(operand, summedAxes(dot, side))
	add(operand, lines)
	slices.SortStableFunc(options, func(a, b option) int { return cmp.Compare(a.copied, b.copied) })
	return options
}

// chosenCopy returns the copy with that layout if some product reads it, or else nil.
func (l *layouts) chosenCopy(key layoutKey) *ir.Node {
	if known := l.known[key]; known != nil && slices.Contains(l.chosen, l.beneathViews(known)) {
		return known
	}
	return nil
}

// replaced returns the views from `old` up to n, on top of another node.
func (l *layouts) replaced(n, old, with *ir.Node) *ir.Node {
	if n == old {
		return with
	}
	return ir.Copy(l.b, n, []*ir.Node{l.replaced(n.Args[0], old, with)})
}

// laidOut returns n as views of a copy whose rows are the inner axes, padded to whole boxes.
func (l *layouts) laidOut(n *ir.Node, inner []int) *ir.Node {
	b, contiguous := l.b, len(withoutTrailingUnits(n.Shape))-1
	order := slices.DeleteFunc(pass.FirstAxes(len(n.Shape)), func(axis int) bool { return slices.Contains(inner, axis) })
	outer := len(order)
	order = append(order, inner...)
	source := n
	if isComputed(n) { // it need not be stored beside a copy with longer rows
		source = cmp.Or(l.chosenCopy(layoutKey{n, fmt.Sprint([]int{len(n.Shape) - 1})}), n)
	}
	permuted := pass.Permuted(b, source, order)
	length := permuted.Shape[outer:].Len()
	shape := append(slices.Clone(permuted.Shape[:outer]), length)
	kind, rows := pass.Reordered, 1
	if !slices.Contains(inner, contiguous) && n.Shape[contiguous] >= 2*squareRows && !beneathReshapes(n).Op.IsView() {
		kind = pass.Transposed
		shape = ir.Shape{permuted.Shape[:outer].Len(), length}
		rows = shape[0]
	}
	unit := 32 / n.DType.Size()
	if length > 256 {
		unit *= 4
	}
	stored := b.Reshape(permuted, shape...)
	if kind == pass.Transposed {
		unit, stored = max(unit, squareCols), b.Pad(stored, 0, 0, -rows&(squareRows-1), 0, 0)
	}
	stored = b.Pad(stored, len(shape)-1, 0, -length&(unit-1), 0, 0)
	if b.Err() != nil {
		return n
	}
	if l.Copies[stored], l.Stored[stored] = kind, true; !slices.IsSorted(order) && source == n {
		l.Stored[l.beneathViews(n)] = l.Stored[l.beneathViews(n)] || l.beneathViews(n).Op != ir.OpCast
	}
	view := b.Slice(stored, len(shape)-1, 0, length, 1)
	if kind == pass.Transposed {
		view = b.Slice(view, 0, 0, rows, 1)
	}
	return pass.Permuted(b, b.Reshape(view, permuted.Shape...), pass.Inverse(order))
}

func withoutTrailingUnits(s ir.Shape) ir.Shape {
	for len(s) > 1 && s[len(s)-1] == 1 {
		s = s[:len(s)-1]
	}
	return s
}

// try lowers the product on the given operands, and returns its layout on boxes or nil.
func (l *layouts) try(n *ir.Node, operands [2]*ir.Node) *tma.Product {
	if l.b.Err() != nil {
		return nil
	}
	if more := max(operands[0].ID, operands[1].ID) + 1 - len(l.buffers); more > 0 {
		l.buffers = append(l.buffers, make([]*kernel.Buffer, more)...)
	}
	for _, operand := range operands {
		source := l.beneathViews(operand)
		l.buffers[source.ID] = &kernel.Buffer{DType: source.DType, Len: source.Shape.Len()}
	}
	s, dot := &scope{Compilation: &fuse.Compilation{}, buffers: l.buffers}, *n
	dot.Args = operands[:]
	d := s.newDraft()
	d.Product = s.product(d, &dot, axisVars(n.Shape, kernel.ParallelVar, &d.Parallel))
	p, _ := tma.Of(d.Stage)
	return p
}
