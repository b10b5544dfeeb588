package nn

import (
	"cmp"
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/quant"
)

// Linear computes x Wᵀ + b, from (..., in) to (..., out).
type Linear struct {
	Name   string
	Weight *autograd.Param // (out, in)
	Bias   *autograd.Param // (out), or nil
	Recipe quant.Recipe
}

// NewLinear returns a layer with a zero bias. It refuses an invalid recipe.
func NewLinear(in, out int, options Options) (*Linear, error) {
	options.Name = cmp.Or(options.Name, "linear")
	if err := options.Recipe.Validate(); err != nil {
		return nil, fmt.Errorf("nn: %s: %w", options.Name, err)
	}
	l := &Linear{Name: options.Name, Recipe: options.Recipe}
	var err error
	if l.Weight, err = options.matrix("weight", out, in); err == nil && !options.NoBias {
		l.Bias, err = options.param("bias", nil, out)
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Forward applies the layer to x.
func (l *Linear) Forward(x *gorgonia.Node) (*gorgonia.Node, error) { return l.forward(x, nil) }

func (l *Linear) forward(x *gorgonia.Node, norm *Norm) (*gorgonia.Node, error) {
	if l == nil {
		return nil, errIncomplete
	}
	g, err := graphOf(l.Name, x)
	if err != nil {
		return nil, err
	}
	options := autograd.LinearOptions{Name: l.Name, Bias: nodeOf(g, l.Bias), Recipe: l.Recipe}
	if norm != nil {
		options.Norm = new(norm.in(g))
	}
	return autograd.Linear(x, nodeOf(g, l.Weight), options)
}

// Params returns the layer's parameters.
func (l *Linear) Params() []*autograd.Param { return present(l.Weight, l.Bias) }

// LayerNormLinear is a norm and then a Linear, as one op: the normalized input is
// cast as it is computed, and only its cast is saved for backward.
type LayerNormLinear struct {
	Norm   *Norm
	Linear *Linear
}

// NewLayerNormLinear returns a layer whose norm is named "NAME.norm".
func NewLayerNormLinear(in, out int, options Options) (*LayerNormLinear, error) {
	linear, err := NewLinear(in, out, options)
	if err != nil {
		return nil, err
	}
	norm, err := NewNorm(in, options.child("linear", "norm"))
	if err != nil {
		return nil, err
	}
	return &LayerNormLinear{Norm: norm, Linear: linear}, nil
}

// Forward applies the layer to x.
func (l *LayerNormLinear) Forward(x *gorgonia.Node) (*gorgonia.Node, error) {
	if l == nil || l.Norm == nil {
		return nil, errIncomplete
	}
	return l.Linear.forward(x, l.Norm)
}

// Params returns the layer's parameters.
func (l *LayerNormLinear) Params() []*autograd.Param {
	return append(l.Norm.Params(), l.Linear.Params()...)
}
