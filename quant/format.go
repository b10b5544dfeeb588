package quant

import (
	"fmt"
	"math"
)

// Format is a floating-point number format.
type Format uint8

// The formats. ExMy has a sign bit, x exponent bits and y mantissa bits.
const (
	FP32 Format = iota
	BF16
	FP16
	E4M3 // up to 448, with NaN and no Inf
	E5M2 // up to 57344
	E2M1 // 0, 0.5, 1, 1.5, 2, 3, 4, 6
	E1M2 // 0 to 3.5 in steps of 0.5
	E8M0 // an unsigned power of two; for block scales only
)

// layout describes a format's bits. Codes are given without their sign.
type layout struct {
	name           string
	bits, mantissa uint32
	bias           uint32
	max            float32
	overflow       uint32 // the code that a larger magnitude becomes
	nan            uint32 // the code that NaN becomes
}

// layouts has room for every Format, so that an unknown one is no panic.
var layouts = [256]layout{
	FP32: {"FP32", 32, 23, 127, math.MaxFloat32, 0x7F800000, 0x7FFFFFFF},
	BF16: {"BF16", 16, 7, 127, 0x1.FEp127, 0x7F80, 0x7FFF},
	FP16: {"FP16", 16, 10, 15, 65504, 0x7C00, 0x7FFF},
	E4M3: {"E4M3", 8, 3, 7, 448, 0x7E, 0x7F},
	E5M2: {"E5M2", 8, 2, 15, 57344, 0x7B, 0x7F},
	E2M1: {"E2M1", 4, 1, 1, 6, 7, 7},
	E1M2: {"E1M2", 4, 2, 0, 3.5, 7, 7},
	E8M0: {"E8M0", 8, 0, 127, 0x1p127, 0xFE, 0xFF},
}

func (f Format) known() bool { return layouts[f].name != "" }

// String returns the format's name.
func (f Format) String() string {
	if !f.known() {
		return fmt.Sprintf("Format(%d)", uint8(f))
	}
	return layouts[f].name
}

// Bits returns the width of one code, or 0 for an unknown format.
func (f Format) Bits() int { return int(layouts[f].bits) }

// Max returns the largest finite value.
func (f Format) Max() float32 { return layouts[f].max }

// Encode returns the code nearest to x, with ties to even, as CUDA's casts do.
// Subnormals and -0 are kept. FP8 and FP4 saturate, Inf included, while BF16
// and FP16 overflow to Inf. NaN becomes the positive NaN, or the largest value
// in FP4, which has no NaN. E8M0 drops the sign and rounds up.
func (f Format) Encode(x float32) uint32 {
	l := &layouts[f]
	bits := math.Float32bits(x)
	magnitude := bits & 0x7FFFFFFF
	switch {
	case f == FP32:
		return bits
	case magnitude > 0x7F800000:
		return l.nan
	case f == E8M0 && magnitude <= 0x00400000:
		return 0
	case f == E8M0:
		return min((magnitude+0x7FFFFF)>>23, l.overflow)
	}
	sign := bits >> 31 << (l.bits - 1)
	dropped, rebias := 23-l.mantissa, 127-l.bias
	if f != BF16 && magnitude < (rebias+1)<<23 {
		// Adding a number whose last bit weighs one subnormal step rounds onto that grid.
		anchor := (rebias + 1 + dropped) << 23
		return sign | (math.Float32bits(math.Float32frombits(magnitude)+math.Float32frombits(anchor)) - anchor)
	}
	rounded := (magnitude + 1<<(dropped-1) - 1 + magnitude>>dropped&1) >> dropped
	return sign | min(rounded-rebias<<l.mantissa, l.overflow)
}

// Decode returns the value of a code, exactly.
func (f Format) Decode(code uint32) float32 {
	l := &layouts[f]
	switch {
	case f == FP32 || f == BF16:
		return math.Float32frombits(code << (32 - l.bits))
	case f == E8M0 && code == l.nan:
		return float32(math.NaN())
	case f == E8M0:
		return math.Float32frombits(max(code<<23, 0x00400000))
	}
	sign := code >> (l.bits - 1) << 31
	magnitude := code & (1<<(l.bits-1) - 1)
	rebias := 127 - l.bias
	var value float32
	switch {
	case magnitude < 1<<l.mantissa:
		value = float32(magnitude) * math.Float32frombits((rebias+1-l.mantissa)<<23)
	case f == FP16 && magnitude == 0x7C00, f == E5M2 && magnitude == 0x7C:
		value = float32(math.Inf(1))
	case magnitude > l.overflow:
		value = float32(math.NaN())
	default:
		value = math.Float32frombits(magnitude<<(23-l.mantissa) + rebias<<23)
	}
	return math.Float32frombits(math.Float32bits(value) | sign)
}

// Round returns the value that x has once encoded.
func (f Format) Round(x float32) float32 { return f.Decode(f.Encode(x)) }
