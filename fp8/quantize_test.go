package fp8_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/fp8"
	"github.com/octocoral-ml/octocoral/quant"
)

var (
	inf = float32(math.Inf(1))
	nan = float32(math.NaN())
)

func quantizeRow(t *testing.T, spec quant.Spec, x ...float32) *quant.Tensor {
	t.Helper()
	q, err := fp8.Quantize(x, 1, len(x), spec)
	require.NoError(t, err)
	return q
}

func TestTiesGoToEvenAndOverflowSaturates(t *testing.T) {
	// Delayed scaling starts at scale 1.
	delayed, err := fp8.NewDelayed(quant.Spec{Format: quant.E4M3, History: quant.History{Length: 1}})
	require.NoError(t, err)
	q, err := delayed.Quantize([]float32{17, 19, 500}, 1, 3)
	require.NoError(t, err)
	assert.Equal(t, []float32{16, 20, 448}, q.Dequantize())
}

func TestNonFiniteValues(t *testing.T) {
	spec := quant.Spec{Format: quant.E4M3}
	q := quantizeRow(t, spec, nan, -7, 3.5, nan)
	assert.Equal(t, []byte{0x7F, 0xFE, 0x76, 0x7F}, q.Codes, "amax skips NaN, whose code is kept")

	q = quantizeRow(t, spec, 1, -inf)
	assert.Equal(t, []byte{0x38, 0xFE}, q.Codes)
	assert.Equal(t, []float32{1, inf}, []float32{q.Scale, q.Amax})
}

func TestQuantileScaling(t *testing.T) {
	const rows = 1024
	x := make([]float32, rows*2)
	for row := range rows {
		x[2*row], x[2*row+1] = 1, -float32(row*5%rows)
	}
	spec := quant.Spec{Format: quant.E4M3, Scale: quant.ScaleQuantile, Quantile: 0.999}
	q, err := fp8.Quantize(x, rows, 2, spec)
	require.NoError(t, err)
	assert.Equal(t, []float32{1021, float32(1021) / 448}, []float32{q.Amax, q.Scale})

	clear(x)
	x[0] = 3
	q, err = fp8.Quantize(x, rows, 2, spec)
	require.NoError(t, err)
	assert.Equal(t, x, q.Dequantize(), "a quantile of zero gives scale 1")
}

func TestQuantizeRefusesBadInput(t *testing.T) {
	e4m3, delayedSpec := quant.Spec{Format: quant.E4M3}, quant.Spec{Format: quant.E4M3, History: quant.History{Length: 2}}
	for want, spec := range map[string]quant.Spec{
		"E2M1 is not an FP8 format": {Format: quant.E2M1},
		"block side 3":              {Format: quant.E4M3, Block: quant.Block{Rows: 3}},
	} {
		_, err := fp8.Quantize([]float32{1}, 1, 1, spec)
		require.ErrorContains(t, err, want)
		_, err = fp8.NewDelayed(spec)
		require.ErrorContains(t, err, want)
	}
	_, err := fp8.Quantize([]float32{1}, 1, 1, delayedSpec)
	require.ErrorContains(t, err, "use NewDelayed")
	_, err = fp8.NewDelayed(e4m3)
	require.ErrorContains(t, err, "needs an amax history")

	delayed, err := fp8.NewDelayed(delayedSpec)
	require.NoError(t, err)
	for _, shape := range [][3]int{{0, 0, 16}, {5, 2, 2}, {4, -2, -2}, {0, math.MaxInt/2 + 1, 4}} {
		x := make([]float32, shape[0])
		_, err = fp8.Quantize(x, shape[1], shape[2], e4m3)
		require.ErrorContains(t, err, "do not fill")
		_, err = delayed.Quantize(x, shape[1], shape[2])
		require.ErrorContains(t, err, "do not fill")
	}
}

func TestDelayedScaling(t *testing.T) {
	// Amaxes are multiples of 448, so the stored inverse scale is the multiple that was chosen.
	for name, c := range map[string]struct {
		history quant.History
		steps   [][]float32 // the amax of each micro-batch of each step
		want    []float32   // the inverse scale of each step's first cast
	}{
		"max over the window":     {quant.History{Length: 3}, [][]float32{{8}, {2}, {4}, {1}, {1}, {1}, {1}}, []float32{1, 8, 8, 8, 4, 4, 1}},
		"window of one":           {quant.History{Length: 1}, [][]float32{{8}, {2}, {4}}, []float32{1, 8, 2}},
		"most recent":             {quant.History{Length: 3, MostRecent: true}, [][]float32{{8}, {2}, {4}, {1}}, []float32{1, 8, 2, 4}},
		"margin":                  {quant.History{Length: 3, Margin: 2}, [][]float32{{8}, {2}}, []float32{1, 32}},
		"micro-batches":           {quant.History{Length: 1}, [][]float32{{128, 1, 1, 1}, {1}}, []float32{1, 128}},
		"zeros do not age it":     {quant.History{Length: 2}, [][]float32{{8}, {0}, {}, {2}, {2}, {2}}, []float32{1, 8, 8, 8, 2}},
		"Inf keeps the scale":     {quant.History{Length: 2}, [][]float32{{8}, {inf}, {2}, {2}, {2}}, []float32{1, 8, 8, 8, 2}},
		"NaN is skipped":          {quant.History{Length: 2}, [][]float32{{nan, 8, nan}, {2}}, []float32{1, 8}},
		"warm-up uses its amaxes": {quant.History{Length: 2, WarmUp: true}, [][]float32{{8}, {2}, {16}, {1}}, []float32{8, 2, 8, 16}},
	} {
		delayed, err := fp8.NewDelayed(quant.Spec{Format: quant.E4M3, History: c.history})
		require.NoError(t, err)
		var got []float32
		for _, step := range c.steps {
			for i, amax := range step {
				q, err := delayed.Quantize([]float32{0, -448 * amax}, 1, 2)
				require.NoError(t, err)
				if i == 0 {
					got = append(got, q.Scale)
				}
			}
			delayed.Update()
		}
		assert.Equal(t, c.want, got, name)
	}
}
