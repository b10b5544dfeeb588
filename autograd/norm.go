package autograd

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
)

// Normalization is LayerNorm or RMSNorm along the last axis, of width K:
//
//	(x - mean) / sqrt(mean((x - mean)²) + Epsilon) * Gamma + Beta
type Normalization struct {
	// Gamma and the optional Beta have shape (K).
	Gamma, Beta *gorgonia.Node
	// Epsilon is 1e-5 if zero.
	Epsilon float32
	// RMS takes the mean to be zero.
	RMS bool
	// ZeroCentered multiplies by Gamma + 1.
	ZeroCentered bool
}

// Normalize returns x normalized, in x's dtype. name is the layer's, for errors.
func Normalize(name string, x *gorgonia.Node, how Normalization) (*gorgonia.Node, error) {
	inputs := inputList{x}
	op, err := newNorm(how, &inputs)
	return apply(&graph.Application{Name: cmp.Or(name, "norm"), Op: op}, cmp.Or(checkActivations(x), err), inputs...)
}

func newNorm(how Normalization, inputs *inputList) (*lower.Norm, error) {
	switch {
	case how.Gamma == nil:
		return nil, errors.New("the norm has no gamma")
	case how.Gamma == how.Beta:
		return nil, errors.New("the norm's gamma and beta are one node: give them different names")
	case !(how.Epsilon >= 0 && how.Epsilon <= math.MaxFloat32):
		return nil, fmt.Errorf("the norm's epsilon is %v, but must be finite and not negative", how.Epsilon)
	}
	n := &lower.Norm{Settings: backend.Norm{Epsilon: cmp.Or(how.Epsilon, 1e-5), RMS: how.RMS, ZeroCentered: how.ZeroCentered}}
	n.Gamma, n.Beta = inputs.add(how.Gamma), inputs.add(how.Beta)
	return n, cmp.Or(checkVector("gamma", how.Gamma), checkVector("beta", how.Beta))
}
