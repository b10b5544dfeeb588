package fp4_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func TestFittedScalesSuitTheirBlock(t *testing.T) {
	// Carrying 4 to 6 would carry 3 to 4.5, which E2M1 lacks. The second block sets the tensor's scale.
	x := []float32{4, 3, -3, 2, 1.5, 1, 0.5, 0, 42}
	spec := quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 1, Cols: 8}, Scale: quant.ScaleTwoLevel}
	assert.NotEqual(t, x, quantize(t, x, 1, spec).Dequantize())
	spec.FitScales = true
	assert.Equal(t, x, quantize(t, x, 1, spec).Dequantize())
}

func TestFittingRaisesNoBlocksError(t *testing.T) {
	const rows, cols = 64, 128
	random, x := rand.New(rand.NewPCG(1, 2)), make([]float32, rows*cols)
	for i := range x {
		x[i] = float32(random.NormFloat64() * float64(1+i/cols))
	}
	for _, width := range []int{8, 16} {
		var errors [2][]float64
		for i, fit := range []bool{false, true} {
			spec := quant.Spec{Format: quant.E2M1, Block: quant.Block{Rows: 1, Cols: width}, Scale: quant.ScaleTwoLevel, FitScales: fit}
			errors[i] = make([]float64, len(x)/width)
			for j, rounded := range quantize(t, x, rows, spec).Dequantize() {
				errors[i][j/width] += math.Pow(float64(rounded-x[j]), 2)
			}
		}
		var usual, fitted float64
		for block := range errors[0] {
			require.LessOrEqual(t, errors[1][block], errors[0][block]*(1+1e-4), "block %d", block)
			usual, fitted = usual+errors[0][block], fitted+errors[1][block]
		}
		assert.Less(t, fitted, 0.8*usual, "blocks of %d", width)
	}
}

func TestTunedOperandsTakeFiveBits(t *testing.T) {
	r, err := recipe.Named("fp4-tuned")
	require.NoError(t, err)
	for _, spec := range []quant.Spec{r.Forward.A.Spec, r.Forward.B.Spec} {
		x := make([]float32, 128*384)
		assert.Equal(t, 4, spec.Format.Bits())
		assert.Equal(t, 5*len(x)/8+4, quantize(t, x, 128, spec).Bytes(), "and the tensor's scale")
	}
}
