package model

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
		chooser, shares := newChooser(c.temperature, c.topK, 1), make([]float64, len(logits))
		for range draws {
			id, err := chooser.choose(logits)
			require.NoError(t, err)
			shares[id] += 1.0 / draws
		}
		assert.InDeltaSlice(t, c.want, shares, 0.01, c)
	}
	_, err := newChooser(0, 0, 1).choose([]float32{1, float32(math.NaN())})
	assert.ErrorContains(t, err, "NaN")
}

// Were a text padded, the huge position below would set FP8's scales.
func TestLaterPositionsPlayNoPart(t *testing.T) {
	fp8, err := recipe.Named("fp8")
	require.NoError(t, err)
	logits := func(lastPosition float32, texts ...[]int32) (last []float32) {
		m, err := Source{Config: Config{Layers: 1, Width: 16, Heads: 2, Hidden: 32, Context: 4, Vocabulary: 11}}.Build(BuildOptions{Recipe: fp8, Seed: 1})
		require.NoError(t, err)
		positions, err := m.tokens.Positions.Table.Read()
		require.NoError(t, err)
		positions[len(positions)-1] = lastPosition
		require.NoError(t, m.tokens.Positions.Table.Write(positions))
		p, err := newPredictor(m)
		require.NoError(t, err)
		for _, text := range texts {
			last, err = p.logits(text)
			require.NoError(t, err)
		}
		require.NoError(t, p.close())
		return last
	}
	want := logits(0, []int32{1, 2, 3})
	assert.Len(t, want, 11)
	assert.Equal(t, want, logits(1e6, []int32{5}, []int32{7, 8, 9}, []int32{1, 2, 3}))
}

func TestGenerate(t *testing.T) {
	folder, want := copyOf(t, "qwen3"), expected(t, "qwen3")
	generate := func(ctx context.Context, prompt []int32, options GenerateOptions) ([]int32, error) {
		return load(t, folder).Generate(ctx, prompt, options)
	}
	short, err := generate(t.Context(), want.Prompt[1:], GenerateOptions{Context: 4, Tokens: 8})
	require.NoError(t, err)
	long, err := generate(t.Context(), append([]int32{9, 9}, want.Prompt...), GenerateOptions{Context: 4, Tokens: 8})
	require.NoError(t, err)
	assert.Equal(t, short, long, "a long text is read from its end")

	ctx, cancel := context.WithCancel(t.Context())
	ids, err := generate(ctx, want.Prompt, GenerateOptions{OnToken: func(int32) { cancel() }})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, want.Greedy[:1], ids)

	end := want.Greedy[len(want.Greedy)-1]
	editJSON(t, filepath.Join(folder, generationFile), "eos_token_id", fmt.Sprintf("[1000, %d]", end))
	ids, err = generate(t.Context(), want.Prompt, GenerateOptions{})
	require.NoError(t, err)
	assert.Equal(t, want.Greedy[:slices.Index(want.Greedy, end)], ids)

	for _, options := range []GenerateOptions{{Context: 65}, {Tokens: -1}, {TopK: -1}, {Temperature: math.NaN()}} {
		_, err := generate(t.Context(), want.Prompt, options)
		require.Error(t, err, options)
	}
	for _, prompt := range [][]int32{nil, {96}, {-1}} {
		_, err := generate(t.Context(), prompt, GenerateOptions{})
		require.Error(t, err, prompt)
	}
}
