package lower

import (
	"cmp"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// Norm normalizes an op's first input. Gamma and the optional Beta index its other inputs.
type Norm struct {
	// Settings has no tensors.
	Settings    backend.Norm
	Gamma, Beta int
}

// Shape is Op's.
func (n *Norm) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	_, width := Matrix(inputs[0])
	return inputs[0], n.check(inputs, width)
}

func (n *Norm) check(inputs []tensor.Shape, width int) error {
	return cmp.Or(checkVector("gamma", inputs, n.Gamma, width), checkVector("beta", inputs, n.Beta, width))
}

func (n *Norm) record(r *Recorder, c *Call) (*Operand, backward) {
	z, backward := n.formula(r, c, c.inputs[0], c.Wanted[0])
	return written(r.tensor(z)), func(r *Recorder, grad *Operand) []*Operand {
		return []*Operand{backward(r, r.tensor(grad))}
	}
}

// wanted reports whether an optional norm's parameters need gradients.
func (n *Norm) wanted(c *Call) bool {
	return n != nil && (c.Wanted[n.Gamma] || n.Beta > 0 && c.Wanted[n.Beta])
}

// formula returns the norm of input, which the caller must cast: that is what fills in the
// statistics. The function takes its gradient and returns the input's, if that is wanted.
func (n *Norm) formula(r *Recorder, c *Call, input *Operand, wanted bool) (*Operand, func(*Recorder, backend.Tensor) *Operand) {
	x, settings := r.tensor(input), n.Settings
	settings.Gamma = r.dense(c.inputs[n.Gamma], quant.FP32)
	if n.Beta > 0 {
		settings.Beta = r.dense(c.inputs[n.Beta], quant.FP32)
	}
	settings.Stats = backend.NewTensor(quant.FP32, x.Rows, 2)
	z := written(x)
	z.norm = settings
	return z, func(r *Recorder, dz backend.Tensor) *Operand {
		k := &backend.NormBackward{Norm: settings, X: x, DZ: dz, DGamma: r.gradient(c, n.Gamma), DBeta: r.gradient(c, n.Beta)}
		if wanted {
			k.DX = input.like()
		}
		if r.Emit(k); !wanted {
			return nil
		}
		r.takesAddend[k.DX.Buffer] = true
		return written(k.DX)
	}
}
