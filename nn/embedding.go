package nn

import (
	"cmp"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/quant"
)

// Embedding maps token ids to vectors. Its table can also serve as the output head.
type Embedding struct {
	Name  string
	Table *autograd.Param // (vocabulary, width), named "NAME.weight"
	// Positions, if set, is a second table, whose row t is added to each token t.
	Positions *Embedding
	// Format, FP32 or BF16, is the dtype of the output, and so of the layers after it.
	Format quant.Format
}

// NewEmbedding returns a table whose output is FP32 under the FP32 recipe, and
// BF16 under any other.
func NewEmbedding(vocabulary, width int, options Options) (*Embedding, error) {
	options.Name = cmp.Or(options.Name, "embedding")
	table, err := options.matrix("weight", vocabulary, width)
	if err != nil {
		return nil, err
	}
	e := &Embedding{Name: options.Name, Table: table}
	if options.Recipe.Forward.A.Spec.Format != quant.FP32 {
		e.Format = quant.BF16
	}
	return e, nil
}

// Forward maps int32 or int ids of shape (..., tokens) to (..., tokens, width).
func (e *Embedding) Forward(ids *gorgonia.Node) (*gorgonia.Node, error) {
	g, err := graphOf(e.Name, ids)
	if err != nil {
		return nil, err
	}
	options := autograd.EmbedOptions{Name: e.Name, Format: e.Format}
	if e.Positions != nil {
		options.Positions = nodeOf(g, e.Positions.Table)
	}
	return autograd.Embed(ids, nodeOf(g, e.Table), options)
}

// Loss uses the table as a tied head. It returns the mean cross-entropy of
// predicting targets (...) from x (..., width).
func (e *Embedding) Loss(x, targets *gorgonia.Node) (*gorgonia.Node, error) {
	g, err := graphOf(e.Name, x)
	if err != nil {
		return nil, err
	}
	return autograd.HeadLoss(e.Name+" (as head)", x, nodeOf(g, e.Table), targets)
}

// Params returns the layer's parameters, with those of Positions.
func (e *Embedding) Params() []*autograd.Param {
	if e.Positions == nil {
		return present(e.Table)
	}
	return present(e.Table, e.Positions.Table)
}
