package autograd

import (
	"cmp"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/quant"
)

// GELU returns x/2 * (1 + tanh(sqrt(2/π) * (x + 0.044715 x³))). Under a VM, it and
// its gradient are computed inside the casts of the linear layers on either side.
func GELU(x *gorgonia.Node) (*gorgonia.Node, error) {
	return applyMap("gelu", expr.GELU(expr.In(0)), x)
}

// ExactGELU returns x/2 * (1 + erf(x/√2)), which BERT uses.
func ExactGELU(x *gorgonia.Node) (*gorgonia.Node, error) {
	return applyMap("exact gelu", expr.ExactGELU(expr.In(0)), x)
}

// SiLU returns x * sigmoid(x).
func SiLU(x *gorgonia.Node) (*gorgonia.Node, error) {
	return applyMap("silu", expr.SiLU(expr.In(0)), x)
}

// SwiGLU returns SiLU(gate) * up, of shape (..., C). x is (..., 2C): the gate, and then up.
// Like [GELU], it is computed inside the casts on either side.
func SwiGLU(x *gorgonia.Node) (*gorgonia.Node, error) {
	op := lower.Gate{Formula: expr.SwiGLU(expr.In(0), expr.In(1))}
	return apply(&graph.Application{Name: "swiglu", Op: op}, checkActivations(x), x)
}

// ToDevice returns x rounded to FP32 or BF16, on a device. On the stock tape, the
// ops that follow keep their values there until [ToHost].
func ToDevice(x *gorgonia.Node, device *Device, format quant.Format) (*gorgonia.Node, error) {
	a := conversion("to device", format, graph.OnDevice)
	a.Device = orDefault(device)
	return apply(a, cmp.Or(checkFormat(format), checkActivations(x)), x)
}

// ToHost returns x as float32: on the stock tape, a *tensor.Dense for stock ops.
func ToHost(x *gorgonia.Node) (*gorgonia.Node, error) {
	return apply(conversion("to host", quant.FP32, graph.OnHost), checkActivations(x), x)
}

func conversion(name string, format quant.Format, placement graph.Placement) *graph.Application {
	precision := lower.PrecisionOf(format)
	return &graph.Application{Name: name, Op: lower.Map{Formula: expr.In(0), Precision: precision}, Placement: placement, Starts: precision}
}
