package autograd

import (
	"cmp"
	"errors"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/quant"
)

// LinearOptions are the optional parts of [Linear].
type LinearOptions struct {
	// Name is the layer's name in errors.
	Name string
	// Bias has shape (N).
	Bias *gorgonia.Node
	// Norm, if set, normalizes x in the same pass that casts it.
	Norm *Normalization
	// Recipe is the precision of the three products; the zero value is FP32.
	Recipe quant.Recipe
}

// Linear returns x Wᵀ + bias, in x's dtype. x has shape (..., K), weight (N, K)
// and the result (..., N).
func Linear(x, weight *gorgonia.Node, options LinearOptions) (*gorgonia.Node, error) {
	inputs := inputList{x, weight}
	op := lower.Linear{Recipe: options.Recipe, Bias: inputs.add(options.Bias)}
	err := cmp.Or(checkActivations(x), checkMatrix("weight", weight), errors.Join(options.Recipe.Validate(), checkVector("bias", options.Bias)))
	if err == nil && options.Norm != nil {
		op.Norm, err = newNorm(*options.Norm, &inputs)
	}
	return apply(&graph.Application{Name: cmp.Or(options.Name, "linear"), Op: op}, err, inputs...)
}

// Native reports, for a recipe's forward, input-gradient and weight-gradient
// products, whether device multiplies the operands in the format that they are
// stored in, on hardware made for it. The others are emulated: their operands
// are rounded as the recipe says, then widened to be multiplied. An invalid
// recipe has none that is native.
func Native(device *Device, recipe quant.Recipe) [3]bool {
	if recipe.Validate() != nil {
		return [3]bool{}
	}
	return lower.Native(backend.HeapOf(orDefault(device)).Info(), recipe)
}
