package backend

import "slices"

// Axis is Size places, Stride elements apart. A Stride of 0 broadcasts, and a negative one reverses.
type Axis struct{ Size, Stride int }

// Layout lists the places of a tensor's elements: it counts through its axes, the last
// one fastest, from Start. It has no shape of its own, so reshaping leaves it as it is,
// while transposing, slicing and broadcasting rearrange its axes and copy nothing.
type Layout struct {
	Start int
	// Axes has none of size 1, and no two neighbours that could be one.
	Axes []Axis
}

// NewLayout returns the layout of the given axes, in its one spelling.
func NewLayout(start int, axes ...Axis) Layout {
	l := Layout{Start: start}
	for _, a := range axes {
		switch last := len(l.Axes) - 1; {
		case a.Size == 1:
		case last >= 0 && l.Axes[last].Stride == a.Size*a.Stride:
			l.Axes[last] = Axis{l.Axes[last].Size * a.Size, a.Stride}
		default:
			l.Axes = append(l.Axes, a)
		}
	}
	return l
}

// Contiguous returns the layout of count elements in a row.
func Contiguous(count int) Layout { return NewLayout(0, Axis{count, 1}) }

// Equal reports whether two layouts list the same places.
func (l Layout) Equal(other Layout) bool {
	return l.Start == other.Start && slices.Equal(l.Axes, other.Axes)
}

// Inner returns the fastest axis.
func (l Layout) Inner() Axis {
	if len(l.Axes) == 0 {
		return Axis{1, 1}
	}
	return l.Axes[len(l.Axes)-1]
}

// Broadcasts reports whether any place is listed twice.
func (l Layout) Broadcasts() bool {
	return slices.ContainsFunc(l.Axes, func(a Axis) bool { return a.Stride == 0 })
}

// At returns the place of element i.
func (l Layout) At(i int) int {
	place := l.Start
	for _, a := range slices.Backward(l.Axes) {
		place += i % a.Size * a.Stride
		i /= a.Size
	}
	return place
}

// Split returns the axes that make up each side of a shape, if they can be cut so. A
// transposed 2 x 3 matrix that was reshaped to 2 x 3 again cannot.
func (l Layout) Split(shape ...int) (sides [][]Axis, ok bool) {
	sides, rest := make([][]Axis, len(shape)), slices.Clone(l.Axes)
	for i, size := range shape {
		for size > 1 {
			switch a := rest[0]; {
			case size%a.Size == 0:
				sides[i], rest, size = append(sides[i], a), rest[1:], size/a.Size
			case a.Size%size == 0:
				rest[0].Size /= size
				sides[i], size = append(sides[i], Axis{size, rest[0].Size * a.Stride}), 1
			default:
				return nil, false
			}
		}
	}
	return sides, true
}
