package numeric

import (
	"slices"

	"github.com/octocoral-ml/octocoral/quant"
)

// Groups describes the sets of values that are clamped together. Element i of
// group g is element g*GroupStride + i*Stride of the row-major matrix.
type Groups struct {
	Count, Length       int
	GroupStride, Stride int
	// Low and High are the ranks, from zero, of the bounds in a sorted group.
	Low, High int
}

// OutlierGroups returns how spec groups a matrix for clamping.
func OutlierGroups(spec quant.Spec, rows, cols int) Groups {
	g := Groups{Count: rows, Length: cols, GroupStride: cols, Stride: 1}
	switch spec.Block {
	case quant.Block{}:
		g = Groups{Count: 1, Length: rows * cols, Stride: 1}
	case quant.Block{Cols: 1}:
		g = Groups{Count: cols, Length: rows, GroupStride: 1, Stride: cols}
	}
	n := float64(g.Length)
	g.Low = int((1 - spec.Outliers.Quantile) * n)
	g.High = min(int(spec.Outliers.Quantile*n), g.Length-1)
	return g
}

// Slots returns the most outliers that one group can have.
func (g Groups) Slots() int { return g.Low + g.Length - 1 - g.High }

// Clamp limits each group of x, in place, to its bounds. If the spec compensates,
// it returns what was removed.
func Clamp(x []float32, rows, cols int, spec quant.Spec) []quant.Outlier {
	groups := OutlierGroups(spec, rows, cols)
	sorted := make([]float32, groups.Length)
	var residual []quant.Outlier
	for g := range groups.Count {
		for i := range sorted {
			sorted[i] = rankable(x[g*groups.GroupStride+i*groups.Stride])
		}
		slices.Sort(sorted)
		low, high := sorted[groups.Low], sorted[groups.High]
		for i := range sorted {
			at := g*groups.GroupStride + i*groups.Stride
			value := x[at]
			switch {
			case value < low:
				x[at] = low
			case value > high:
				x[at] = high
			default:
				continue
			}
			if spec.Outliers.Compensate {
				residual = append(residual, quant.Outlier{Row: at / cols, Col: at % cols, Value: SaturateBF16(value - x[at])})
			}
		}
	}
	return residual
}

// QuantileRank is the place, from zero, of a quantile among count sorted values.
func QuantileRank(quantile float64, count int) int { return int(quantile * float64(count-1)) }

// ColumnQuantile returns the largest of the columns' quantiles of |x|.
func ColumnQuantile(x []float32, rows, cols int, quantile float64) float32 {
	var largest float32
	sorted := make([]float32, rows)
	for col := range cols {
		for row := range sorted {
			sorted[row] = abs(rankable(x[row*cols+col]))
		}
		slices.Sort(sorted)
		largest = max(largest, sorted[QuantileRank(quantile, rows)])
	}
	return largest
}

// rankable maps NaN and -0 to +0, so that a rank names one bit pattern.
func rankable(x float32) float32 {
	if x != x || x == 0 {
		return 0
	}
	return x
}

// SaturateBF16 rounds to BF16, but to its largest value instead of Inf.
func SaturateBF16(x float32) float32 {
	return quant.BF16.Round(max(min(x, quant.BF16.Max()), -quant.BF16.Max()))
}
