package lower

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
)

// mostSteps is where fusing stops: each reader of a formula computes it anew, and a GPU
// compiles 64 copies of it.
const mostSteps = 64

// apply returns a formula of operands of one size, in the shape of the first. It emits
// nothing, unless the whole would be too much for one kernel: then it stores the largest part.
func (r *Recorder) apply(formula *expr.Expr, precision Precision, operands ...*Operand) *Operand {
	formula = formula.For(precision.Format())
	for {
		o := fuse(formula, operands)
		largest := slices.MaxFunc(operands, func(a, b *Operand) int { return a.weight() - b.weight() })
		if o.Precision = precision; largest.isView() || len(o.inputs) <= backend.MostInputs && len(o.formula.Steps()) <= mostSteps {
			return o
		}
		r.tensor(largest)
	}
}

func (o *Operand) weight() int { return mostSteps*len(o.inputs) + len(o.formula.Steps()) }

// fuse puts each operand's formula in the place of its input, and lists once each view that the result reads.
func fuse(formula *expr.Expr, operands []*Operand) *Operand {
	o := &Operand{Shape: operands[0].Shape}
	parts := make([]*expr.Expr, len(operands))
	for _, step := range formula.Steps() {
		if step.Op != expr.Input {
			continue
		}
		part := operands[step.Index]
		places := make([]*expr.Expr, len(part.inputs))
		for i, view := range part.inputs {
			places[i] = expr.In(o.include(view))
		}
		if parts[step.Index] = part.formula.With(places...); !part.isView() || len(part.inputs) == 0 || part.inputs[0].Tensor.Format != quant.BF16 {
			parts[step.Index] = expr.Rounded(parts[step.Index], part.Format())
		}
	}
	o.formula = formula.With(parts...)
	return o
}

func (o *Operand) include(view backend.View) int {
	at := slices.IndexFunc(o.inputs, func(v backend.View) bool {
		return v.Origin == view.Origin && v.Key == view.Key && v.Tensor == view.Tensor && v.Layout.Equal(view.Layout)
	})
	if at < 0 {
		at, o.inputs = len(o.inputs), append(o.inputs, view)
	}
	return at
}

// The inputs of the small formulas in this package.
var first, second, third = expr.In(0), expr.In(1), expr.In(2)

// converted returns o in another precision.
func (r *Recorder) converted(o *Operand, precision Precision) *Operand {
	if o.Precision == precision {
		return o
	}
	return r.apply(first, precision, o)
}

// share readies o for several readers. Each computes a formula anew, which is cheaper than
// storing it only while that reads one tensor.
func (r *Recorder) share(o *Operand) {
	if o.tensorsRead() > 1 {
		r.tensor(o)
	}
}

// tensorsRead counts the inputs that are as large as o.
func (o *Operand) tensorsRead() (count int) {
	for _, v := range o.inputs {
		if v.Origin == backend.Stored && !v.Layout.Broadcasts() {
			count++
		}
	}
	return count
}

// reduce returns the sums, or the maxima, of o over some axes, in FP32.
func (r *Recorder) reduce(o *Operand, largest bool, axes ...int) *Operand {
	var reduced, kept, shape []int
	k := &backend.Reduce{Max: largest}
	for axis, side := range o.Shape {
		inner := slices.Contains(axes, axis)
		if inner {
			reduced = append(reduced, axis)
		} else {
			kept, shape = append(kept, axis), append(shape, side)
		}
		if side > 1 {
			k.Down = !inner // the last axis stays last, so that neighbours are read together
		}
	}
	count := size(shape)
	if length := size(o.Shape) / count; k.Down {
		k.Source = r.permuted(o, slices.Concat(reduced, kept)).reshaped(length, count).source()
	} else {
		k.Source = r.permuted(o, slices.Concat(kept, reduced)).reshaped(count, length).source()
	}
	k.Out = backend.NewTensor(quant.FP32, 1, count)
	r.Emit(k)
	result := Leaf(backend.Plain(k.Out), shape)
	result.Precision = reducedPrecision(o)
	return result
}

// reducedPrecision is FP32 storage that does not pull a BF16 model up with it.
func reducedPrecision(o *Operand) Precision {
	if o.Precision == FP32 {
		return FP32
	}
	return Weak
}

// along returns the sums or the maxima over one axis, spread over o's shape again.
func (r *Recorder) along(o *Operand, largest bool, axis int) *Operand {
	return r.spread(r.reduce(o, largest, axis), axis, o.Shape[axis])
}
