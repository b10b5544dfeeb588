package lower

import (
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/expr"
)

// Rule lowers one stock op.
type Rule func(r *Recorder, u Use) (*Operand, error)

// Use is what a rule is told about its node.
type Use struct {
	Inputs []*Operand
	// Declared and Shape are the inputs' shapes and the result's, as the graph was built. An
	// operand's differs from that along the axes that follow the batch.
	Declared []tensor.Shape
	Shape    tensor.Shape
	// OfVariable says that the result is a variable's gradient.
	OfVariable bool
}

// Constant is a scalar.
func Constant(value float32) Rule {
	return func(*Recorder, Use) (*Operand, error) { return number(float64(value)), nil }
}

// SizeOf is the length of an axis, which is known during lowering.
func SizeOf(axis int) Rule {
	return func(_ *Recorder, u Use) (*Operand, error) { return number(float64(u.Inputs[0].Shape[axis])), nil }
}

// Elementwise is a formula of inputs of one shape, and of scalars.
func Elementwise(formula *expr.Expr) Rule {
	return func(r *Recorder, u Use) (*Operand, error) {
		shape, operands, scalars := u.Shape, slices.Clone(u.Inputs), 0
		isScalar := func(i int) bool { return size(u.Declared[i]) == 1 && size(u.Inputs[i].Shape) == 1 }
		for i, o := range u.Inputs {
			if isScalar(i) {
				scalars++
				continue
			}
			own, err := r.follow(u.Declared[i], o.Shape, u.Shape)
			if err != nil {
				return nil, err
			} else if i > scalars && !slices.Equal(own, shape) {
				return nil, fmt.Errorf("its operands would be %v and %v", shape, own)
			}
			shape, operands[i] = own, o.reshaped(own...)
		}
		for i, o := range u.Inputs {
			if isScalar(i) {
				operands[i] = r.filled(o, shape)
			}
		}
		if formula.Op == expr.Add && len(operands) == 2 && r.isResidual(operands[0], operands[1]) {
			r.tensor(operands[0])
			r.tensor(operands[1])
			sum := r.apply(formula, joined(operands...), operands...)
			r.tensor(sum)
			return sum, nil
		}
		return r.apply(formula, joined(operands...), operands...), nil
	}
}

// isResidual reports whether a sum is one to store at once, for program.FuseAdds. That changes its
// rounding, so the answer must not depend on which formulas happen to be in memory already.
func (r *Recorder) isResidual(a, b *Operand) bool {
	isProduct := func(o *Operand) bool {
		t, stored := o.stored(o.Format())
		return stored && r.takesAddend[t.Buffer]
	}
	return a.Format() == b.Format() && (isProduct(a) && b.tensorsRead() > 0 || isProduct(b) && a.tensorsRead() > 0)
}

// Reduction is the sum or the maximum over some axes.
func Reduction(largest bool, axes []int) Rule {
	return func(r *Recorder, u Use) (*Operand, error) { return r.reduce(u.Inputs[0], largest, axes...), nil }
}

// SoftMax is exp(x - m) / Σ exp(x - m) along an axis, with m the largest x, or the logarithm of that.
func SoftMax(axis int, logarithm bool) Rule {
	return func(r *Recorder, u Use) (*Operand, error) {
		x := u.Inputs[0]
		r.share(x)
		precision := reducedPrecision(x)
		shifted := r.apply(expr.Of(expr.Sub, first, second), precision, x, r.along(x, true, axis))
		weights := r.apply(expr.Of(expr.Exp, first), precision, shifted)
		if !logarithm {
			return r.apply(expr.Of(expr.Div, first, second), precision, weights, r.along(weights, false, axis)), nil
		}
		logSums := r.apply(expr.Of(expr.Log, first), precision, r.reduce(weights, false, axis))
		return r.apply(expr.Of(expr.Sub, first, second), precision, shifted, r.spread(logSums, axis, x.Shape[axis])), nil
	}
}

// SoftMaxGradient takes x, y = SoftMax(x) and y's gradient g. It is y * (g - Σ g y), or for
// the logarithm g - exp(y) Σ g, in x's precision.
func SoftMaxGradient(axis int, logarithm bool) Rule {
	return func(r *Recorder, u Use) (*Operand, error) {
		x, y := u.Inputs[0], u.Inputs[1]
		g := u.Inputs[2].reshaped(y.Shape...)
		r.share(g)
		terms, formula := g, expr.Of(expr.Sub, second, expr.Of(expr.Mul, expr.Of(expr.Exp, first), third))
		if !logarithm {
			terms, formula = r.apply(expr.Of(expr.Mul, first, second), FP32, y, g), expr.Of(expr.Mul, first, expr.Of(expr.Sub, second, third))
		}
		return r.apply(formula, x.Precision, y, g, r.along(terms, false, axis)), nil
	}
}
