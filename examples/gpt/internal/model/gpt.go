package model

import (
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

// GPT predicts each token of a row from the tokens before it.
type GPT struct {
	Config Config
	Tokens *nn.Embedding // wte (V, C), with wpe (T, C) as its Positions
	Blocks []Block
	Norm   *nn.Norm // ln_f
}

// Block is one layer of the transformer. Both branches start with their own norm,
// so the residual stream itself is never normalized, and never cast below BF16.
type Block struct {
	Attention *nn.CausalSelfAttention // ln_1, c_attn (C to 3C), attention, c_proj (C to C)
	MLP       *nn.LayerNormMLP        // ln_2, c_fc (C to 4C), GELU, c_proj (4C to C)
}

// Loss returns the mean cross-entropy, in nats, of targets (B, T) given ids (B, T),
// and the residual stream before, between and after the blocks.
func (m *GPT) Loss(ids, targets *gorgonia.Node) (loss *gorgonia.Node, between []*gorgonia.Node, err error) {
	x, between := m.body(ids)
	if x.err != nil {
		return nil, nil, x.err
	}
	// The head is tied: the logits are x wteᵀ, so wte's gradient has two sources.
	loss, err = m.Tokens.Loss(x.node, targets)
	return loss, between, err
}

func (m *GPT) body(ids *gorgonia.Node) (x stream, between []*gorgonia.Node) {
	x = stream{node: ids}
	x.apply(m.Tokens) // (B, T, C): wte[id] + wpe[t]
	between = append(between, x.node)
	for _, block := range m.Blocks {
		x.add(block.Attention) // each token reads from those before it
		x.add(block.MLP)       // each token works on what it has read
		between = append(between, x.node)
	}
	x.apply(m.Norm)
	return x, between
}

// Features returns what the head reads, (B, T, C), given ids (B, T).
func (m *GPT) Features(ids *gorgonia.Node) (*gorgonia.Node, error) {
	x, _ := m.body(ids)
	return x.node, x.err
}

// Logits returns features (..., C) times wteᵀ, with both rounded to the embedding's dtype.
func (m *GPT) Logits(features *gorgonia.Node) (*gorgonia.Node, error) {
	precision, err := recipe.Named(m.Tokens.Format.String())
	if err != nil {
		return nil, err
	}
	return autograd.Linear(features, m.Tokens.Table.Node(features.Graph()), autograd.LinearOptions{Name: "lm_head", Recipe: precision})
}

// SetPrecision gives each linear layer the recipe that recipeOf returns for its
// name. Graphs that are already built keep the recipes that they were built with.
//
// Everything else computes in the embedding's dtype: BF16, except under FP32.
func (m *GPT) SetPrecision(recipeOf func(layer string) quant.Recipe) {
	m.Tokens.Format = quant.BF16
	if recipeOf(m.Tokens.Name).Forward.A.Spec.Format == quant.FP32 {
		m.Tokens.Format = quant.FP32
	}
	for _, b := range m.Blocks {
		for _, linear := range []*nn.Linear{b.Attention.QKV.Linear, b.Attention.Out, b.MLP.Up.Linear, b.MLP.Down} {
			linear.Recipe = recipeOf(linear.Name)
		}
	}
}

// Params returns every parameter once, under GPT-2's names.
func (m *GPT) Params() []*autograd.Param {
	params := m.Tokens.Params()
	for _, block := range m.Blocks {
		params = append(params, block.Attention.Params()...)
		params = append(params, block.MLP.Params()...)
	}
	return append(params, m.Norm.Params()...)
}

type layer interface {
	Forward(x *gorgonia.Node) (*gorgonia.Node, error)
}

// stream is the residual stream. It keeps its first error, and does nothing after it.
type stream struct {
	node *gorgonia.Node
	err  error
}

// apply is x = l(x).
func (x *stream) apply(l layer) {
	if x.err == nil {
		x.node, x.err = l.Forward(x.node)
	}
}

// add is x = x + l(x).
func (x *stream) add(l layer) {
	branch := *x
	branch.apply(l)
	if x.err = branch.err; x.err == nil {
		x.node, x.err = gorgonia.Add(x.node, branch.node)
	}
}
