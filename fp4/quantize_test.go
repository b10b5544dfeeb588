package fp4_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/fp4"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

func quantize(t *testing.T, x []float32, rows int, spec quant.Spec) *quant.Tensor {
	t.Helper()
	before := slices.Clone(x)
	q, err := fp4.Quantize(x, rows, len(x)/rows, spec)
	require.NoError(t, err)
	require.Equal(t, before, x, "the input must be left alone")
	return q
}

func TestTies(t *testing.T) {
	x := []float32{0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 7, -0.25, -0.75, -1.25, -1.75, -2.5, -3.5, -5}
	for rounding, want := range map[quant.Rounding][]float32{
		quant.RoundNearestEven: {0, 1, 1, 2, 2, 4, 4, 6, 0, -1, -1, -2, -2, -4, -4},
		quant.RoundNearestUp:   {0.5, 1, 1.5, 2, 3, 4, 6, 6, 0, -0.5, -1, -1.5, -2, -3, -4},
	} {
		// This rule gives an amax of 7 the scale 1.
		spec := quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 1, Cols: 32}, Scale: quant.ScaleMXDown, Rounding: rounding}
		assert.Equal(t, want, quantize(t, x, 1, spec).Dequantize())
	}
}

func TestE1M2IsTheIntegersToSeven(t *testing.T) {
	q := quantize(t, []float32{-7, 0.5, 1.5, 2.5, 4.9, 6.5}, 1, quant.Spec{Format: quant.E1M2, Scale: quant.ScalePowerOfTwo})
	assert.Equal(t, []float32{-7, 0, 2, 2, 5, 6}, q.Dequantize())
}

func TestOddRowsPackApart(t *testing.T) {
	x := []float32{0.5, 1, 6, -1.5, -2, -3}
	q := quantize(t, x, 2, quant.Spec{Format: quant.E2M1})
	assert.Equal(t, []byte{0x21, 0x07, 0xCB, 0x0D}, q.Codes)
	assert.Equal(t, x, q.Dequantize())
}

func ramp(count int) []float32 {
	x := make([]float32, count)
	for i := range x {
		x[i] = float32(i*7%count - count/2)
	}
	return x
}

func TestClampingTakesItsBoundsByRank(t *testing.T) {
	// Of -100 to 99, ranks 2 and 198 are -98 and 98.
	spec := quant.Spec{Format: quant.E2M1, Outliers: quant.Outliers{Quantile: 0.99, Compensate: true}}
	x := ramp(200)
	q := quantize(t, x, 10, spec)
	assert.InDelta(t, 98, q.Amax, 0)
	removed := map[float32]float32{}
	for _, o := range q.Residual {
		removed[x[o.Row*q.Cols+o.Col]] = o.Value
	}
	assert.Equal(t, map[float32]float32{-100: -2, -99: -1, 99: 1}, removed)

	spec.Outliers.Compensate = false
	clamped := quantize(t, x, 10, spec)
	assert.Empty(t, clamped.Residual)
	assert.Equal(t, q.Codes, clamped.Codes)
}

func TestColumnsAreClampedAsRowsAre(t *testing.T) {
	const rows, cols = 3, 50
	x := ramp(rows * cols)
	spec := quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 1}, Outliers: quant.Outliers{Quantile: 0.875, Compensate: true}}
	byRow := quantize(t, x, rows, spec)
	require.Len(t, byRow.Residual, rows*(6+6))
	spec.Block = quant.Block{Cols: 1}
	byColumn := quantize(t, numeric.Transpose(x, rows, cols), cols, spec)
	assert.Equal(t, byRow.Dequantize(), numeric.Transpose(byColumn.Dequantize(), cols, rows))
}

func TestQuantizeRefusesBadInput(t *testing.T) {
	_, err := fp4.Quantize([]float32{1}, 1, 1, quant.Spec{Format: quant.E4M3})
	require.ErrorContains(t, err, "E4M3 is not an FP4 format")
	_, err = fp4.Quantize([]float32{1}, 1, 1, quant.Spec{Format: quant.E2M1, Outliers: quant.Outliers{Compensate: true}})
	require.ErrorContains(t, err, "compensation without clamping")
	_, err = fp4.Quantize(nil, 0, 16, quant.Spec{Format: quant.E2M1})
	require.ErrorContains(t, err, "0x16")
}

func TestSlopeMatchesThePublishedValues(t *testing.T) {
	paper := quant.Estimator{K: 5, Cap: 3}
	for i, want := range []float32{0.2002, 0.4375, 0.6055, 0.2168, 1.8359, 0.2695, 0.3027, 0.2695, 0.2402, 0.5781} {
		y := quant.BF16.Round(-6 + 12*float32(i)/19)
		assert.InDelta(t, want, fp4.Slope(y, quant.E2M1, paper), 5e-5, "at %v", y)
		assert.InDelta(t, want, fp4.Slope(-y, quant.E2M1, paper), 5e-5, "at %v", -y)
	}
	for y, want := range map[float32]float32{0: 0.2, 0.125: 0.348, 0.25: 3, 0.5: 0.2, 5: 3, 6: 0.2, 6.25: 0.2, -100: 0.2} {
		assert.InDelta(t, want, fp4.Slope(y, quant.E2M1, paper), 1e-3, "at %v", y)
	}
	assert.Zero(t, fp4.Slope(float32(math.NaN()), quant.E2M1, paper))
}

func TestSlopeFollowsItsSettings(t *testing.T) {
	for _, y := range []float32{0, 0.1, 0.25, 5} {
		assert.InDelta(t, 1, fp4.Slope(y, quant.E2M1, quant.Estimator{K: 1, Cap: 3}), 0, "k = 1 is straight through")
	}
	gentle := quant.Estimator{K: 2, Cap: 1.5}
	for y, want := range map[float32]float32{2.5: 0.5, 2.75: 1.5, 2.8125: 1, 3.5: 0.5} {
		assert.InDelta(t, want, fp4.Slope(y, quant.E1M2, gentle), 0, "at %v", y)
	}
}
