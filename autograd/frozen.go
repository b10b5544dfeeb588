package autograd

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/step"
)

// Frozen is a forward pass over fixed weights, made by [FreezeModel], [Freeze] or a layer's
// method of that name. It keeps them on the device only as their recipes cast
// them, such as in FP8 or packed FP4.
//
// Goroutines may share it: their calls take turns.
type Frozen struct {
	graph           *lower.Graph
	inputs, outputs []int
	// fixed has the tensors of integers that are no inputs.
	fixed map[int]gorgonia.Value
	// byRow says that it maps each row by itself, so that its input may have any leading axes.
	byRow bool
	// turn is a mutex that a context can stop waiting for. It guards model.
	turn  chan struct{}
	model *step.Frozen
}

var errNotFrozen = errors.New("it is closed, or did not come from Freeze")

// Apply is [Frozen.Run] for one input and one output. A chain of linear layers, norms and
// activations takes x with any leading axes: it maps (..., in) to (..., out).
func (f *Frozen) Apply(ctx context.Context, x *tensor.Dense) (*tensor.Dense, error) {
	if len(f.outputs) > 1 {
		return nil, fmt.Errorf("autograd: frozen layer: it has %d outputs: call Run", len(f.outputs))
	}
	outputs, err := f.Run(ctx, x)
	if err != nil {
		return nil, err
	}
	return outputs[0], nil
}

// Run returns new float32 tensors, with the bits that the graph's forward pass gives for the
// same batch. The inputs have the axes of their nodes, with any number of rows along the
// first. Other axes may change too, as a sequence's length does, where no op has fixed them.
//
// If an FP8 or FP4 cast meets a NaN or an Inf, all results are NaN. Where every recipe scales
// its input by row, only what depends on that row is.
//
// The first call with some shapes compiles a program, and the last eight are
// kept. ctx can end the wait for a turn, but not a computation that has begun.
func (f *Frozen) Run(ctx context.Context, inputs ...*tensor.Dense) ([]*tensor.Dense, error) {
	outputs, err := f.run(ctx, inputs)
	if misfit := new(*lower.ShapeError); errors.As(err, misfit) {
		err = fmt.Errorf("the graph cannot take inputs of these shapes: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("autograd: frozen layer: %w", err)
	}
	return outputs, nil
}

func (f *Frozen) run(ctx context.Context, inputs []*tensor.Dense) (outputs []*tensor.Dense, err error) {
	if f.turn == nil {
		return nil, errNotFrozen
	} else if len(inputs) != len(f.inputs) {
		return nil, fmt.Errorf("it takes %d inputs, not %d", len(f.inputs), len(inputs))
	}
	values, shapes := maps.Clone(f.fixed), map[int]tensor.Shape{}
	for at := range f.fixed {
		shapes[at] = f.graph.Nodes[at].Shape
	}
	for i, at := range f.inputs {
		if shapes[at], err = f.shapeFor(&f.graph.Nodes[at], inputs[i]); err != nil {
			return nil, err
		}
		values[at] = inputs[i]
	}
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	} else if f.model.Closed() {
		return nil, errNotFrozen
	}
	results, err := f.model.Run(values, shapes)
	if err != nil {
		return nil, err
	}
	for _, at := range f.outputs {
		outputs = append(outputs, results[at])
	}
	if f.byRow {
		shape := inputs[0].Shape().Clone()
		shape[len(shape)-1] = outputs[0].Shape()[1]
		err = outputs[0].Reshape(shape...)
	}
	return outputs, err
}

// shapeFor returns the shape that an input is lowered with.
func (f *Frozen) shapeFor(n *lower.Node, x *tensor.Dense) (tensor.Shape, error) {
	if x == nil {
		return nil, errors.New("the input is nil")
	}
	shape := x.Shape().Clone()
	rows, cols := lower.Matrix(shape)
	switch _, width := lower.Matrix(n.Shape); {
	case f.byRow && (len(shape) == 0 || rows < 1 || cols != width):
		return nil, fmt.Errorf("the input has shape %v, but must be (..., %d), with at least one row", shape, width)
	case f.byRow:
		return tensor.Shape{rows, cols}, nil
	case len(shape) != len(n.Shape) || rows*cols < 1:
		return nil, fmt.Errorf("input %s has shape %v, but must be like %v, with at least one row", n.Name, shape, n.Shape)
	}
	return shape, nil
}

// Close waits for the call under way, if any, and frees the device's memory.
func (f *Frozen) Close() error {
	if f.turn == nil {
		return nil
	}
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	if err := f.model.Close(); err != nil {
		return fmt.Errorf("autograd: frozen layer: %w", err)
	}
	return nil
}
