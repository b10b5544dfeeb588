package nn_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func TestNormal(t *testing.T) {
	const count = 200_000
	draw := func(seed uint64, name string, cores int) []float32 {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
		values := make([]float32, count)
		nn.Normal(2, seed)(name, values)
		return values
	}
	moment := func(a, b []float32) (sum float64) {
		for i := range min(len(a), len(b)) {
			sum += float64(a[i]*b[i]) / count
		}
		return sum
	}
	// The estimates' standard deviations are at most 4 sqrt(2/count) = 0.013.
	values := draw(1, "a", 1)
	assert.Equal(t, values, draw(1, "a", 3), "the number of cores must not matter")
	assert.InDelta(t, 4, moment(values, values), 0.065)
	for what, other := range map[string][]float32{"seed": draw(2, "a", 1), "name": draw(1, "b", 1), "chunk": values[1<<16:]} {
		assert.InDelta(t, 0, moment(values, other), 0.065, "covariance with another %s", what)
	}
}

func TestEmbeddingFormatFollowsTheRecipe(t *testing.T) {
	for name, want := range map[string]quant.Format{"fp32": quant.FP32, "bf16": quant.BF16, "fp4": quant.BF16} {
		assert.Equal(t, want, must(nn.NewEmbedding(2, 2, nn.Options{Recipe: must(recipe.Named(name))})).Format, name)
	}
}
