package backend

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func places(l Layout, count int) (all []int) {
	for i := range count {
		all = append(all, l.At(i))
	}
	return all
}

func TestALayoutHasOneSpelling(t *testing.T) {
	assert.True(t, Contiguous(24).Equal(NewLayout(0, Axis{2, 12}, Axis{1, 7}, Axis{3, 4}, Axis{4, 1})))
	assert.Equal(t, []int{5, 5, 5, 6, 6, 6}, places(NewLayout(5, Axis{2, 1}, Axis{3, 0}), 6))
}

func TestSplitKeepsThePlaces(t *testing.T) {
	transposed := NewLayout(1, Axis{6, 1}, Axis{4, 6})
	for _, shape := range [][]int{{24}, {6, 4}, {2, 3, 4}, {3, 8}, {12, 1, 2}} {
		sides, ok := transposed.Split(shape...)
		require.True(t, ok, shape)
		assert.Equal(t, places(transposed, 24), places(Layout{1, slices.Concat(sides...)}, 24), shape)
	}
	_, ok := transposed.Split(4, 6)
	assert.False(t, ok, "4 rows cannot be cut from an axis of 6")
}
