package nn

import (
	"cmp"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
)

// NormOptions choose a norm. The zero value is LayerNorm.
type NormOptions struct {
	// RMS gives RMSNorm, which subtracts no mean and has no beta.
	RMS bool
	// ZeroCentered stores gamma - 1, which starts at zero and decays toward it.
	ZeroCentered bool
	// Epsilon is added to the variance: 1e-5 by default.
	Epsilon float32
}

// Norm is LayerNorm or RMSNorm along the last axis.
type Norm struct {
	Name    string
	Gamma   *autograd.Param // (width), named "NAME.weight"
	Beta    *autograd.Param // (width), named "NAME.bias"; or nil
	Options NormOptions
}

// NewNorm returns a norm that starts with a gain of one and no shift.
func NewNorm(width int, options Options) (*Norm, error) {
	options.Name = cmp.Or(options.Name, "norm")
	n := &Norm{Name: options.Name, Options: options.Norm}
	var fill Initializer
	if !n.Options.ZeroCentered {
		fill = func(_ string, gamma []float32) {
			for i := range gamma {
				gamma[i] = 1
			}
		}
	}
	var err error
	if n.Gamma, err = options.param("weight", fill, width); err == nil && !n.Options.RMS {
		n.Beta, err = options.param("bias", nil, width)
	}
	if err != nil {
		return nil, err
	}
	return n, nil
}

// Forward applies the norm to x.
func (n *Norm) Forward(x *gorgonia.Node) (*gorgonia.Node, error) {
	g, err := graphOf(n.Name, x)
	if err != nil {
		return nil, err
	}
	return autograd.Normalize(n.Name, x, n.in(g))
}

func (n *Norm) in(g *gorgonia.ExprGraph) autograd.Normalization {
	return autograd.Normalization{
		Gamma: nodeOf(g, n.Gamma), Beta: nodeOf(g, n.Beta),
		Epsilon: n.Options.Epsilon, RMS: n.Options.RMS, ZeroCentered: n.Options.ZeroCentered,
	}
}

// Params returns the layer's parameters.
func (n *Norm) Params() []*autograd.Param { return present(n.Gamma, n.Beta) }
