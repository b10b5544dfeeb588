package simd

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// codec describes FP16, an FP8 or an FP4 format.
type codec struct {
	limit, leastNormal float32 // limit is the value that larger ones are encoded as
	dropped            uint32  // of FP32's mantissa bits
	largest, nan       uint32  // codes
	values             [256]float32
	bf16               [256]uint16 // the values, saturated
}

var codecs = [...]*codec{
	quant.FP16: newCodec(quant.FP16, 10, 65536), // which has Inf's code
	quant.E4M3: newCodec(quant.E4M3, 3, quant.E4M3.Max()),
	quant.E5M2: newCodec(quant.E5M2, 2, quant.E5M2.Max()),
	quant.E2M1: newCodec(quant.E2M1, 1, quant.E2M1.Max()),
	quant.E1M2: newCodec(quant.E1M2, 2, quant.E1M2.Max()),
}

func newCodec(format quant.Format, mantissa uint32, limit float32) *codec {
	c := &codec{
		limit: limit, leastNormal: format.Decode(1 << mantissa), dropped: 23 - mantissa,
		largest: format.Encode(format.Max()), nan: format.Encode(float32(math.NaN())),
	}
	for code := range min(len(c.values), 1<<format.Bits()) {
		c.values[code] = format.Decode(uint32(code))
		c.bf16[code] = toBF16(numeric.SaturateBF16(c.values[code]))
		c.bf16[code] |= uint16(code) >> 7 << 15 // a NaN's sign
	}
	return c
}

// Encode packs the codes of scale*x, in FP16, FP8 or FP4. A spare half byte is zero.
func Encode(codes []byte, x []float32, scale float32, format quant.Format) {
	c := codecs[format]
	switch format.Bits() {
	case 4:
		for i := encode4AVX2(codes, x, scale, c.limit, c.leastNormal, c.dropped, c.nan); i < len(x); i += 2 {
			pair := format.Encode(x[i] * scale)
			if i+1 < len(x) {
				pair |= format.Encode(x[i+1]*scale) << 4
			}
			codes[i/2] = byte(pair)
		}
	case 8:
		for i := encode8AVX2(codes, x, scale, c.limit, c.leastNormal, c.dropped, c.nan); i < len(x); i++ {
			codes[i] = byte(format.Encode(x[i] * scale))
		}
	default:
		for i := encode16AVX2(codes, x, scale, c.limit, c.leastNormal, c.dropped, c.nan); i < len(x); i++ {
			backend.As[uint16](codes)[i] = uint16(format.Encode(x[i] * scale))
		}
	}
}

// Decode fills dst with scale times the values of packed FP16, FP8 or FP4 codes.
func Decode(dst []float32, codes []byte, scale float32, format quant.Format) {
	c := codecs[format]
	switch format.Bits() {
	case 4:
		for i := decode4AVX2(dst, codes, scale, c.leastNormal, c.dropped, c.largest); i < len(dst); i++ {
			dst[i] = c.values[codes[i>>1]>>(i&1*4)&15] * scale
		}
	case 8:
		for i := decode8AVX2(dst, codes, scale, c.leastNormal, c.dropped, c.largest); i < len(dst); i++ {
			dst[i] = c.values[codes[i]] * scale
		}
	default:
		for i := decode16AVX2(dst, codes, scale, c.leastNormal, c.dropped, c.largest); i < len(dst); i++ {
			dst[i] = format.Decode(uint32(backend.As[uint16](codes)[i])) * scale
		}
	}
}

// WidenFP8 turns FP8 codes into BF16 ones, exactly but that Inf saturates.
func WidenFP8(dst []uint16, codes []byte, format quant.Format) {
	c := codecs[format]
	rebias := uint32(toBF16(c.leastNormal/2)) * 0x10001 // in both halves
	if avx512 {
		done := widenFP8AVX512(dst, codes, &c.bf16)
		dst, codes = dst[done:], codes[done:]
	}
	for i := widenFP8AVX2(dst, codes, (*[8]uint16)(c.bf16[:]), (*[8]uint16)(c.bf16[0x78:]), int(c.dropped)-16, rebias); i < len(dst); i++ {
		dst[i] = c.bf16[codes[i]]
	}
}
