package trainer

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/recipe"
)

var (
	small = model.Config{Layers: 1, Width: 16, Heads: 2, Hidden: 32, Context: 8, Vocabulary: 32}
	rows  = data.Cut(data.Random(11*9, 32, 1), 8)
)

func start(t *testing.T, plan string, adjust func(*Settings)) *Trainer {
	s := Settings{Seed: 1, Steps: 6, Batch: 4, Accumulate: 1, Rate: 0.01, Warmup: 2, WeightDecay: 0.1, Clip: 1}
	var err error
	s.Plan, err = recipe.Parse(plan)
	require.NoError(t, err)
	if adjust != nil {
		adjust(&s)
	}
	m, err := model.Source{Config: small}.Build(model.BuildOptions{Seed: s.Seed})
	require.NoError(t, err)
	trainer, err := New(m, rows, s)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, trainer.Close()) })
	return trainer
}

// losses runs every step, and calls between, if it is set, after each.
func losses(t *testing.T, trainer *Trainer, between func()) (all []float64) {
	for range trainer.settings.Steps {
		step, err := trainer.Step()
		require.NoError(t, err)
		require.False(t, step.Skipped())
		if all = append(all, step.Loss); between != nil {
			between()
		}
	}
	return all
}

func evaluate(t *testing.T, trainer *Trainer) float64 {
	loss, err := trainer.Evaluate(t.Context(), rows)
	require.NoError(t, err)
	return loss
}

func TestMicroBatchesEqualOneBatch(t *testing.T) {
	split := start(t, "fp32", func(s *Settings) { s.Batch, s.Accumulate = 1, 4 })
	assert.InDeltaSlice(t, losses(t, start(t, "fp32", nil), nil), losses(t, split, nil), 1e-5)
}

func TestEvaluationIsTheExactMeanAtAnyBatchSize(t *testing.T) {
	whole := evaluate(t, start(t, "fp32", func(s *Settings) { s.Batch = rows.Len() }))
	for _, batch := range []int{1, 4, 20} {
		assert.InDelta(t, whole, evaluate(t, start(t, "fp32", func(s *Settings) { s.Batch = batch })), 1e-6)
	}
}

func TestEvaluationSeesTheNewestWeightsAndChangesNothing(t *testing.T) {
	for _, plan := range []string{"bf16", "fp8-delayed", "nvfp4", "fp4:fp8-from=3"} {
		level := func(s *Settings) { s.Level = optim.O2 }
		plain, watched := start(t, plan, level), start(t, plan, level)
		var seen []float64
		assert.Equal(t, losses(t, plain, nil), losses(t, watched, func() { seen = append(seen, evaluate(t, watched)) }), plan)
		assert.Equal(t, evaluate(t, plain), seen[len(seen)-1], plan)
		assert.Len(t, slices.Compact(seen), 6, plan)
	}
}

func TestSwitchTakesEffectAtItsStep(t *testing.T) {
	plain, switched := losses(t, start(t, "fp4", nil), nil), losses(t, start(t, "fp4:bf16-from=0.5", nil), nil)
	assert.Equal(t, plain[:3], switched[:3])
	assert.NotEqual(t, plain[3], switched[3])
}

func TestNewMachinesKeepTheWeightsAndTheMoments(t *testing.T) {
	for _, level := range []optim.Level{optim.FP32, optim.O2} {
		adjust := func(s *Settings) { s.Level = level }
		rebuilt := start(t, "fp8", adjust)
		want := losses(t, start(t, "fp8", adjust), nil)
		assert.Equal(t, want, losses(t, rebuilt, func() { require.NoError(t, rebuilt.Compile(rebuilt.done)) }), level)
	}
}

func TestOnlyMatricesDecay(t *testing.T) {
	after := func(decay float64) *model.Model {
		trainer := start(t, "fp32", func(s *Settings) { s.Steps, s.WeightDecay = 1, decay })
		losses(t, trainer, nil)
		return trainer.model
	}
	decayed := after(1).Params()
	for i, p := range after(0).Params() {
		without, err := p.Read()
		require.NoError(t, err)
		with, err := decayed[i].Read()
		require.NoError(t, err)
		assert.Equal(t, len(p.Shape()) == 1, slices.Equal(with, without), p.Name())
	}
}

func TestMedianMs(t *testing.T) {
	assert.Equal(t, 2000.0, MedianMs([]time.Duration{9 * time.Second, time.Second, 2 * time.Second}))
	assert.Equal(t, 1500.0, MedianMs([]time.Duration{2 * time.Second, time.Second}))
}
