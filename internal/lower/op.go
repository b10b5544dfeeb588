package lower

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Op is one of our ops. A machine records all of a graph's into one program; on the stock
// tape each has programs of its own.
type Op interface {
	// Shape checks the inputs' shapes, and returns the result's.
	Shape(inputs ...tensor.Shape) (tensor.Shape, error)
	// record emits the forward kernels. Its results may have any shape of the right size.
	record(r *Recorder, c *Call) (*Operand, backward)
}

// backward takes the result's gradient, in the result's shape and precision, and returns the
// inputs', in order. It leaves out, or nil, those that are not wanted and those that went to
// Recorder.gradient.
type backward func(r *Recorder, grad *Operand) []*Operand

// Layer is one use of an Op in a graph.
type Layer struct {
	Op   Op
	Name string
	// Namesakes counts the earlier ops of this name, whose random bits must differ from this one's.
	Namesakes int
	// Wanted says which inputs' gradients will be asked for.
	Wanted []bool
	// UnitSeed says that the result's gradient will be the constant 1.
	UnitSeed bool
	// seed is a scalar result's gradient, where that is known before the result is.
	seed *Operand
	// Histories serves a layer whose weight is not a parameter.
	Histories *weights.Histories
}

// Call is a Layer while it is recorded.
type Call struct {
	Layer
	inputs []*Operand
	// shape and precision are the result's.
	shape     tensor.Shape
	precision Precision
	backward  backward
	// targets has, for each input, the temporary that Recorder.gradient gave out.
	targets []backend.Tensor
}

// Training reports whether any gradient will be asked for.
func (c *Call) Training() bool { return slices.Contains(c.Wanted, true) }

func shapesOf(operands []*Operand) (shapes []tensor.Shape) {
	for _, o := range operands {
		shapes = append(shapes, o.Shape)
	}
	return shapes
}

// Forward records a layer, and returns its result with what Backward needs.
func (r *Recorder) Forward(l Layer, inputs ...*Operand) (*Operand, *Call, error) {
	shape, err := l.Op.Shape(shapesOf(inputs)...)
	if err != nil {
		return nil, nil, err
	}
	c := &Call{Layer: l, inputs: inputs, shape: shape, targets: make([]backend.Tensor, len(inputs))}
	var result *Operand
	result, c.backward = l.Op.record(r, c)
	c.precision = result.Precision
	return result.reshaped(shape...), c, nil
}

// Backward records a layer's backward pass. It returns the wanted gradients, apart from
// those that it has added into their parameters' buffers.
func (r *Recorder) Backward(c *Call, grad *Operand) []*Operand {
	grads := make([]*Operand, len(c.inputs))
	copy(grads, c.backward(r, r.converted(grad, c.precision).reshaped(c.shape...)))
	for i, input := range c.inputs {
		if c.targets[i].Present() {
			grads[i] = written(c.targets[i])
		}
		switch {
		case grads[i] == nil || !c.Wanted[i]:
			grads[i] = nil
		case input.Resident != nil:
			r.addGradient(input.Resident, grads[i])
			grads[i] = nil
		default:
			grads[i] = r.converted(grads[i], input.Precision).reshaped(input.Shape...)
		}
	}
	return grads
}

// gradient returns where an op should put the FP32 gradient of one of its
// inputs: straight into a parameter's sum, where that is FP32.
func (r *Recorder) gradient(c *Call, input int) backend.Gradient {
	if input <= 0 || !c.Wanted[input] {
		return backend.Gradient{}
	}
	o := c.inputs[input]
	if o.Resident != nil && r.sumsInFP32(o.Resident) {
		return r.touch(o.Resident)
	}
	rows, cols := o.matrix()
	c.targets[input] = backend.NewTensor(quant.FP32, rows, cols)
	return backend.Gradient{Tensor: c.targets[input]}
}
