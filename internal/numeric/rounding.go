package numeric

import (
	"math"
	"math/bits"

	"github.com/octocoral-ml/octocoral/quant"
)

// Encode rounds a scaled value to its code. Only stochastic rounding reads random.
func Encode(spec quant.Spec, y float32, random uint16) uint32 {
	if spec.Rounding == quant.RoundNearestEven || y != y {
		return spec.Format.Encode(y)
	}
	sign, magnitude := math.Float32bits(y)>>31<<3, abs(y)
	var code uint32
	if spec.Rounding == quant.RoundStochastic {
		_, step := Interval(quant.E2M1, magnitude)
		magnitude += float32(step * (float32(random>>8) / 256))
		for code < 7 && magnitude >= quant.E2M1.Decode(code+1) {
			code++
		}
		return sign | code
	}
	for _, midpoint := range [...]float32{0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5} {
		if magnitude > midpoint || y == midpoint {
			code++
		}
	}
	if code == 0 {
		return 0
	}
	return sign | code
}

// Interval returns the lower end and the width of the interval between FP4
// values that holds a magnitude. The last interval includes its upper end.
func Interval(format quant.Format, magnitude float32) (low, width float32) {
	switch {
	case format == quant.E1M2 || magnitude < 2:
		width = 0.5
	case magnitude < 4:
		width = 1
	default:
		width = 2
	}
	return min(float32(math.Floor(float64(magnitude/width)))*width, format.Max()-width), width
}

// Offset returns how far a scaled value lies above the nearest FP4 value, in halves of its
// interval: from -1 to 1. It is 0 for NaN and beyond the format's range.
func Offset(format quant.Format, y float32) float32 {
	if y != y {
		return 0
	}
	magnitude := min(abs(y), format.Max())
	low, width := Interval(format, magnitude)
	offset := 2 * (magnitude - low) / width
	if offset > 1 {
		offset -= 2
	}
	if y < 0 {
		return -offset
	}
	return offset
}

// Pulled returns slope * grad + pull * |grad| * offset. Its size follows the gradient's, so
// under Adam a weight moves toward the grid by about that share of the rate.
func Pulled(grad, slope, pull, offset float32) float32 {
	return float32(slope*grad) + float32(float32(pull*offset)*abs(grad))
}

// RoundToFP16Precision keeps 11 significant bits of a finite x, rounding up with
// the chance that the 13 dropped bits give. The exponent is left alone, so the
// result does not depend on the power-of-two scale that is chosen afterwards.
func RoundToFP16Precision(x float32, random uint16) float32 {
	const dropped = 1<<13 - 1
	return math.Float32frombits((math.Float32bits(x) + uint32(random>>3)) &^ dropped)
}

// RandomBits returns 16 bits for each of the eight columns around col, which are
// col&^7 onward. They depend on position alone, not on how work is divided.
func RandomBits(seed uint64, stream, draw uint32, row, col int) (out [8]uint16) {
	for i, word := range Philox([4]uint32{uint32(col / 8), uint32(row), stream, draw}, seed) {
		out[2*i], out[2*i+1] = uint16(word), uint16(word>>16)
	}
	return out
}

// Philox is the counter-based generator Philox4x32-10.
func Philox(c [4]uint32, key uint64) [4]uint32 {
	k0, k1 := uint32(key), uint32(key>>32)
	for range 10 {
		high0, low0 := bits.Mul32(0xD2511F53, c[0])
		high1, low1 := bits.Mul32(0xCD9E8D57, c[2])
		c = [4]uint32{high1 ^ c[1] ^ k0, low1, high0 ^ c[3] ^ k1, low0}
		k0 += 0x9E3779B9
		k1 += 0xBB67AE85
	}
	return c
}
