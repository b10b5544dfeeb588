package fp8_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/octocoral-ml/octocoral/fp8"
	"github.com/octocoral-ml/octocoral/quant"
)

const tokens, inputs, outputs = 1024, 512, 128

// One huge activation sets the amax scale, and pushes the others down among
// E4M3's subnormals. Quantile scaling clips it instead: the typical error of
// Y = X Wᵀ falls, and the error in the outlier's own row rises.
func Example_outlier() {
	random := rand.New(rand.NewPCG(1, 1))
	x, w := normal(random, tokens*inputs), normal(random, outputs*inputs)
	x[0] = 62320
	exact := product(x, w)

	for _, scaling := range []struct {
		name string
		spec quant.Spec
	}{
		{"amax", quant.Spec{Format: quant.E4M3}},
		{"quantile", quant.Spec{Format: quant.E4M3, Scale: quant.ScaleQuantile, Quantile: 0.999}},
	} {
		distances := product(rounded(x, scaling.spec), rounded(w, scaling.spec))
		for i := range distances {
			distances[i] = math.Abs(distances[i] - exact[i])
		}
		slices.Sort(distances)
		fmt.Printf("%-8s median error %.2f, maximum %.0f\n", scaling.name, distances[len(distances)/2], slices.Max(distances))
	}
	// Output:
	// amax     median error 1.26, maximum 5372
	// quantile median error 0.58, maximum 174131
}

func normal(random *rand.Rand, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func rounded(values []float32, spec quant.Spec) []float32 {
	q, err := fp8.Quantize(values, len(values)/inputs, inputs, spec)
	if err != nil {
		panic(err)
	}
	return q.Dequantize()
}

func product(x, w []float32) (y []float64) {
	for token := range slices.Chunk(x, inputs) {
		for weights := range slices.Chunk(w, inputs) {
			var sum float64
			for i, weight := range weights {
				sum += float64(token[i]) * float64(weight)
			}
			y = append(y, sum)
		}
	}
	return y
}
