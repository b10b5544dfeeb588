package plan

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// This file decides how a tile of cast.cu loads a source's inputs.

// places counts those of a view, each once.
func places(v backend.View) int {
	count := 1
	for _, a := range v.Layout.Axes {
		if a.Stride != 0 {
			count *= a.Size
		}
	}
	return count
}

// placesRead counts the elements that a source takes from memory. Views of one tensor may overlap.
func (s source) placesRead() (count int) {
	read := map[backend.Tensor]int{}
	for _, v := range s.Inputs {
		if v.Origin == backend.Stored {
			read[v.Tensor] += places(v)
		}
	}
	for t, places := range read {
		count += min(places, t.Len())
	}
	return count
}

// large returns the inputs that stream in from memory. The others repeat so often that caches serve them.
func (s source) large() (inputs []int) {
	const leastRepeats = 4
	for i, v := range s.Inputs {
		if spacing := s.views[i].spacing; (spacing == whole || spacing == adjacent) && v.Origin != backend.Position && places(v)*leastRepeats > s.Len() {
			inputs = append(inputs, i)
		}
	}
	return inputs
}

// fitsTile reports whether a thread has registers for a patch of each large input.
func (s source) fitsTile() bool {
	isWide := func(i int) bool { return s.views[i].tensor.Format != quant.BF16 }
	large := s.large()
	return len(large) <= 2 || len(large) == 3 && !slices.ContainsFunc(large, isWide)
}

// late has a bit for each input that is loaded only as it is needed. Two can all be loaded at once.
func (s source) late() (bits int) {
	if len(s.Inputs) <= 2 {
		return 0
	}
	bits = 1<<len(s.Inputs) - 1
	for _, i := range s.large() {
		bits &^= 1 << i
	}
	return bits
}

// parts is 2 if all but the late inputs are the same in both halves of a row, as for the gradient of a gate.
func (s source) parts() int {
	if s.Cols%(2*tileSide) != 0 || s.Format != quant.BF16 || s.late() == 0 {
		return 1
	}
	for _, i := range s.large() {
		if sides, ok := s.Inputs[i].Layout.Split(s.Rows, 2, s.Cols/2); !ok || sides[1][0].Stride != 0 {
			return 1
		}
	}
	return 2
}

// readsOneBF16Patch reports whether the large inputs are the same BF16 elements, perhaps in
// another order as for a rotation, and any others are late.
func (s source) readsOneBF16Patch() bool {
	large := s.large()
	if len(large) == 0 || len(s.Inputs) == 2 || s.parts() > 1 || s.placesRead() >= 2*s.Len() {
		return false
	}
	t := s.Inputs[large[0]].Tensor
	return t.Format == quant.BF16 && !slices.ContainsFunc(large, func(i int) bool { return s.Inputs[i].Tensor != t })
}
