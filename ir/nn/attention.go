package nn

import (
	"math"

	"github.com/nnc-compiler/nnc/ir"
)

// SelfAttention is the multi-head attention layer over [batch, time, width]. dropout applies
// to the attention weights; pass 0 for inference. If causal, no position sees a later one.
func SelfAttention(b *ir.Builder, x *ir.Node, heads int, dropout float64, causal bool) *ir.Node {
	if !floating(b, "self_attention", x, 0) {
		return failed(b)
	}
	if len(x.Shape) != 3 {
		return b.Failf("self_attention needs an input of [batch, time, width], not %v; add a reshape", x.Shape)
	}
	batch, length, width := x.Shape[0], x.Shape[1], x.Shape[2]
	if heads < 1 || width < 1 || width%heads != 0 {
		return b.Failf("num_heads (%d) must be at least 1 and divide the input's width, %d", heads, width)
	}
	glorot := symmetric(math.Sqrt(6 / float64(4*width)))
	packed := Affine(b, x, param(b, "in_proj_weight", glorot, x.DType, 3*width, width), param(b, "in_proj_bias", ir.Init{}, x.DType, 3*width))
	part := func(i int) *ir.Node {
		return b.Reshape(b.Slice(packed, 2, i*width, (i+1)*width, 1), batch, length, heads, width/heads)
	}
	mixed := b.Reshape(attend(b, part(0), part(1), part(2), dropout, causal), batch, length, width)
	return Affine(b, mixed, param(b, "out_proj.weight", byFanIn(width), x.DType, width, width), param(b, "out_proj.bias", ir.Init{}, x.DType, width))
}

// attend is scaled dot-product attention. Its operands and result are [batch, time, head, feature].
func attend(b *ir.Builder, query, key, value *ir.Node, dropout float64, causal bool) *ir.Node {
	if !usable(b, query, key, value) {
		return failed(b)
	}
	const batch, head, target, source, feature = 0, 1, 2, 3, 4
	targets, sources, pairs := []int{batch, target, head, feature}, []int{batch, source, head, feature}, []int{batch, head, target, source}
	scores := scaled(b, b.Dot(query, targets, key, sources, pairs), 1/math.Sqrt(float64(query.Shape[3])))
	if causal {
		visible := b.Apply(ir.OpLe, b.Iota(source, scores.Shape...), b.Iota(target, scores.Shape...))
		scores = b.Where(visible, scores, like(b, scores, math.Inf(-1)))
	}
	return b.Dot(Dropout(b, Softmax(b, scores, source), dropout), pairs, value, sources, targets)
}
