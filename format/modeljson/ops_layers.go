package modeljson

import (
	"github.com/nnc-compiler/nnc/ir"
	"github.com/nnc-compiler/nnc/ir/nn"
)

var aPadding = kind{
	want:    aSizePair.want + `, or "same" or "valid"`,
	accepts: either(aSizePair.accepts, oneOf("same", "valid").accepts),
}

func layerOps() []op {
	return []op{
		{name: "linear", inputs: "x", doc: "Maps the last axis of x to `out_features`.", params: "weight, bias",
			attrs: []attr{{"out_features", aCount, required}, {"bias", aFlag, "true"}},
			build: func(c call) *ir.Node { return nn.Linear(c.Builder, c.in[0], c.integer("out_features"), c.flag("bias")) }},
		{name: "conv2d", inputs: "x", doc: "Convolves [batch, channels, height, width]. `padding` may also be `\"same\"` or `\"valid\"`.", params: "weight, bias",
			attrs: []attr{{"out_channels", aCount, required}, {"kernel_size", aCountPair, required}, {"stride", aCountPair, "1"},
				{"padding", aPadding, "0"}, {"dilation", aCountPair, "1"}, {"groups", aCount, "1"}, {"bias", aFlag, "true"}},
			build: conv2d},
		{name: "batch_norm", inputs: "x", doc: "Normalises each channel on axis 1, by the batch's statistics in training and by the running ones otherwise.",
			params: "weight, bias, running_mean, running_var",
			attrs:  []attr{{"eps", aMagnitude, "1e-5"}, {"momentum", aFraction, "0.1"}},
			build: func(c call) *ir.Node {
				return nn.BatchNorm(c.Builder, c.in[0], c.number("eps"), c.number("momentum"), c.mode == ir.Train)
			}},
		{name: "layer_norm", inputs: "x", doc: "Normalises the last axis, then scales and shifts it.", params: "weight, bias",
			attrs: []attr{{"eps", aMagnitude, "1e-5"}},
			build: func(c call) *ir.Node { return nn.LayerNorm(c.Builder, c.in[0], c.number("eps")) }},
		{name: "embedding", inputs: "indices", doc: "The row of an f32 table for each index. An index out of range fails the run.", params: "weight",
			attrs: []attr{{"num_embeddings", aCount, required}, {"embedding_dim", aCount, required}},
			build: func(c call) *ir.Node {
				return nn.Embedding(c.Builder, c.in[0], c.integer("num_embeddings"), c.integer("embedding_dim"))
			}},
		{name: "lstm", inputs: "x", doc: "A long short-term memory " + recurrentDoc, params: recurrentParams, results: []string{"h_n", "c_n"},
			attrs: recurrentAttrs("h0", "c0"),
			build: func(c call) *ir.Node {
				y, h, cell := nn.LSTM(c.Builder, c.in[0], c.recurrent())
				c.give("h_n", h)
				c.give("c_n", cell)
				return y
			}},
		{name: "gru", inputs: "x", doc: "A gated recurrent unit " + recurrentDoc, params: recurrentParams, results: []string{"h_n"},
			attrs: recurrentAttrs("h0"),
			build: func(c call) *ir.Node {
				y, h := nn.GRU(c.Builder, c.in[0], c.recurrent())
				c.give("h_n", h)
				return y
			}},
		{name: "self_attention", inputs: "x", doc: "Multi-head attention over [batch, time, width]. If `causal`, no position sees a later one.",
			params: "in_proj_weight, in_proj_bias, out_proj.weight, out_proj.bias",
			attrs:  []attr{{"num_heads", aCount, required}, {"dropout", aFraction, "0"}, {"causal", aFlag, "false"}},
			build: func(c call) *ir.Node {
				return nn.SelfAttention(c.Builder, c.in[0], c.integer("num_heads"), c.rate("dropout"), c.flag("causal"))
			}},
	}
}

func conv2d(c call) *ir.Node {
	w := c.window()
	if c.choice("padding") == "same" {
		for i, size := range w.Size {
			if w.Stride[i] != 1 {
				return c.Failf(`padding "same" needs a stride of 1; give the padding as a number`)
			}
			total := (size - 1) * w.Dilation[i]
			w.Padding, w.PaddingAfter = append(w.Padding, total/2), append(w.PaddingAfter, total-total/2)
		}
	}
	return nn.Conv(c.Builder, c.in[0], c.integer("out_channels"), w, c.integer("groups"), c.flag("bias"))
}

const (
	recurrentDoc = "over [batch, time, features]. The value is the output at every step, and 0 past a row's entry in `lengths`. " +
		"First and final states are [layers × directions, batch, `hidden_size`]. `dropout` acts between layers."
	recurrentParams = "weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0, …_l1, …_reverse"
)

func recurrentAttrs(states ...string) []attr {
	attrs := []attr{{"hidden_size", aCount, required}, {"num_layers", aCount, "1"}, {"bidirectional", aFlag, "false"},
		{"dropout", aFraction, "0"}, {"bias", aFlag, "true"}, {"lengths", aTensor, optional}}
	for _, state := range states {
		attrs = append(attrs, attr{state, aTensor, optional})
	}
	return attrs
}

func (c call) recurrent() nn.Recurrent {
	return nn.Recurrent{
		Hidden: c.integer("hidden_size"), Layers: c.integer("num_layers"), Bidirectional: c.flag("bidirectional"), NoBias: !c.flag("bias"),
		Dropout: c.rate("dropout"), Lengths: c.tensor("lengths"), H0: c.tensor("h0"), C0: c.tensor("c0"),
	}
}
