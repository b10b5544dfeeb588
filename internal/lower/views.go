package lower

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// rearranged returns o under other layouts. change gets the axes that make up each side of
// o's shape, and may refuse them. Then o is stored first, which leaves one axis to a side.
func (r *Recorder) rearranged(o *Operand, shape tensor.Shape, change func(start int, sides [][]backend.Axis) (backend.Layout, bool)) *Operand {
	result := &Operand{Shape: shape, Precision: o.Precision, formula: o.formula, inputs: slices.Clone(o.inputs)}
	for i, v := range o.inputs {
		sides, ok := v.Layout.Split(o.Shape...)
		if ok {
			result.inputs[i].Layout, ok = change(v.Layout.Start, sides)
		}
		if !ok {
			r.tensor(o)
			return r.rearranged(o, shape, change)
		}
	}
	return result
}

func layoutOf(start int, sides [][]backend.Axis) backend.Layout {
	return backend.NewLayout(start, slices.Concat(sides...)...)
}

func pick[T any](values []T, order []int) (picked []T) {
	for _, i := range order {
		picked = append(picked, values[i])
	}
	return picked
}

// permuted returns o with the given axes, in that order.
func (r *Recorder) permuted(o *Operand, order []int) *Operand {
	if slices.IsSorted(order) {
		return o
	}
	return r.rearranged(o, pick(o.Shape, order), func(start int, sides [][]backend.Axis) (backend.Layout, bool) {
		return layoutOf(start, pick(sides, order)), true
	})
}

// spread inserts an axis along which o is repeated.
func (r *Recorder) spread(o *Operand, axis, times int) *Operand {
	if !o.isView() && times > 1 {
		r.tensor(o) // or it would be computed for each repeat
	}
	return r.rearranged(o, slices.Insert(o.Shape.Clone(), axis, times), func(start int, sides [][]backend.Axis) (backend.Layout, bool) {
		return layoutOf(start, slices.Insert(sides, axis, []backend.Axis{{Size: times}})), true
	})
}

// filled returns o's one element in every place of a shape.
func (r *Recorder) filled(o *Operand, shape tensor.Shape) *Operand {
	return r.spread(o.reshaped(), 0, size(shape)).reshaped(shape...)
}

// Range is Count places along an axis, Step apart, from Start on.
type Range struct{ Axis, Start, Count, Step int }

func (g Range) shape(whole tensor.Shape) tensor.Shape {
	part := whole.Clone()
	part[g.Axis] = g.Count
	return part
}

func (g Range) layout(start int, sides [][]backend.Axis) (backend.Layout, bool) {
	if side := sides[g.Axis]; len(side) > 1 {
		return backend.Layout{}, false
	} else if len(side) == 1 {
		start, sides[g.Axis] = start+g.Start*side[0].Stride, []backend.Axis{{Size: g.Count, Stride: g.Step * side[0].Stride}}
	}
	return layoutOf(start, sides), true
}

func (r *Recorder) sliced(o *Operand, g Range) *Operand {
	return r.rearranged(o, g.shape(o.Shape), g.layout)
}

// swapped returns o with each two neighbouring runs of that many elements in the other order.
func (r *Recorder) swapped(o *Operand, run int) *Operand {
	return r.sliced(o.reshaped(size(o.Shape)/(2*run), 2, run), Range{1, 1, 2, -1}).reshaped(o.Shape...)
}

// partIndex returns, for rows that are cut into parts of one width, the part that each element is in.
func (r *Recorder) partIndex(rows, parts, width int) *Operand {
	return r.spread(r.spread(generated(backend.Position, 0, tensor.Shape{parts}), 1, width), 0, rows)
}

// assembled returns a tensor that has each part in its range, and zeros in the rest.
func (r *Recorder) assembled(shape tensor.Shape, parts []*Operand, ranges []Range) *Operand {
	whole, covered := number(0, shape...), 0
	for _, part := range parts {
		whole.Precision, covered = max(whole.Precision, part.Precision), covered+size(part.Shape)
	}
	out := whole.like()
	if covered < size(shape) {
		r.Emit(&backend.Cast{Source: whole.source(), Dense: out})
	}
	for i, part := range parts {
		sides, _ := backend.Contiguous(size(shape)).Split(shape...)
		places, _ := ranges[i].layout(0, sides)
		r.Emit(&backend.Scatter{Source: part.source(), Out: backend.View{Tensor: out, Layout: places}})
	}
	whole.storedIn(out)
	return whole
}
