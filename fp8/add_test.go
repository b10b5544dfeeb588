package fp8_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/fp8"
	"github.com/octocoral-ml/octocoral/quant"
)

func accumulator(format quant.Format) quant.Spec {
	return quant.Spec{Format: format, Scale: quant.ScalePowerOfTwo}
}

func TestAddEqualsTheUnfusedSteps(t *testing.T) {
	const count = 4099
	random := rand.New(rand.NewPCG(1, 2))
	for _, format := range []quant.Format{quant.E4M3, quant.E5M2} {
		for _, addendFormat := range []quant.Format{quant.FP32, quant.FP16, quant.BF16} {
			// The second kind is small enough for FP16 to round the dequantized sum.
			for _, draw := range []func() float64{random.Float64, func() float64 { return 1e-6 * random.NormFloat64() }} {
				fused := quantizeRow(t, accumulator(format), make([]float32, count)...)
				for step := range 10 {
					addend, total := make([]float32, count), fused.Dequantize()
					for i := range addend {
						addend[i] = addendFormat.Round(float32(draw()))
						total[i] = addendFormat.Round(addendFormat.Round(total[i]) + addend[i])
					}
					require.NoError(t, fp8.Add(fused, addend, addendFormat))
					require.Equal(t, quantizeRow(t, accumulator(format), total...), fused, "%v + %v, step %d", format, addendFormat, step)
				}
			}
		}
	}
}

func TestAddKeepsTheScaleWithoutAFiniteAmax(t *testing.T) {
	for _, c := range []struct {
		addend []float32
		codes  []byte
		amax   float32
	}{
		{[]float32{-7, 0}, []byte{0, 0}, 0},
		{[]float32{-3.5, -inf}, []byte{0x76, 0xFE}, inf},
		{[]float32{-7, nan}, []byte{0, 0x7F}, 0},
	} {
		sum := quantizeRow(t, accumulator(quant.E4M3), 7, 0)
		require.NoError(t, fp8.Add(sum, c.addend, quant.FP32))
		assert.Equal(t, c.codes, sum.Codes)
		assert.Equal(t, []float32{1.0 / 64, c.amax}, []float32{sum.Scale, sum.Amax})
	}
}

func TestAddRefusesBadInput(t *testing.T) {
	sum := quantizeRow(t, accumulator(quant.E4M3), 1, 2)
	require.ErrorContains(t, fp8.Add(sum, []float32{1}, quant.FP32), "cannot add 1 values into a tensor of 2")
	require.ErrorContains(t, fp8.Add(sum, []float32{1, 1}, quant.E4M3), "FP32, FP16 or BF16 addend")
	assert.Equal(t, []float32{1, 2}, sum.Dequantize())

	exact := quantizeRow(t, quant.Spec{Format: quant.E4M3}, 1)
	require.ErrorContains(t, fp8.Add(exact, []float32{1}, quant.FP32), "one power-of-two scale")
}
