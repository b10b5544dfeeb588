package lower

import (
	"cmp"
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Linear is x Wᵀ + bias, and the one implementation of every recipe. Its inputs are x, the
// weight, and those that Bias and Norm give the indices of. An index of 0 stands for none.
type Linear struct {
	Recipe quant.Recipe
	Bias   int
	Norm   *Norm
}

// Shape is Op's.
func (l Linear) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	x, weight := inputs[0], inputs[1]
	if err := checkProduct(x, weight); err != nil {
		return nil, err
	}
	err := checkVector("bias", inputs, l.Bias, weight[0])
	if err == nil && l.Norm != nil {
		_, err = l.Norm.Shape(inputs...)
	}
	return append(x[:len(x)-1].Clone(), weight[0]), err
}

// checkProduct checks x (..., K) against weight (N, K).
func checkProduct(x, weight tensor.Shape) error {
	if _, width := Matrix(x); width != weight[1] {
		return fmt.Errorf("input %v is %d wide, but weight %v takes %d", x, width, weight, weight[1])
	}
	return nil
}

// checkVector checks an optional input.
func checkVector(role string, inputs []tensor.Shape, index, length int) error {
	if rows, cols := Matrix(inputs[index]); index > 0 && (rows != 1 || cols != length) {
		return fmt.Errorf("%s is float32 %v, but must be float32 (%d)", role, inputs[index], length)
	}
	return nil
}

func (l Linear) record(r *Recorder, c *Call) (*Operand, backward) {
	x, weight := c.inputs[0], c.inputs[1]
	if c.Wanted[1] && weight.Resident == nil && correctsWeightGrad(l.Recipe) {
		r.tensor(weight) // the estimator reads it from memory
	}
	rows, inner := x.matrix()
	outer, _ := weight.matrix()
	format := x.Format()
	needDW, needDZ := c.Wanted[1], c.Wanted[0] || l.Norm.wanted(c)
	uses := planUses(l.Recipe, r.info, needDZ, needDW)
	how := r.scalings(c, l.Recipe)

	z := x
	var normBackward func(*Recorder, backend.Tensor) *Operand
	if l.Norm != nil {
		z, normBackward = l.Norm.formula(r, c, x, c.Wanted[0])
		if a := l.Recipe.Forward.A; a.Spec.History.Length > 0 && a.Simulate == (quant.Spec{}) {
			z.Precision = FP32 // delayed scaling casts the norm's result unrounded
		}
	}
	marks := r.markRows(z, weight, uses)
	wide := widened{}
	input := r.prepare(z, uses[weights.Input], how[weights.Input], backend.Gradient{}, wide)
	w := r.prepare(weight, uses[weights.Weight], how[weights.Weight], backend.Gradient{}, wide)
	probes := r.probeLayer()
	probes.measure(r, weights.Input, z, input)
	probes.measure(r, weights.Weight, weight, w)
	fprop := &backend.MatMul{Out: backend.NewTensor(format, rows, outer)}
	if l.Bias > 0 {
		fprop.Bias = r.dense(c.inputs[l.Bias], format)
	}
	y := r.multiply(fprop, r.marked(input.asIs, marks), w.asIs, l.Recipe.Forward, wide)

	return y, func(r *Recorder, grad *Operand) []*Operand {
		wide := widened{} // the forward pass's are too large to keep
		g := r.prepare(grad, uses[weights.Gradient], how[weights.Gradient], r.gradient(c, l.Bias), wide)
		probes.measure(r, weights.Gradient, grad, g)
		if needDW {
			l.recordWeightGrad(r, c, w, func(k *backend.MatMul) {
				r.multiply(k, g.transposed, input.transposed, l.Recipe.WeightGrad, wide)
			})
		}
		if !needDZ {
			return nil
		}
		dgrad := &backend.MatMul{Out: backend.NewTensor(format, rows, inner)}
		dz := r.multiply(dgrad, g.asIs, w.transposed, l.Recipe.InputGrad, wide)
		if l.Norm != nil {
			dz = normBackward(r, dgrad.Out)
		}
		return []*Operand{dz}
	}
}

// CastWeight records the cast of an FP32 weight, and returns the matrix that fprop multiplies.
func (l Linear) CastWeight(r *Recorder, weight backend.Tensor, histories *weights.Histories) backend.Packed {
	o, u := Leaf(backend.Plain(weight), tensor.Shape{weight.Rows, weight.Cols}), planUses(l.Recipe, r.info, false, false)
	return r.prepare(o, u[weights.Weight], scaling{role: weights.Weight, histories: histories}, backend.Gradient{}, nil).asIs.Packed
}

// recordWeightGrad has wgrad fill the weight's gradient, by way of the estimator.
func (l Linear) recordWeightGrad(r *Recorder, c *Call, w prepared, wgrad func(*backend.MatMul)) {
	target := r.gradient(c, 1)
	if !correctsWeightGrad(l.Recipe) {
		wgrad(&backend.MatMul{Out: target.Tensor, Addend: addendOf(target)})
		return
	}
	raw := backend.NewTensor(quant.FP32, target.Rows, target.Cols)
	wgrad(&backend.MatMul{Out: raw})
	k := &backend.Estimate{Grad: raw, Format: c.inputs[1].Format(), Out: target}
	if weight := c.inputs[1]; weight.Resident != nil {
		k.Weight = weight.Resident.Master
	} else {
		k.Weight = backend.Plain(r.tensor(weight))
	}
	r.estimate(k, l.Recipe, w)
}

// correctsWeightGrad reports whether dW passes through a backend.Estimate.
func correctsWeightGrad(recipe quant.Recipe) bool {
	return recipe.Estimator != quant.Estimator{} || recipe.Pull != 0
}

// estimate completes and emits k, for a weight that was cast to w.
func (r *Recorder) estimate(k *backend.Estimate, recipe quant.Recipe, w prepared) {
	k.Estimator = cmp.Or(recipe.Estimator, quant.Estimator{K: 1, Cap: 1})
	// The pulls of a step's n parts add up as n, but their gradients, which are mostly noise, as √n.
	parts := max(r.MicroBatches, 1)
	if r.Link != nil {
		parts *= r.Link.Size
	}
	k.Pull = recipe.Pull / float32(math.Sqrt(float64(parts)))
	if k.Quantized = w.asIs.Packed; w.simulated.Present() {
		k.Quantized, k.Format = w.simulated, quant.BF16
	}
	r.Emit(k)
}
