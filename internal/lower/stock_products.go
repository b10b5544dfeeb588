package lower

import (
	"fmt"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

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
