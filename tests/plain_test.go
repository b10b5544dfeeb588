package tests

import (
	"math"
	"slices"
)

// plain is a tensor in float64, computed by loops that owe nothing to the engines or to Gorgonia.
type plain struct {
	shape  []int
	values []float64
}

// tabulate returns the tensor whose element at each index is f of that.
func tabulate(shape []int, f func(index []int) float64) plain {
	count := 1
	for _, side := range shape {
		count *= side
	}
	p, index := plain{slices.Clone(shape), make([]float64, count)}, make([]int, len(shape))
	for i := range p.values {
		for axis, rest := len(shape)-1, i; axis >= 0; axis-- {
			index[axis], rest = rest%shape[axis], rest/shape[axis]
		}
		p.values[i] = f(slices.Clone(index))
	}
	return p
}

func plainOf(values []float32, shape ...int) plain {
	p := plain{shape, make([]float64, len(values))}
	for i, value := range values {
		p.values[i] = float64(value)
	}
	return p
}

func (p plain) floats() []float32 {
	values := make([]float32, len(p.values))
	for i, value := range p.values {
		values[i] = float32(value)
	}
	return values
}

// at broadcasts a scalar, and any axis of size 1.
func (p plain) at(index ...int) float64 {
	place := 0
	for axis, side := range p.shape {
		place = place*side + index[axis]%side
	}
	return p.values[place]
}

func (p plain) each(f func(float64) float64) plain {
	return tabulate(p.shape, func(index []int) float64 { return f(p.at(index...)) })
}

func (p plain) with(other plain, f func(a, b float64) float64) plain {
	shape := slices.Clone(p.shape)
	if len(shape) == 0 {
		shape = other.shape
	}
	for axis := range min(len(p.shape), len(other.shape)) {
		shape[axis] = max(shape[axis], other.shape[axis])
	}
	return tabulate(shape, func(index []int) float64 { return f(p.at(index...), other.at(index...)) })
}

// fold reduces some axes to a size of 1.
func (p plain) fold(axes []int, f func([]float64) float64) plain {
	kept, folded := slices.Clone(p.shape), slices.Repeat([]int{1}, len(p.shape))
	for _, axis := range axes {
		kept[axis], folded[axis] = 1, p.shape[axis]
	}
	return tabulate(kept, func(outer []int) float64 {
		return f(tabulate(folded, func(inner []int) float64 {
			for axis := range inner {
				inner[axis] += outer[axis]
			}
			return p.at(inner...)
		}).values)
	})
}

func (p plain) without(axes ...int) plain {
	var shape []int
	for axis, side := range p.shape {
		if !slices.Contains(axes, axis) {
			shape = append(shape, side)
		}
	}
	return plain{shape, p.values}
}

func total(values []float64) (sum float64) {
	for _, value := range values {
		sum += value
	}
	return sum
}

func (p plain) softMax(axis int) plain {
	weights := p.each(math.Exp)
	return weights.with(weights.fold([]int{axis}, total), func(a, b float64) float64 { return a / b })
}

func (p plain) permuted(order ...int) plain {
	shape := make([]int, len(order))
	for i, axis := range order {
		shape[i] = p.shape[axis]
	}
	return tabulate(shape, func(index []int) float64 {
		from := make([]int, len(order))
		for i, axis := range order {
			from[axis] = index[i]
		}
		return p.at(from...)
	})
}

// transposed swaps the last two axes, if asked.
func (p plain) transposed(asked bool) plain {
	order := []int{0, 1, 2, 3}[:len(p.shape)]
	if last := len(order) - 1; asked {
		order[last-1], order[last] = last, last-1
	}
	return p.permuted(order...)
}

// times multiplies matrices, or stacks of them.
func (p plain) times(other plain) plain {
	last := len(p.shape) - 1
	return tabulate(append(slices.Clone(p.shape[:last]), other.shape[last]), func(index []int) (sum float64) {
		left, right := slices.Clone(index), slices.Clone(index)
		for k := range p.shape[last] {
			left[last], right[last-1] = k, k
			sum += p.at(left...) * other.at(right...)
		}
		return sum
	})
}
