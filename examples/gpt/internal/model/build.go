package model

import (
	"cmp"
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
)

// initialStd is the spread of GPT-2's matrices at the start. Biases start at zero.
const initialStd = 0.02

// New returns an untrained model, whose weights depend on the seed alone.
func New(c Config, device *autograd.Device, seed uint64) (*GPT, error) {
	// 2·Layers branches add into the residual stream. Shrinking each one's last
	// matrix by the root of that keeps the stream's variance the same at any depth.
	projectionStd := initialStd / math.Sqrt(2*float64(c.Layers))
	return build(c, device, nn.Normal(initialStd, seed), nn.Normal(projectionStd, seed))
}

func build(c Config, device *autograd.Device, matrices, projections nn.Initializer) (*GPT, error) {
	p := parts{options: nn.Options{Device: device, Norm: nn.NormOptions{Epsilon: c.Epsilon}}}
	m := &GPT{Config: c, Norm: p.norm("ln_f", c.Width)}
	for i := range c.Layers {
		h := blockPrefix(i)
		m.Blocks = append(m.Blocks, Block{
			Attention: &nn.CausalSelfAttention{
				Name:  h + "attn",
				Heads: c.Heads,
				QKV:   &nn.LayerNormLinear{Norm: p.norm(h+"ln_1", c.Width), Linear: p.linear(h+"attn.c_attn", c.Width, 3*c.Width, matrices)},
				Out:   p.linear(h+"attn.c_proj", c.Width, c.Width, projections),
			},
			MLP: &nn.LayerNormMLP{
				Up:   &nn.LayerNormLinear{Norm: p.norm(h+"ln_2", c.Width), Linear: p.linear(h+"mlp.c_fc", c.Width, c.Hidden, matrices)},
				Down: p.linear(h+"mlp.c_proj", c.Hidden, c.Width, projections),
			},
		})
	}
	m.Tokens = p.embedding("wte", c.Vocabulary, c.Width, matrices)
	positions := p.embedding("wpe", c.Context, c.Width, matrices)
	if p.err != nil {
		return nil, p.err
	}
	m.Tokens.Positions = positions
	return m, nil
}

func blockPrefix(i int) string { return fmt.Sprintf("h.%d.", i) }

// parts makes named layers, and keeps the first error.
type parts struct {
	options nn.Options
	err     error
}

func (p *parts) named(name string, fill nn.Initializer) nn.Options {
	options := p.options
	options.Name, options.Init = name, fill
	return options
}

func (p *parts) norm(name string, width int) *nn.Norm {
	norm, err := nn.NewNorm(width, p.named(name, nil))
	p.err = cmp.Or(p.err, err)
	return norm
}

func (p *parts) linear(name string, in, out int, fill nn.Initializer) *nn.Linear {
	linear, err := nn.NewLinear(in, out, p.named(name, fill))
	p.err = cmp.Or(p.err, err)
	return linear
}

func (p *parts) embedding(name string, rows, width int, fill nn.Initializer) *nn.Embedding {
	embedding, err := nn.NewEmbedding(rows, width, p.named(name, fill))
	p.err = cmp.Or(p.err, err)
	return embedding
}
