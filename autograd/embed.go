package autograd

import (
	"cmp"
	"errors"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/quant"
)

// EmbedOptions are the optional parts of [Embed].
type EmbedOptions struct {
	// Name is the layer's name in errors.
	Name string
	// Positions has shape (at least T, C). Its row t is added to each token t.
	Positions *gorgonia.Node
	// Format, FP32 or BF16, is the result's, and so that of the layers after it.
	Format quant.Format
}

// Embed returns the rows of table (V, C) that ids (..., T) name, as (..., T, C).
func Embed(ids, table *gorgonia.Node, options EmbedOptions) (*gorgonia.Node, error) {
	a := &graph.Application{Name: cmp.Or(options.Name, "embedding"), Op: lower.Embed{Format: options.Format}, Starts: lower.PrecisionOf(options.Format)}
	inputs, err := inputList{ids, table}, cmp.Or(checkIDs("token tensor", ids), checkMatrix("table", table), checkFormat(options.Format))
	if inputs.add(options.Positions) > 0 && err == nil {
		if err = checkMatrix("position table", options.Positions); options.Positions == table {
			err = errors.New("the table and the position table are one node: give them different names")
		}
	}
	return apply(a, err, inputs...)
}
