package main

import (
	"cmp"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
)

// config is the part of a BERT's config.json that decides its shape.
type config struct {
	Vocabulary int     `json:"vocab_size"`
	Context    int     `json:"max_position_embeddings"`
	Segments   int     `json:"type_vocab_size"`
	Width      int     `json:"hidden_size"`
	Hidden     int     `json:"intermediate_size"`
	Heads      int     `json:"num_attention_heads"`
	Layers     int     `json:"num_hidden_layers"`
	Epsilon    float32 `json:"layer_norm_eps"`
}

// encoder is BERT, with its parameters under transformers' names. In shapes, B is the
// sentences of a batch, T the tokens of the longest, and C the width.
type encoder struct {
	tokens, segments *nn.Embedding
	norm             *nn.Norm
	blocks           []block
	params           []*autograd.Param
	// err is the first failure to make a layer, or to apply one.
	err error
}

// block normalizes the residual stream after each of its two branches.
type block struct {
	attention              *nn.Attention
	up, down               *nn.Linear
	attentionNorm, mlpNorm *nn.Norm
}

func newEncoder(c config, options nn.Options) (*encoder, error) {
	e := new(encoder)
	options.Norm.Epsilon, options.Init = c.Epsilon, func(string, []float32) {} // the file has the weights
	named := func(name string) nn.Options { options.Name = name; return options }
	table := func(name string, rows int) *nn.Embedding { return keep(e, nn.NewEmbedding)(rows, c.Width, named(name)) }
	linear := func(name string, in, out int) *nn.Linear { return keep(e, nn.NewLinear)(in, out, named(name)) }
	norm := func(name string) *nn.Norm {
		return keep(e, func(width, _ int, o nn.Options) (*nn.Norm, error) { return nn.NewNorm(width, o) })(c.Width, 0, named(name))
	}

	e.tokens, e.segments = table("embeddings.word_embeddings", c.Vocabulary), table("embeddings.token_type_embeddings", c.Segments)
	positions := table("embeddings.position_embeddings", c.Context)
	e.norm = norm("embeddings.LayerNorm")
	for i := 0; i < c.Layers && e.err == nil; i++ {
		layer := fmt.Sprintf("encoder.layer.%d.", i)
		square := func(name string) *nn.Linear { return linear(layer+"attention."+name, c.Width, c.Width) }
		e.blocks = append(e.blocks, block{
			attention: &nn.Attention{
				Name: layer + "attention", Heads: c.Heads,
				Query: square("self.query"), Key: square("self.key"), Value: square("self.value"), Out: square("output.dense"),
			},
			attentionNorm: norm(layer + "attention.output.LayerNorm"),
			up:            linear(layer+"intermediate.dense", c.Width, c.Hidden),
			down:          linear(layer+"output.dense", c.Hidden, c.Width),
			mlpNorm:       norm(layer + "output.LayerNorm"),
		})
	}
	if e.err != nil {
		return nil, e.err
	}
	e.tokens.Positions = positions
	if options.Recipe.Forward.A.Spec.Format != quant.BF16 {
		e.tokens.Format = quant.FP32 // beside FP8 products, BF16 activations add to the error of the shortest texts
	}
	return e, nil
}

// keep wraps a layer's constructor, to note its parameters or its error.
func keep[L interface{ Params() []*autograd.Param }](e *encoder, construct func(int, int, nn.Options) (L, error)) func(int, int, nn.Options) L {
	return func(a, b int, options nn.Options) L {
		layer, err := construct(a, b, options)
		if e.err = cmp.Or(e.err, err); err == nil {
			e.params = slices.Concat(e.params, layer.Params())
		}
		return layer
	}
}

// embed returns a unit vector for each sentence, (B, C), given its ids (B, T), its length (B),
// and a mask (B, T) that is 1 for its tokens and 0 for the padding.
func (e *encoder) embed(ids, lengths, mask *gorgonia.Node) (*gorgonia.Node, error) {
	// Gorgonia's ops panic on a nil node, so after a failure the mask stands in.
	do := func(node *gorgonia.Node, err error) *gorgonia.Node {
		e.err = cmp.Or(e.err, err)
		return cmp.Or(node, mask)
	}
	firstSegment := do(autograd.Slice(e.segments.Table.Node(ids.Graph()), 0, 0, 1)) // (1, C)
	x := do(e.tokens.Forward(ids))                                                  // (B, T, C)
	x = do(gorgonia.BroadcastAdd(x, do(gorgonia.Ravel(firstSegment)), nil, []byte{0, 1}))
	x = do(e.norm.Forward(x))

	for _, b := range e.blocks {
		x = do(b.attentionNorm.Forward(do(gorgonia.Add(x, do(b.attention.Attend(x, x, lengths))))))
		hidden := do(autograd.ExactGELU(do(b.up.Forward(x))))
		x = do(b.mlpNorm.Forward(do(gorgonia.Add(x, do(b.down.Forward(hidden))))))
	}
	if e.err != nil {
		return nil, e.err
	}

	// The mean of the real tokens has the direction of their sum.
	sums := do(gorgonia.Sum(do(gorgonia.BroadcastHadamardProd(x, mask, nil, []byte{2})), 1)) // (B, C)
	unit := do(gorgonia.BroadcastHadamardDiv(sums, do(gorgonia.Norm(sums, 1, 2)), nil, []byte{1}))
	return unit, e.err
}
