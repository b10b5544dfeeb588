package nn

import (
	"cmp"
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
)

// CausalSelfAttention is a transformer's attention branch, with its norm. The two
// products follow their recipes; attention itself stays in the input's dtype.
type CausalSelfAttention struct {
	Name  string
	Heads int
	QKV   *LayerNormLinear // to all the queries, then the keys, then the values
	Out   *Linear
}

// NewCausalSelfAttention returns a layer whose parts are named "NAME.qkv" and "NAME.out".
func NewCausalSelfAttention(width, heads int, options Options) (*CausalSelfAttention, error) {
	name := cmp.Or(options.Name, "attention")
	if heads < 1 || width%heads != 0 {
		return nil, fmt.Errorf("nn: %s: a width of %d does not divide into %d heads", name, width, heads)
	}
	qkv, err := NewLayerNormLinear(width, 3*width, options.child(name, "qkv"))
	if err != nil {
		return nil, err
	}
	out, err := NewLinear(width, width, options.child(name, "out"))
	if err != nil {
		return nil, err
	}
	return &CausalSelfAttention{Name: name, Heads: heads, QKV: qkv, Out: out}, nil
}

// Forward applies the layer to x, of shape (..., tokens, width).
func (a *CausalSelfAttention) Forward(x *gorgonia.Node) (*gorgonia.Node, error) {
	qkv, err := a.QKV.Forward(x)
	if err != nil {
		return nil, err
	}
	mixed, err := autograd.CausalAttention(a.Name, qkv, a.Heads)
	if err != nil {
		return nil, err
	}
	return a.Out.Forward(mixed)
}

// Params returns the layer's parameters.
func (a *CausalSelfAttention) Params() []*autograd.Param {
	return append(a.QKV.Params(), a.Out.Params()...)
}
