package nn

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
)

// Freeze returns the layer as it is now, for forward passes of any batch size from
// any goroutine. Only the weight that its recipe casts stays on the device.
func (l *Linear) Freeze() (*autograd.Frozen, error) { return freeze(l, l.Forward) }

// Freeze is [Linear.Freeze], with the norm.
func (l *LayerNormLinear) Freeze() (*autograd.Frozen, error) { return freeze(l.first(), l.Forward) }

// Freeze is [Linear.Freeze], for the whole branch.
func (m *LayerNormMLP) Freeze() (*autograd.Frozen, error) { return freeze(m.Up.first(), m.Forward) }

// Freeze is [Linear.Freeze], for the whole branch.
func (m *GatedMLP) Freeze() (*autograd.Frozen, error) { return freeze(m.GateUp.first(), m.Forward) }

// first returns the layer's Linear, or nil if it has none.
func (l *LayerNormLinear) first() *Linear {
	if l == nil {
		return nil
	}
	return l.Linear
}

// freeze traces forward on one row, of the width that its first product takes.
func freeze(first *Linear, forward func(*gorgonia.Node) (*gorgonia.Node, error)) (*autograd.Frozen, error) {
	if first == nil || first.Weight == nil {
		return nil, errIncomplete
	}
	shape := first.Weight.Shape()
	x := gorgonia.NewMatrix(gorgonia.NewGraph(), tensor.Float32, gorgonia.WithName("x"), gorgonia.WithShape(1, shape[len(shape)-1]))
	y, err := forward(x)
	if err != nil {
		return nil, err
	}
	return autograd.Freeze(x, y)
}
