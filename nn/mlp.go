package nn

import (
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
)

// LayerNormMLP is a transformer's feed-forward branch: Down(GELU(Up(x))).
type LayerNormMLP struct {
	Up   *LayerNormLinear
	Down *Linear
}

// NewLayerNormMLP returns a layer whose parts are named "NAME.up" and "NAME.down".
func NewLayerNormMLP(width, hidden int, options Options) (*LayerNormMLP, error) {
	up, err := NewLayerNormLinear(width, hidden, options.child("mlp", "up"))
	if err != nil {
		return nil, err
	}
	down, err := NewLinear(hidden, width, options.child("mlp", "down"))
	if err != nil {
		return nil, err
	}
	return &LayerNormMLP{Up: up, Down: down}, nil
}

// Forward applies the layer to x, of shape (..., width).
func (m *LayerNormMLP) Forward(x *gorgonia.Node) (*gorgonia.Node, error) {
	hidden, err := m.Up.Forward(x)
	if err != nil {
		return nil, err
	}
	if hidden, err = autograd.GELU(hidden); err != nil {
		return nil, err
	}
	return m.Down.Forward(hidden)
}

// Params returns the layer's parameters.
func (m *LayerNormMLP) Params() []*autograd.Param { return append(m.Up.Params(), m.Down.Params()...) }
