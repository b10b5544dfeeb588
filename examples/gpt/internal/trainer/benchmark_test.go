package trainer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/recipe"
)

func timedTrainer(b *testing.B, device *autograd.Device, size string, settings Settings, name string) *Trainer {
	m, err := model.Load(b.Context(), size, model.BuildOptions{Device: device, Seed: 1})
	require.NoError(b, err)
	settings.Plan, err = recipe.Parse(name)
	require.NoError(b, err)
	settings.Steps, settings.Accumulate, settings.Rate, settings.Clip = 1<<20, 1, 1e-4, 1
	trainer, err := New(m, data.Cut(data.Random(1<<16, m.Config().Vocabulary, 1), m.Config().Context), settings)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, trainer.Close()) })
	return trainer
}

// BenchmarkStep is for profiles of a step on the CPU, and shows what one allocates on the heap.
func BenchmarkStep(b *testing.B) {
	for size, batch := range map[string]int{"tiny": 16, "10m": 4} {
		for _, name := range []string{"fp32", "bf16", "fp8", "fp4"} {
			b.Run(size+"/"+name, func(b *testing.B) {
				trainer := timedTrainer(b, nil, size, Settings{Batch: batch}, name)
				b.ReportAllocs()
				for b.Loop() {
					_, err := trainer.Step()
					require.NoError(b, err)
				}
			})
		}
	}
}

// BenchmarkTelemetry samples every other step, so that both kinds see the same machine.
func BenchmarkTelemetry(b *testing.B) {
	const defaultInterval = 50
	for size, batch := range map[string]int{"tiny": 16, "10m": 64, "124m": 32} {
		for _, name := range []string{"bf16", "fp8", "fp8-delayed", "fp8-blockwise", "fp4"} {
			b.Run(size+"/"+name, func(b *testing.B) {
				var device *autograd.Device
				if size != "tiny" {
					device = gputest.Open(b)
				}
				telemetry := autograd.Telemetry{Every: 2, Report: func([]autograd.CastStats) {}}
				trainer := timedTrainer(b, device, size, Settings{Batch: batch, Telemetry: telemetry}, name)
				var times [2][]time.Duration
				for b.Loop() {
					step, err := trainer.Step()
					require.NoError(b, err)
					times[step.Number%2] = append(times[step.Number%2], step.Took)
				}
				b.ReportMetric(100*(MedianMs(times[0])/MedianMs(times[1])-1)/defaultInterval, "%-at-default-interval")
			})
		}
	}
}
