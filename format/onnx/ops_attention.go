package onnx

import (
	"math"

	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
)

func attentionOps() table {
	return table{
		"Attention": {inputs: "q k v attn_mask? past_key? past_value? nonpad_kv_seqlen?", lower: attention,
			attrs: "is_causal q_num_heads kv_num_heads qk_matmul_output_mode scale softcap softmax_precision"},
		"RotaryEmbedding": {inputs: "x cos_cache sin_cache position_ids?", attrs: "interleaved num_heads rotary_embedding_dim", lower: rotaryEmbedding},
	}
}

// byHead returns input i as [batch, head, time, feature]. With three axes, the attribute says how many heads it has.
func (c *call) byHead(i int, attribute string) *ir.Node {
	x := c.ranked(i, 3, 4)
	if len(x.Shape) == 4 {
		return x
	}
	heads := c.requiredInt(attribute)
	c.require(heads >= 1 && x.Shape[2]%heads == 0, "cannot divide %d features among %d heads", x.Shape[2], heads)
	return c.movedAxis(c.split(x, 2, heads, x.Shape[2]/heads), 2, 1)
}

// likeFirstInput undoes byHead.
func (c *call) likeFirstInput(y *ir.Node) *ir.Node {
	if len(c.in[0].Shape) == 4 {
		return y
	}
	return c.Reshape(c.movedAxis(y, 1, 2), y.Shape[0], y.Shape[2], y.Shape[1]*y.Shape[3])
}

func attention(c *call) *ir.Node {
	query, key, value, past := c.byHead(0, "q_num_heads"), c.byHead(1, "kv_num_heads"), c.byHead(2, "kv_num_heads"), 0
	c.require((c.in[4] == nil) == (c.in[5] == nil), "needs past_key and past_value together")
	if c.in[4] != nil {
		past = c.ranked(4, 4, 4).Shape[2]
		key, value = c.Concat(2, c.in[4], key), c.Concat(2, c.in[5], value)
	}
	c.require(key.Shape[1] > 0 && query.Shape[1]%key.Shape[1] == 0, "cannot share %d key heads among %d query heads", key.Shape[1], query.Shape[1])
	shared := func(x *ir.Node) *ir.Node { return c.repeated(x, 1, 1, query.Shape[1]/key.Shape[1]) }

	const batch, head, target, source, feature = 0, 1, 2, 3, 4
	targets, sources, pairs := []int{batch, head, target, feature}, []int{batch, head, source, feature}, []int{batch, head, target, source}
	products := c.Dot(query, targets, shared(key), sources, pairs)
	scores := c.times(c.widened(products), c.float("scale", 1/math.Sqrt(float64(query.Shape[3]))))
	capped := scores
	if limit := c.float("softcap", 0); limit > 0 {
		capped = c.times(c.Apply(ir.OpTanh, c.times(scores, 1/limit)), limit)
	}
	masked := c.masked(capped, past)
	weights := nn.Softmax(c.Builder, c.Cast(masked, c.dtype("softmax_precision", masked.DType)), source)
	y := c.Cast(c.Dot(c.Cast(weights, value.DType), pairs, shared(value), sources, targets), query.DType)

	stages, stage := []*ir.Node{scores, capped, masked, weights}, c.integer("qk_matmul_output_mode", 0)
	c.require(stage >= 0 && stage < len(stages), "has no qk_matmul_output_mode %d", stage)
	return c.give(c.likeFirstInput(y), key, value, c.Cast(stages[stage], query.DType))
}

// masked applies attn_mask, is_causal and nonpad_kv_seqlen to scores of [batch, head, target, source].
func (c *call) masked(scores *ir.Node, past int) *ir.Node {
	shape, never := scores.Shape, c.like(scores, math.Inf(-1))
	if c.in[3] != nil {
		mask := c.ranked(3, 1, 4)
		if mask.DType == ir.Bool {
			mask = c.Where(mask, c.like(scores, 0), never)
		}
		last := len(mask.Shape) - 1
		mask = c.padded(c.Cast(mask, scores.DType), last, 0, max(shape[3]-mask.Shape[last], 0), "constant", never)
		scores = c.Add(scores, c.spreadTo(mask, shape))
	}
	if c.flag("is_causal", false) {
		scores = c.Where(c.Apply(ir.OpLe, c.Iota(3, shape...), c.plus(c.Iota(2, shape...), float64(past))), scores, never)
	}
	if c.in[6] != nil {
		scores = c.Where(c.less(c.Iota(3, shape...), c.along(c.in[6], 0, 4)), scores, never)
	}
	return scores
}

func rotaryEmbedding(c *call) *ir.Node {
	x := c.byHead(0, "num_heads")
	features, turned := x.Shape[3], c.integer("rotary_embedding_dim", 0)
	if turned == 0 {
		turned = features
	}
	c.require(turned > 0 && turned%2 == 0 && turned <= features, "cannot rotate %d of %d features in pairs", turned, features)
	half := turned / 2
	angles := func(i int) *ir.Node {
		cache := c.in[i]
		if c.in[3] != nil {
			cache = nn.Lookup(c.Builder, cache, c.in[3])
		}
		c.require(len(cache.Shape) == 3, "needs [batch, time, features] from %q, not %v", c.op.input(i).name, cache.Shape)
		return c.split(c.part(cache, 2, 0, half), 0, cache.Shape[0], 1)
	}
	cos, sin := angles(1), angles(2)
	pairs, pairAxis := []int{2, half}, 3
	if c.flag("interleaved", false) {
		pairs, pairAxis = []int{half, 2}, 4
	}
	both := c.split(c.part(x, 3, 0, turned), 3, pairs...)
	u, v := nn.Select(c.Builder, both, pairAxis, 0), nn.Select(c.Builder, both, pairAxis, 1)
	one := func(x *ir.Node) *ir.Node { return c.Reshape(x, both.Shape.With(pairAxis, 1)...) }
	rotated := c.Concat(pairAxis, one(c.Sub(c.Mul(u, cos), c.Mul(v, sin))), one(c.Add(c.Mul(u, sin), c.Mul(v, cos))))
	y := c.Reshape(rotated, x.Shape.With(3, turned)...)
	if turned < features {
		y = c.Concat(3, y, c.part(x, 3, turned, features-turned))
	}
	return c.likeFirstInput(y)
}
