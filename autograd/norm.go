package autograd

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// Normalization is LayerNorm or RMSNorm along the last axis, of width K:
//
//	(x - mean) / sqrt(mean((x - mean)²) + Epsilon) * Gamma + Beta
type Normalization struct {
	// Gamma and the optional Beta have shape (K).
	Gamma, Beta *gorgonia.Node
	// Epsilon is 1e-5 if zero.
	Epsilon float32
	// RMS takes the mean to be zero.
	RMS bool
	// ZeroCentered multiplies by Gamma + 1.
	ZeroCentered bool
}

// Normalize returns x normalized, in x's dtype. name is the layer's, for errors.
func Normalize(name string, x *gorgonia.Node, how Normalization) (*gorgonia.Node, error) {
	a := &application{name: cmp.Or(name, "norm"), anyRows: true}
	if err := checkActivation(x); err != nil {
		return nil, a.wrap(err)
	}
	inputs := inputList{x}
	n, err := newNorm(how, &inputs)
	if err != nil {
		return nil, a.wrap(err)
	}
	a.output = port{shape: x.Shape(), dtype: x.Dtype()}
	a.record = func(r *recorder, c call) (*operand, recordBackward) {
		z, backward := n.record(r, c)
		return r.wrote(r.tensor(z)), func(r *recorder, grad *operand) []*operand {
			return []*operand{backward(r, r.tensor(grad))}
		}
	}
	return apply(a, inputs...)
}

// norm normalizes an op's first input. gamma and beta index its other inputs.
type norm struct {
	settings    backend.Norm
	gamma, beta int
}

func newNorm(how Normalization, inputs *inputList) (*norm, error) {
	_, width := matrixOf((*inputs)[0].Shape())
	switch {
	case how.Gamma == nil:
		return nil, errors.New("the norm has no gamma")
	case how.Gamma == how.Beta:
		return nil, errors.New("the norm's gamma and beta are one node: give them different names")
	case !(how.Epsilon >= 0 && how.Epsilon <= math.MaxFloat32):
		return nil, fmt.Errorf("the norm's epsilon is %v, but must be finite and not negative", how.Epsilon)
	}
	n := &norm{settings: backend.Norm{Epsilon: cmp.Or(how.Epsilon, 1e-5), RMS: how.RMS, ZeroCentered: how.ZeroCentered}}
	n.gamma, n.beta = inputs.add(how.Gamma), inputs.add(how.Beta)
	return n, cmp.Or(checkVector("gamma", how.Gamma, width), checkVector("beta", how.Beta, width))
}

// wanted reports whether an optional norm's parameters need gradients.
func (n *norm) wanted(c call) bool {
	return n != nil && (c.wanted[n.gamma] || n.beta >= 0 && c.wanted[n.beta])
}

// record returns the norm as a formula, which the caller must cast: that is what
// fills in the statistics. The function takes its gradient and returns x's.
func (n *norm) record(r *recorder, c call) (*operand, func(*recorder, backend.Tensor) *operand) {
	x, settings := r.tensor(c.inputs[0]), n.settings
	settings.Gamma = r.dense(c.inputs[n.gamma], quant.FP32)
	if n.beta >= 0 {
		settings.Beta = r.dense(c.inputs[n.beta], quant.FP32)
	}
	settings.Stats = backend.NewTensor(quant.FP32, x.Rows, 2)
	z := r.formula(backend.Source{Op: backend.Normalize, X: x, Norm: settings, Format: x.Format})

	return z, func(r *recorder, dz backend.Tensor) *operand {
		k := &backend.NormBackward{Norm: settings, X: x, DZ: dz, DGamma: r.gradient(c, n.gamma), DBeta: r.gradient(c, n.beta)}
		r.Emit(k)
		if !c.wanted[0] {
			return nil
		}
		k.DX = c.inputs[0].like()
		dx := r.wrote(k.DX)
		dx.addend = &k.Addend
		return dx
	}
}
