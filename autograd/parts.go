package autograd

import (
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
)

// Slice returns the places from start to before end along one axis of x, and keeps that axis.
// Use it where gorgonia.Slice would go wrong: that takes two ranges of one tensor for the same
// if they lie a multiple of 256 apart.
func Slice(x *gorgonia.Node, axis, start, end int) (*gorgonia.Node, error) {
	op := lower.Part{Range: lower.Range{Axis: axis, Start: start, Count: end - start, Step: 1}}
	return apply(&graph.Application{Name: "slice", Op: op}, checkActivations(x), x)
}

// Concat joins parts along an axis. Use it where the gradient of gorgonia.Concat would go wrong,
// as it is made of such slices.
func Concat(axis int, parts ...*gorgonia.Node) (*gorgonia.Node, error) {
	return apply(&graph.Application{Name: "concat", Op: lower.Concat{Axis: axis}}, checkActivations(parts...), parts...)
}
