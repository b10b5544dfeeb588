package trainer

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/model"
	"github.com/octocoral-ml/octocoral/recipe"
)

// BenchmarkStep shows what a step of tiny allocates on the heap, on the CPU.
func BenchmarkStep(b *testing.B) {
	tiny, err := model.Find("tiny", b.Logf)
	require.NoError(b, err)
	text := data.Cut(data.Random(1<<16, tiny.Config.Vocabulary, 1), tiny.Config.Context)
	for _, name := range []string{"fp32", "bf16", "fp8", "fp4"} {
		b.Run(name, func(b *testing.B) {
			plan, err := recipe.Parse(name)
			require.NoError(b, err)
			m, err := tiny.Build(nil, 1)
			require.NoError(b, err)
			trainer, err := New(m, text, Settings{Plan: plan, Steps: 1 << 20, Batch: 16, Accumulate: 1, Rate: 1e-4, Clip: 1})
			require.NoError(b, err)
			b.ReportAllocs()
			for b.Loop() {
				_, err := trainer.Step()
				require.NoError(b, err)
			}
			require.NoError(b, trainer.Close())
		})
	}
}
