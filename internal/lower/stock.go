package lower

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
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

// Reshape keeps the elements in their order.
func Reshape(r *Recorder, u Use) (*Operand, error) {
	shape, err := r.follow(u.Declared[0], u.Inputs[0].Shape, u.Shape)
	if err != nil {
		return nil, err
	}
	for axis := 1; r.BuiltRows == 1 && r.Rows > 1 && axis < len(shape); axis++ {
		if shape[axis] != u.Shape[axis] && shape[axis-1] == 1 && len(shape) > len(u.Declared[0]) {
			return nil, fmt.Errorf("either of two axes of %v may stand for the one row: build the graph for two rows or more", u.Shape)
		}
	}
	return u.Inputs[0].reshaped(shape...), nil
}

// follow returns what a reshape of from into to makes of actual, which is from with another
// number of rows. Those must start an axis of to: (B, T, C) may become (B*T, C), not (T*B, C).
func (r *Recorder) follow(from, actual, to tensor.Shape) (tensor.Shape, error) {
	result, next := to.Clone(), 0
	for axis, side := range from {
		if actual[axis] == side {
			continue
		}
		// The new axis must hold all the rows, or else all of this axis.
		found, unit := -1, side
		if r.BuiltRows > 1 && side%r.BuiltRows == 0 && side/r.BuiltRows*r.Rows == actual[axis] {
			unit = r.BuiltRows
		}
		for i := len(to) - 1; i >= next; i-- {
			if size(to[:i]) == size(from[:axis]) && to[i]%unit == 0 {
				found = i
			}
		}
		if found < 0 {
			return nil, fmt.Errorf("no axis of %v stands for axis %d of %v", to, axis, from)
		}
		result[found], next = to[found]*actual[axis]/side, found+1
	}
	return result, nil
}

// Transpose orders the axes anew.
func Transpose(order []int) Rule {
	return func(r *Recorder, u Use) (*Operand, error) { return r.permuted(u.Inputs[0], order), nil }
}

// Repeat has each element along an axis as many times as its second input, a SizeOf, says.
func Repeat(axis int) Rule {
	return func(r *Recorder, u Use) (*Operand, error) {
		x := u.Inputs[0]
		times, known := u.Inputs[1].Constant()
		if !known || axis >= len(x.Shape) {
			return nil, fmt.Errorf("%v cannot be repeated along axis %d", x.Shape, axis)
		}
		shape := x.Shape.Clone()
		shape[axis] *= int(times)
		return r.spread(x, axis+1, int(times)).reshaped(shape...), nil
	}
}

var errCutsRows = errors.New("it cuts or joins tensors along that axis")

// within returns the range as it applies to the first input, which may have other rows.
func (g Range) within(u Use) (Range, error) {
	switch actual, declared := u.Inputs[0].Shape[g.Axis], u.Declared[0][g.Axis]; {
	case g.Count == declared && len(u.Shape) == len(u.Declared[0]):
		g.Count = actual
	case actual != declared:
		return g, errCutsRows
	}
	return g, nil
}

// Slice takes a range. Gorgonia drops an axis of which it takes one place.
func Slice(g Range) Rule {
	return func(r *Recorder, u Use) (*Operand, error) {
		g, err := g.within(u)
		if err != nil {
			return nil, err
		}
		part := r.sliced(u.Inputs[0], g)
		if len(u.Shape) < len(part.Shape) {
			return part.reshaped(slices.Delete(part.Shape.Clone(), g.Axis, g.Axis+1)...), nil
		}
		return part, nil
	}
}

// SliceGradient is its second input in that range of zeros in the shape of its first.
func SliceGradient(g Range) Rule {
	return func(r *Recorder, u Use) (*Operand, error) {
		g, err := g.within(u)
		if shape := u.Inputs[0].Shape; err == nil && g.Count == shape[g.Axis] {
			return u.Inputs[1].reshaped(shape...), nil
		} else if err == nil {
			return r.assembled(shape, []*Operand{u.Inputs[1].reshaped(g.shape(shape)...)}, []Range{g}), nil
		}
		return nil, err
	}
}

// Concatenate joins its inputs along an axis.
func Concatenate(axis int) Rule {
	return func(r *Recorder, u Use) (*Operand, error) {
		shape, err := Concat{axis}.Shape(shapesOf(u.Inputs)...)
		if err != nil {
			return nil, err
		} else if shape[axis] != u.Shape[axis] {
			return nil, errCutsRows
		}
		return r.assembled(shape, u.Inputs, Concat{axis}.ranges(u.Inputs)), nil
	}
}

// Product multiplies matrices, or stacks of them, either of which may be stored transposed.
// It is in BF16 if the result of an elementwise op would be.
func Product(transposeA, transposeB bool) Rule {
	return func(r *Recorder, u Use) (*Operand, error) {
		a, b := u.Inputs[0], u.Inputs[1]
		last := len(a.Shape) - 1
		sides := func(o *Operand, transposed bool) (outer, inner int) {
			if transposed {
				return o.Shape[last], o.Shape[last-1]
			}
			return o.Shape[last-1], o.Shape[last]
		}
		rows, inner := sides(a, transposeA)
		cols, otherInner := sides(b, !transposeB)
		stack := a.Shape[:last-1]
		if inner != otherInner || !slices.Equal(stack, b.Shape[:len(b.Shape)-2]) {
			return nil, fmt.Errorf("its factors would be %v and %v", a.Shape, b.Shape)
		}
		result := number(0, append(stack.Clone(), rows, cols)...)
		result.Precision = joined(a, b)
		left, right := r.plainFactor(a, transposeA, result.Format()), r.plainFactor(b, !transposeB, result.Format())
		if u.OfVariable {
			result.Precision = reducedPrecision(result)
		}
		out := result.like()
		if batch := size(stack); batch > 1 {
			r.Emit(&backend.BatchedMatMul{A: left, B: right, Out: out, Batch: batch})
		} else {
			r.Emit(&backend.MatMul{A: left, B: right, Out: out})
			r.takesAddend[out.Buffer] = true
		}
		result.storedIn(out)
		return result, nil
	}
}

// plainFactor returns o in memory. A transposed view is read where it lies.
func (r *Recorder) plainFactor(o *Operand, transposed bool, format quant.Format) backend.Factor {
	if last := len(o.Shape) - 1; o.isView() && len(o.inputs) == 1 && !o.inputs[0].Whole() {
		order := make([]int, last+1)
		for i := range order {
			order[i] = i
		}
		order[last-1], order[last] = last, last-1
		if flipped := r.permuted(o, order); flipped.inputs[0].Whole() {
			o, transposed = flipped, !transposed
		}
	}
	return backend.Factor{Packed: backend.Plain(r.dense(o, format)), Transposed: transposed}
}

// VectorProduct is Product where a factor is a vector, and a vector's axis of 1 is
// left out of the result. A first factor is a column if outer, and else a row.
func VectorProduct(transposeA, outer bool) Rule {
	return func(r *Recorder, u Use) (*Operand, error) {
		a, b := u.Inputs[0], u.Inputs[1].reshaped(size(u.Inputs[1].Shape), 1)
		if outer || len(u.Shape) == 0 {
			a, transposeA = a.reshaped(size(a.Shape), 1), !outer
		}
		if len(a.Shape) != 2 {
			return nil, fmt.Errorf("its first factor, of shape %v, is no matrix", a.Shape)
		}
		y, err := Product(transposeA, outer)(r, Use{Inputs: []*Operand{a, b}, OfVariable: u.OfVariable})
		if err != nil {
			return nil, err
		}
		return y.reshaped(y.Shape[:len(u.Shape)]...), nil
	}
}
