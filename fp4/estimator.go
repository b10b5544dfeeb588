package fp4

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// Slope returns the factor by which the differentiable gradient estimator
// multiplies the gradient of a weight whose scaled value is y. With y clamped
// to the range of the format (E2M1 or E1M2), and lying in the interval
// [l, l+D] between two of its values, that is
//
//	BF16(min(|2(y-l)/D - 1|^(1/K - 1) / K, Cap))
//
// It is 1/K on the grid, Cap midway between two values, and 0 for NaN.
func Slope(y float32, format quant.Format, estimator quant.Estimator) float32 {
	if y != y {
		return 0
	}
	magnitude := min(max(y, -y), format.Max())
	low, width := numeric.Interval(format, magnitude)
	distance := math.Abs(float64(2*(magnitude-low)/width - 1))
	k := float64(estimator.K)
	return quant.BF16.Round(min(float32(math.Pow(distance, 1/k-1)/k), estimator.Cap))
}
