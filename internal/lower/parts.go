package lower

import (
	"fmt"
	"slices"

	"gorgonia.org/tensor"
)

// Part is a range of its input, which keeps every axis.
type Part struct{ Range }

// Shape is Op's.
func (p Part) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	if x := inputs[0]; p.Axis < 0 || p.Axis >= len(x) || p.Start < 0 || p.Count < 1 || p.Count > x[p.Axis]-p.Start {
		return nil, fmt.Errorf("input %v has no places %d to %d along axis %d", x, p.Start, p.Start+p.Count-1, p.Axis)
	}
	return p.shape(inputs[0]), nil
}

func (p Part) record(r *Recorder, c *Call) (*Operand, backward) {
	return r.sliced(c.inputs[0], p.Range), func(r *Recorder, grad *Operand) []*Operand {
		return []*Operand{r.assembled(c.inputs[0].Shape, []*Operand{grad}, []Range{p.Range})}
	}
}

// Concat joins its inputs along an axis.
type Concat struct{ Axis int }

// Shape is Op's.
func (j Concat) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	length := 0
	for _, shape := range inputs {
		if j.Axis < 0 || j.Axis >= len(shape) || !slices.Equal(Range{Axis: j.Axis}.shape(shape), Range{Axis: j.Axis}.shape(inputs[0])) {
			return nil, fmt.Errorf("%v and %v cannot be joined along axis %d", inputs[0], shape, j.Axis)
		}
		length += shape[j.Axis]
	}
	return Range{Axis: j.Axis, Count: length}.shape(inputs[0]), nil
}

func (j Concat) ranges(parts []*Operand) (ranges []Range) {
	start := 0
	for _, part := range parts {
		ranges = append(ranges, Range{j.Axis, start, part.Shape[j.Axis], 1})
		start += part.Shape[j.Axis]
	}
	return ranges
}

func (j Concat) record(r *Recorder, c *Call) (*Operand, backward) {
	return r.assembled(c.shape, c.inputs, j.ranges(c.inputs)), func(r *Recorder, grad *Operand) []*Operand {
		grads := make([]*Operand, len(c.inputs))
		for i, g := range j.ranges(c.inputs) {
			if c.Wanted[i] {
				grads[i] = r.sliced(grad, g)
			}
		}
		return grads
	}
}
