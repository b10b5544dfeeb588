package model

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/nn"
)

// gpt2 has learnt positions, LayerNorm, GELU, biases everywhere and a tied head.
func (b *builder) gpt2(c Config) *Model {
	m := &Model{tokens: b.embedding("wte", c.Vocabulary, c.Width)}
	if positions := b.embedding("wpe", c.Context, c.Width); positions != nil {
		m.tokens.Positions = positions
	}
	for i := range c.Layers {
		h := fmt.Sprintf("h.%d.", i)
		m.blocks = append(m.blocks, block{
			attention: &nn.CausalSelfAttention{
				Name:  h + "attn",
				Heads: c.Heads,
				QKV:   b.normLinear(h+"ln_1", product{name: h + "attn.c_attn", in: c.Width, out: 3 * c.Width, stacks: []int{c.Width, c.Width, c.Width}, bias: true}),
				Out:   b.linear(product{name: h + "attn.c_proj", in: c.Width, out: c.Width, bias: true, projects: true}),
			},
			mlp: &nn.LayerNormMLP{
				Up:   b.normLinear(h+"ln_2", product{name: h + "mlp.c_fc", in: c.Width, out: c.Hidden, bias: true}),
				Down: b.linear(product{name: h + "mlp.c_proj", in: c.Hidden, out: c.Width, bias: true, projects: true}),
			},
		})
	}
	m.norm, m.head = b.norm("ln_f", c.Width), m.tokens
	return m
}
