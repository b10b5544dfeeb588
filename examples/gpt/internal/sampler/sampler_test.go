package sampler

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/model"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func TestChooserFollowsTheSoftmax(t *testing.T) {
	logits := []float32{0, float32(math.Log(4)), -1000, float32(math.Log(4)), float32(math.Log(16))}
	for _, c := range []struct {
		temperature float64
		topK        int
		want        []float64
	}{
		{1, 0, []float64{1. / 25, 4. / 25, 0, 4. / 25, 16. / 25}},
		{2, 9, []float64{1. / 9, 2. / 9, 0, 2. / 9, 4. / 9}},
		{1, 2, []float64{0, 0.2, 0, 0, 0.8}},
		{0, 0, []float64{0, 0, 0, 0, 1}},
		{1e-320, 0, []float64{0, 0, 0, 0, 1}},
	} {
		const draws = 20_000
		chooser, shares := NewChooser(c.temperature, c.topK, 1), make([]float64, len(logits))
		for range draws {
			id, err := chooser.Choose(logits)
			require.NoError(t, err)
			shares[id] += 1.0 / draws
		}
		assert.InDeltaSlice(t, c.want, shares, 0.01, c)
	}
	_, err := NewChooser(0, 0, 1).Choose([]float32{1, float32(math.NaN())})
	assert.ErrorContains(t, err, "NaN")
}

// Were a text padded, the huge position below would set FP8's scales.
func TestLaterPositionsPlayNoPart(t *testing.T) {
	fp8, err := recipe.Named("fp8")
	require.NoError(t, err)
	logits := func(lastPosition float32, texts ...[]int32) (last []float32) {
		m, err := model.New(model.Config{Layers: 1, Width: 16, Heads: 2, Hidden: 32, Context: 4, Vocabulary: 11}, nil, 1)
		require.NoError(t, err)
		m.SetPrecision(func(string) quant.Recipe { return fp8 })
		positions, err := m.Tokens.Positions.Table.Read()
		require.NoError(t, err)
		positions[len(positions)-1] = lastPosition
		require.NoError(t, m.Tokens.Positions.Table.Write(positions))
		p, err := NewPredictor(m)
		require.NoError(t, err)
		for _, text := range texts {
			last, err = p.Logits(text)
			require.NoError(t, err)
		}
		require.NoError(t, p.Close())
		return last
	}
	want := logits(0, []int32{1, 2, 3})
	assert.Len(t, want, 11)
	assert.Equal(t, want, logits(1e6, []int32{5}, []int32{7, 8, 9}, []int32{1, 2, 3}))
	assert.Equal(t, logits(0, []int32{1, 2, 3, 4}), logits(0, []int32{9, 9, 1, 2, 3, 4}), "a long text is read from its end")
}
