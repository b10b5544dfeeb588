package model

import (
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
	"github.com/octocoral-ml/octocoral/tokenizer"
)

// Model predicts each token of a row from the tokens before it. It belongs to one goroutine.
type Model struct {
	config Config
	tokens *nn.Embedding // (V, C), with GPT-2's (T, C) as its Positions
	blocks []block
	norm   *nn.Norm
	// head (V, C) is tokens itself where the two are tied: its gradient then has two sources.
	head *nn.Embedding
	// headRecipe is nil for a head in the embedding's dtype.
	headRecipe *quant.Recipe
	linears    []*nn.Linear
	source     Source
}

// block is one layer of the transformer. Both branches start with their own norm,
// so the residual stream itself is never normalized, and never cast below BF16.
type block struct{ attention, mlp layer }

type layer interface {
	Forward(x *gorgonia.Node) (*gorgonia.Node, error)
	Params() []*autograd.Param
}

// Config returns the model's shape, with every default filled in.
func (m *Model) Config() Config { return m.config }

// Tokenizer is that of the model's [Source].
func (m *Model) Tokenizer() (*tokenizer.Tokenizer, error) { return m.source.Tokenizer() }

// Features returns what the head reads, (B, T, C), given int32 ids (B, T).
func (m *Model) Features(ids *gorgonia.Node) (*gorgonia.Node, error) {
	x, _ := m.body(stream{node: ids})
	return x.node, x.err
}

// body also returns the residual stream before, between and after the blocks.
func (m *Model) body(ids stream) (x stream, between []*gorgonia.Node) {
	x = ids
	x.apply(m.tokens.Forward) // (B, T, C)
	x.drop("embedding")
	between = append(between, x.node)
	for i, block := range m.blocks {
		x.add(block.attention, fmt.Sprint("attention ", i)) // each token reads from those before it
		x.add(block.mlp, fmt.Sprint("mlp ", i))             // each token works on what it has read
		between = append(between, x.node)
	}
	x.apply(m.norm.Forward)
	return x, between
}

// Logits returns features (..., C) times the head, under the head's precision.
func (m *Model) Logits(features *gorgonia.Node) (*gorgonia.Node, error) {
	if features == nil || features.Graph() == nil {
		return nil, fmt.Errorf("%s: the input is nil, or in no graph", headLayer)
	}
	precision, err := m.unquantized()
	if err != nil {
		return nil, err
	}
	if m.headRecipe != nil {
		precision = *m.headRecipe
	}
	return autograd.Linear(features, m.head.Table.Node(features.Graph()), autograd.LinearOptions{Name: headLayer, Recipe: precision})
}

// unquantized returns the recipe of the embedding's dtype.
func (m *Model) unquantized() (quant.Recipe, error) { return recipe.Named(m.tokens.Format.String()) }

// SetPrecision gives each linear layer the recipe that recipeOf returns for its
// name. Graphs that are already built keep the recipes that they were built with.
//
// The head follows [Model.SetHeadPrecision]. Everything else computes in the embedding's dtype: BF16, except under FP32.
func (m *Model) SetPrecision(recipeOf func(layer string) quant.Recipe) {
	m.tokens.Format = quant.BF16
	if recipeOf(m.tokens.Name).Forward.A.Spec.Format == quant.FP32 {
		m.tokens.Format = quant.FP32
	}
	for _, linear := range m.linears {
		linear.Recipe = recipeOf(linear.Name)
	}
}

// SetHeadPrecision gives the head a recipe, such as [recipe.Plan.Head] returns, in the graphs that are
// built from now on. With nil, as at first, the head multiplies in the embedding's dtype.
func (m *Model) SetHeadPrecision(precision *quant.Recipe) {
	if m.headRecipe = nil; precision != nil {
		m.headRecipe = new(*precision)
	}
}

// Params returns every parameter once. Their names are transformers', without "transformer."
// or "model." in front, but for a Llama-style model's fused qkv_proj and gate_up_proj.
func (m *Model) Params() []*autograd.Param {
	params := m.tokens.Params()
	for _, block := range m.blocks {
		params = append(params, block.attention.Params()...)
		params = append(params, block.mlp.Params()...)
	}
	if params = append(params, m.norm.Params()...); m.head != m.tokens {
		params = append(params, m.head.Params()...)
	}
	return params
}

func (m *Model) paramsByName() map[string]*autograd.Param {
	params := map[string]*autograd.Param{}
	for _, p := range m.Params() {
		params[p.Name()] = p
	}
	return params
}

// stream is the residual stream. It keeps its first error, and does nothing after it.
type stream struct {
	node    *gorgonia.Node
	err     error
	dropout float64
	seed    uint64
}

// apply is x = f(x).
func (x *stream) apply(f func(*gorgonia.Node) (*gorgonia.Node, error)) {
	if x.err == nil {
		x.node, x.err = f(x.node)
	}
}

// drop applies dropout, with the masks of a place in the model.
func (x *stream) drop(place string) {
	if x.dropout != 0 {
		x.apply((&autograd.Dropout{Name: "dropout after " + place, Rate: x.dropout, Seed: x.seed}).Forward)
	}
}

// add is x = x + dropout(l(x)).
func (x *stream) add(l layer, place string) {
	branch := *x
	branch.apply(l.Forward)
	branch.drop(place)
	if x.err = branch.err; x.err == nil {
		x.node, x.err = gorgonia.Add(x.node, branch.node)
	}
}
