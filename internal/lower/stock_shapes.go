package lower

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"
)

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
