package autograd

import (
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// GELU returns x/2 * (1 + tanh(sqrt(2/π) * (x + 0.044715 x³))). Under a VM, it and
// its gradient are computed inside the casts of the linear layers on either side.
func GELU(x *gorgonia.Node) (*gorgonia.Node, error) {
	return applyElementwise(&application{name: "gelu", record: recordGELU}, x)
}

func recordGELU(r *recorder, c call) (*operand, recordBackward) {
	x := r.tensor(c.inputs[0])
	return r.formula(backend.Source{Op: backend.GELU, X: x, Format: x.Format}), func(r *recorder, grad *operand) []*operand {
		return []*operand{r.formula(backend.Source{Op: backend.GELUGrad, X: x, Y: r.tensor(grad), Format: x.Format})}
	}
}

// ToDevice returns x rounded to FP32 or BF16, on a device. On the stock tape, the
// ops that follow keep their values there until [ToHost].
func ToDevice(x *gorgonia.Node, device *Device, format quant.Format) (*gorgonia.Node, error) {
	a := &application{name: "to device", record: recordConversion(format), device: orDefault(device), placement: onDevice}
	if format != quant.FP32 && format != quant.BF16 {
		return nil, a.wrap(errActivationFormat)
	}
	a.output.dtype = dtypeOf(format)
	return applyElementwise(a, x)
}

// ToHost returns x as float32: on the stock tape, a *tensor.Dense for stock ops.
func ToHost(x *gorgonia.Node) (*gorgonia.Node, error) {
	a := &application{name: "to host", record: recordConversion(quant.FP32), placement: onHost}
	a.output.dtype = dtypeOf(quant.FP32)
	return applyElementwise(a, x)
}

func recordConversion(format quant.Format) recordForward {
	return func(r *recorder, c call) (*operand, recordBackward) {
		x := c.inputs[0]
		return r.wrote(r.dense(x, format)), func(r *recorder, grad *operand) []*operand {
			return []*operand{r.wrote(r.dense(grad, x.format()))}
		}
	}
}

// applyElementwise gives the output x's shape, and x's dtype unless it has one.
func applyElementwise(a *application, x *gorgonia.Node) (*gorgonia.Node, error) {
	if err := checkActivation(x); err != nil {
		return nil, a.wrap(err)
	}
	a.output.shape, a.anyRows = x.Shape(), true
	if a.output.dtype.Type == nil {
		a.output.dtype = x.Dtype()
	}
	return apply(a, x)
}

// recordAdd stands in for gorgonia.Add, which Gorgonia differentiates itself.
func recordAdd(r *recorder, c call) (*operand, recordBackward) {
	left, right := r.tensor(c.inputs[0]), r.tensor(c.inputs[1])
	return r.wrote(r.tensor(r.formula(backend.Source{Op: backend.Add, X: left, Y: right, Format: left.Format}))), nil
}
