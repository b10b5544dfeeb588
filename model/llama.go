package model

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/nn"
)

// llama makes Qwen2 and Qwen3 too. One product gives q, k and v, and one the gate and up,
// so that their shared input is normalized and cast once.
func (b *builder) llama(c Config) *Model {
	m := &Model{tokens: b.embedding("embed_tokens", c.Vocabulary, c.Width)}
	var frequencies []float32
	if !b.dry {
		frequencies = c.Rope.frequencies(c.HeadWidth)
	}
	for i := range c.Layers {
		layer := fmt.Sprintf("layers.%d.", i)
		m.blocks = append(m.blocks, block{attention: b.rotaryAttention(c, layer, frequencies), mlp: b.gatedMLP(c, layer)})
	}
	m.norm, m.head = b.norm("norm", c.Width), m.tokens
	if c.UntiedHead {
		m.head = b.embedding(headLayer, c.Vocabulary, c.Width)
	}
	return m
}

func (b *builder) rotaryAttention(c Config, layer string, frequencies []float32) *nn.RotaryAttention {
	name, queries, keys := layer+"self_attn", c.Heads*c.HeadWidth, c.KeyValueHeads*c.HeadWidth
	a := &nn.RotaryAttention{Name: name, Heads: c.Heads, KeyValueHeads: c.KeyValueHeads, Frequencies: frequencies}
	a.QKV = b.normLinear(layer+"input_layernorm", product{
		name: name + ".qkv_proj", in: c.Width, bias: c.AttentionBias || c.Architecture == Qwen2,
		fuses: []part{{name + ".q_proj", queries}, {name + ".k_proj", keys}, {name + ".v_proj", keys}},
	})
	if c.Architecture == Qwen3 {
		a.QueryNorm, a.KeyNorm = b.norm(name+".q_norm", c.HeadWidth), b.norm(name+".k_norm", c.HeadWidth)
	}
	a.Out = b.linear(product{name: name + ".o_proj", in: queries, out: c.Width, bias: c.AttentionBias, projects: true})
	return a
}

func (b *builder) gatedMLP(c Config, layer string) *nn.GatedMLP {
	name := layer + "mlp"
	return &nn.GatedMLP{
		GateUp: b.normLinear(layer+"post_attention_layernorm", product{
			name: name + ".gate_up_proj", in: c.Width, bias: c.MLPBias,
			fuses: []part{{name + ".gate_proj", c.Hidden}, {name + ".up_proj", c.Hidden}},
		}),
		Down: b.linear(product{name: name + ".down_proj", in: c.Hidden, out: c.Width, bias: c.MLPBias, projects: true}),
	}
}
