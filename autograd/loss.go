package autograd

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/quant"
)

// HeadLoss returns the mean cross-entropy between the logits x Wᵀ and targets, as
// a float32 scalar. x has shape (..., C), weight (V, C), and targets holds one
// class for each row of x. The product is in x's dtype. name is the layer's, for
// errors.
//
// The logits are never stored whole: each chunk of rows turns into its own
// gradient in place, and is used up before the next is made.
func HeadLoss(name string, x, weight, targets *gorgonia.Node) (*gorgonia.Node, error) {
	err := cmp.Or(checkActivations(x), checkMatrix("weight", weight), checkIDs("target tensor", targets))
	return apply(&graph.Application{Name: cmp.Or(name, "head"), Op: lower.HeadLoss{}}, err, x, weight, targets)
}

// LinearCrossEntropyOptions are the optional parts of [LinearCrossEntropy].
type LinearCrossEntropyOptions struct {
	// Name is the layer's name in errors.
	Name string
	// Ignore lists the targets whose rows count for nothing, such as -100 or a padding token.
	Ignore []int
	// Recipe, unless it is nil, makes the three products as [Linear] would, from the weight in x's
	// dtype and a chunk of rows at a time. Two things differ, so that small probabilities count. Where
	// the logits' gradient is FP8 under one scale, that is fixed by its bound, not by an amax, and each
	// target's entry is rounded so that the rows sum to zero on average. And the products of that
	// gradient never take fast accumulation.
	Recipe *quant.Recipe
}

// LinearCrossEntropy is [HeadLoss] with options. Its mean is over the rows that are not ignored,
// and 0 if all are.
func LinearCrossEntropy(x, weight, targets *gorgonia.Node, options LinearCrossEntropyOptions) (*gorgonia.Node, error) {
	err := cmp.Or(checkActivations(x), checkMatrix("weight", weight), checkIDs("target tensor", targets), checkIgnored(options.Ignore))
	op := lower.HeadLoss{Counts: true, Ignored: slices.Clone(options.Ignore)}
	if options.Recipe != nil {
		op.Recipe, op.HasRecipe, err = *options.Recipe, true, cmp.Or(err, options.Recipe.Validate())
	}
	return apply(&graph.Application{Name: cmp.Or(options.Name, "head"), Op: op}, err, x, weight, targets)
}

// CrossEntropyOptions are the optional parts of [CrossEntropy].
type CrossEntropyOptions struct {
	// Name is the loss's name in errors.
	Name string
	// Ignore lists the targets whose rows count for nothing, such as -100 or a padding token.
	Ignore []int
}

// CrossEntropy returns the mean of log Σ exp(logits) - logits[target] over the rows that are not
// ignored, as a float32 scalar. That is 0 if all are. logits has shape (..., V), and targets holds
// one class for each of its rows. For a large vocabulary, [LinearCrossEntropy] takes less memory.
func CrossEntropy(logits, targets *gorgonia.Node, options CrossEntropyOptions) (*gorgonia.Node, error) {
	err := cmp.Or(checkActivations(logits), checkIDs("target tensor", targets), checkIgnored(options.Ignore))
	op := lower.CrossEntropy{Ignored: slices.Clone(options.Ignore)}
	return apply(&graph.Application{Name: cmp.Or(options.Name, "cross-entropy"), Op: op}, err, logits, targets)
}

func checkIgnored(targets []int) error {
	for _, ignored := range targets {
		if ignored < math.MinInt32 || ignored > math.MaxInt32 {
			return fmt.Errorf("the ignored target %d is beyond an int32", ignored)
		}
	}
	return nil
}
