package backend

// Measure compares a matrix with what a cast made of it, for telemetry. It does
// not set Control.NonFinite.
type Measure struct {
	// Original is FP32 or BF16.
	Original Tensor
	// Transposed says that the cast was of Original's transpose.
	Transposed bool
	// Quantized is the cast, of which only the spec and the scales are read. It is
	// absent for a cast to FP32 or BF16. Original is compared after any transform.
	Quantized Packed
	// Rounded is the cast's values: FP32 or BF16, times an optional Scale.
	Rounded Packed
	// Out is FP32, and holds one Measures.
	Out Tensor
}

// Measures is the result of a Measure. Its sums are taken in FP64.
type Measures struct {
	// Amax skips NaN.
	Amax float32
	// Step is the largest factor that any block's codes are multiplied by.
	Step float32
	// Flushed is the share that were not zero and became zero, and Saturated the
	// share of others beyond SaturationSlack times the most that their block holds.
	Flushed, Saturated float32
	// Noise is Σ error² / Σ x², or 0 if there is no error.
	Noise float32
}

// MeasuresLength is the number of values in a Measures.
const MeasuresLength = 5

// SaturationSlack allows for the rounding of a scale that maps amax to the largest code.
const SaturationSlack = 1 + 0x1p-20
