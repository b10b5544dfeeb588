package numeric

import (
	"math"

	"github.com/octocoral-ml/octocoral/quant"
)

// HadamardRun is how many neighbours the transform mixes.
const HadamardRun = 16

// Signs is a vector z of ±1, with bit i set where it negates element i.
type Signs uint16

// FixedSigns are NVFP4's.
const FixedSigns Signs = 0b1101_0111_1110_1000

// signStream is no tensor's own, as both operands of a product must draw the same signs.
const signStream = math.MaxUint32

// SignsOf returns the signs that a spec's transform has in a pass.
func SignsOf(spec quant.Spec, draw uint32) Signs {
	if !spec.RandomSigns {
		return FixedSigns
	}
	return Signs(RandomBits(spec.Seed, signStream, draw, 0, 0)[0])
}

// Sixteenths returns z/16. Dividing by 16 first, and multiplying by 4 last, keeps every sum finite.
func (z Signs) Sixteenths() (factors [HadamardRun]float32) {
	for i := range factors {
		factors[i] = 0.0625 - 0.125*float32(z>>i&1)
	}
	return factors
}

// Hadamard returns x with its rows padded by zeros to a multiple of 16 and each
// run v of 16 replaced by BF16(v diag(z) H / 4), and the new row length. A
// result beyond BF16's range saturates.
func Hadamard(x []float32, rows, cols int, z Signs) (out []float32, padded int) {
	padded = (cols + HadamardRun - 1) / HadamardRun * HadamardRun
	out = make([]float32, rows*padded)
	for row := range rows {
		copy(out[row*padded:], x[row*cols:][:cols])
	}
	HadamardInPlace(out, z)
	return out, padded
}

// HadamardInPlace is Hadamard on whole runs.
func HadamardInPlace(x []float32, z Signs) {
	factors := z.Sixteenths()
	for start := 0; start < len(x); start += HadamardRun {
		run := (*[HadamardRun]float32)(x[start:])
		for i := range run {
			run[i] = float32(run[i] * factors[i])
		}
		// The order of these sums is part of the definition: the GPU follows it.
		for stride := 1; stride < HadamardRun; stride *= 2 {
			for i := range run {
				if i&stride == 0 {
					run[i], run[i+stride] = run[i]+run[i+stride], run[i]-run[i+stride]
				}
			}
		}
		for i, value := range run {
			run[i] = SaturateBF16(4 * value)
		}
	}
}
