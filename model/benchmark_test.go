package model

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest"
)

// BenchmarkGenerate draws 128 tokens a sequence from all of the vocabulary of the folder in OCTOCORAL_MODEL,
// as the command sample would. GB/s is of the weights. Each figure is that of the best turn.
func BenchmarkGenerate(b *testing.B) {
	const tokens, longPrompt = 128, 256
	source, err := Find(b.Context(), os.Getenv("OCTOCORAL_MODEL"), FindOptions{})
	if err != nil {
		b.Skipf("set OCTOCORAL_MODEL to a folder that export wrote: %v", err)
	}
	measure := func(b *testing.B, device *autograd.Device) {
		g, err := source.NewGenerator(BuildOptions{Device: device})
		require.NoError(b, err)
		defer g.Close()
		g.network.Known, g.ends = source.Config.Vocabulary, nil
		held := device.Memory()
		b.Run("prompt", func(b *testing.B) {
			best := 0.0
			for b.Loop() {
				start := time.Now()
				_, err := g.Generate(b.Context(), someText(longPrompt, 1), GenerateOptions{Tokens: 1})
				require.NoError(b, err)
				best = max(best, longPrompt/time.Since(start).Seconds())
			}
			b.ReportMetric(best, "tokens/s")
			b.ReportMetric(float64(device.Memory().Peak-held.Total)/(1<<20), "MiB-beside-weights")
		})
		for _, batch := range []int{1, 8} {
			b.Run(map[int]string{1: "one", 8: "eight"}[batch], func(b *testing.B) {
				best := 0.0
				for b.Loop() {
					var times []time.Time
					requests := make([]Request, batch)
					for i := range requests {
						requests[i] = Request{someText(1, uint64(i)), GenerateOptions{Tokens: tokens + 1, Temperature: 1, TopK: 40}}
					}
					requests[batch-1].OnToken = func(int32) { times = append(times, time.Now()) }
					_, err := g.GenerateBatch(b.Context(), requests...)
					require.NoError(b, err)
					best = max(best, tokens/times[tokens].Sub(times[0]).Seconds())
				}
				b.ReportMetric(best*float64(batch), "tokens/s")
				b.ReportMetric(best*float64(held.Weights+held.Scales)/1e9, "GB/s")
			})
		}
	}
	b.Run("cpu", func(b *testing.B) {
		device, err := autograd.Open("cpu")
		require.NoError(b, err)
		measure(b, device)
	})
	b.Run("gpu", func(b *testing.B) { measure(b, gputest.Open(b)) })
}
