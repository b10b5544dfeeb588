package nn

import (
	"cmp"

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

// GatedMLP is the feed-forward branch of a Llama or a Qwen, with its norm: Down(SiLU(gate) * up).
type GatedMLP struct {
	GateUp *LayerNormLinear // to the gate, then up
	Down   *Linear
}

// NewGatedMLP returns a layer whose parts are named "NAME.gate_up" and "NAME.down". Its norm is RMSNorm.
func NewGatedMLP(width, hidden int, options Options) (*GatedMLP, error) {
	options.Norm.RMS = true
	gateUp, gateUpErr := NewLayerNormLinear(width, 2*hidden, options.child("mlp", "gate_up"))
	down, downErr := NewLinear(hidden, width, options.child("mlp", "down"))
	if err := cmp.Or(gateUpErr, downErr); err != nil {
		return nil, err
	}
	return &GatedMLP{GateUp: gateUp, Down: down}, nil
}

// Forward applies the layer to x, of shape (..., width).
func (m *GatedMLP) Forward(x *gorgonia.Node) (*gorgonia.Node, error) {
	hidden, err := m.GateUp.Forward(x)
	if err == nil {
		hidden, err = autograd.SwiGLU(hidden)
	}
	if err != nil {
		return nil, err
	}
	return m.Down.Forward(hidden)
}

// Params returns the layer's parameters.
func (m *GatedMLP) Params() []*autograd.Param { return append(m.GateUp.Params(), m.Down.Params()...) }
