package simd

import (
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// RandomBits fills random, whose length is a multiple of 8, with numeric.RandomBits of a row.
func RandomBits(random []uint16, seed uint64, stream, draw uint32, row int) {
	for col := philoxAVX2(random, uint32(row), stream, draw, uint32(seed), uint32(seed>>32)); col < len(random); col += 8 {
		*(*[8]uint16)(random[col:]) = numeric.RandomBits(seed, stream, draw, row, col)
	}
}

// RoundStochastic moves each value onto E2M1's grid by its random bits. NaN stays.
func RoundStochastic(x []float32, random []uint16) {
	for i := roundStochasticAVX2(x, random); i < len(x); i++ {
		x[i] = roundE2M1(x[i], quant.RoundStochastic, random[i])
	}
}

// RoundTiesUp moves each value onto E2M1's grid, with ties toward +Inf. NaN stays.
func RoundTiesUp(x []float32) {
	for i := roundTiesUpAVX2(x); i < len(x); i++ {
		x[i] = roundE2M1(x[i], quant.RoundNearestUp, 0)
	}
}

func roundE2M1(x float32, rounding quant.Rounding, random uint16) float32 {
	if x != x {
		return x
	}
	return codecs[quant.E2M1].values[numeric.Encode(quant.Spec{Format: quant.E2M1, Rounding: rounding}, x, random)]
}

// MidpointDistance replaces each value, clamped to an FP4 format's range, by its
// distance from the middle of its interval: 0 there, and 1 on the grid. NaN stays.
func MidpointDistance(x []float32, format quant.Format) {
	limit := format.Max()
	_, widest := numeric.Interval(format, limit)
	for i := midpointDistanceAVX2(x, limit, widest); i < len(x); i++ {
		magnitude := min(abs(x[i]), limit)
		low, width := numeric.Interval(format, magnitude)
		x[i] = abs(2*(magnitude-low)/width - 1)
	}
}

// Hadamard is numeric.HadamardInPlace.
func Hadamard(x []float32, z numeric.Signs) {
	factors := z.Sixteenths()
	numeric.HadamardInPlace(x[hadamardAVX2(x, &factors):], z)
}
