package backend

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/quant"
)

// The reference and the CPU share Visible, so no comparison of engines checks it.
func TestVisibleKeys(t *testing.T) {
	for name, c := range map[string]struct {
		causal  bool
		keys    int
		lengths []int32
		want    []int // for each query
	}{
		"all":                 {false, 2, nil, []int{2, 2, 2}},
		"padded":              {false, 5, []int32{4}, []int{4, 4, 4}},
		"causal":              {true, 3, nil, []int{1, 2, 3}},
		"causal and padded":   {true, 4, []int32{2}, []int{1, 2, 2, 2}},
		"full cache":          {true, 7, nil, []int{5, 6, 7}},
		"part of a cache":     {true, 7, []int32{5}, []int{3, 4, 5}},
		"padded into a cache": {true, 7, []int32{2}, []int{1, 2, 2}},
		"too short":           {false, 3, []int32{-4}, []int{1}},
		"too long":            {true, 3, []int32{9}, []int{2, 3}},
	} {
		a := Attention{
			Q: Whole(NewTensor(quant.FP32, len(c.want), 1)), K: Whole(NewTensor(quant.FP32, c.keys, 1)),
			Batch: 1, Heads: 1, Causal: c.causal,
		}
		if c.lengths != nil {
			a.Lengths = Tensor{Buffer: &Buffer{Size: 4, Host: Bytes(c.lengths)}, Rows: 1, Cols: 1, Format: Int32}
		}
		for query, want := range c.want {
			assert.Equal(t, want, a.Visible(0, query), "%s: query %d", name, query)
		}
	}
}
