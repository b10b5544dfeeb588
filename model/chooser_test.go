package model

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestChooserFollowsTheSoftmax(t *testing.T) {
	logits := []float32{0, float32(math.Log(4)), -1000, float32(math.Log(4)), float32(math.Log(16))}
	var c chooser
	random := rand.New(rand.NewPCG(1, 0))
	for _, test := range []struct {
		options GenerateOptions
		want    []float64
	}{
		{GenerateOptions{Temperature: 1}, []float64{1. / 25, 4. / 25, 0, 4. / 25, 16. / 25}},
		{GenerateOptions{Temperature: 2, TopK: 9, TopP: 1}, []float64{1. / 9, 2. / 9, 0, 2. / 9, 4. / 9}},
		{GenerateOptions{Temperature: 1, TopK: 2}, []float64{0, 0.2, 0, 0, 0.8}},
		{GenerateOptions{Temperature: 1, TopP: 0.9}, []float64{0, 1. / 6, 0, 1. / 6, 4. / 6}},
		{GenerateOptions{Temperature: 1, TopP: 0.7}, []float64{0, 0.2, 0, 0, 0.8}},
		{GenerateOptions{Temperature: 1, TopP: 0.7, TopK: 2}, []float64{0, 0, 0, 0, 1}},
		{GenerateOptions{Temperature: 1, TopP: 1e-300}, []float64{0, 0, 0, 0, 1}},
		{GenerateOptions{}, []float64{0, 0, 0, 0, 1}},
		{GenerateOptions{Temperature: 1e-320, TopP: 0.5}, []float64{0, 0, 0, 0, 1}},
	} {
		const draws = 20_000
		shares := make([]float64, len(logits))
		for range draws {
			id, err := c.choose(logits, &test.options, random)
			require.NoError(t, err)
			shares[id] += 1.0 / draws
		}
		assert.InDeltaSlice(t, test.want, shares, 0.01, test)
	}
	_, err := c.choose([]float32{1, float32(math.NaN())}, &GenerateOptions{}, random)
	assert.ErrorContains(t, err, "NaN")
}

func TestChooserDrawsAsAFullSortWould(t *testing.T) {
	var c chooser
	random := rand.New(rand.NewPCG(2, 0))
	for seed := range uint64(300) {
		logits := make([]float32, 1+random.IntN(12*group))
		ids := make([]int32, len(logits))
		for i := range logits {
			logits[i], ids[i] = float32(math.Round(24*random.NormFloat64())/8), int32(i) // many tie
		}
		o := GenerateOptions{Temperature: 0.5 + random.Float64(), TopK: []int{0, 1, 5, 40}[seed%4], TopP: 0.05 + 0.9*random.Float64()}
		slices.SortStableFunc(ids, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
		sums, total := make([]float64, min(cmp.Or(o.TopK, len(ids)), len(ids))), 0.0
		for i := range sums {
			total += math.Exp(float64(logits[ids[i]]) / o.Temperature)
			sums[i] = total
		}
		last, _ := slices.BinarySearch(sums, o.TopP*total)
		want, _ := slices.BinarySearch(sums, (1-rand.New(rand.NewPCG(seed, 0)).Float64())*sums[last])
		got, err := c.choose(logits, &o, rand.New(rand.NewPCG(seed, 0)))
		require.NoError(t, err)
		require.Equal(t, ids[want], got, "seed %d", seed)
	}
}
