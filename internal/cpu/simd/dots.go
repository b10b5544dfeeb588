package simd

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// ScaleBlock is how many FP4 codes of a row share a scale in Dots.
const ScaleBlock = 16

// Dots is Out = X Wᵀ, for a W that is read from memory as it is stored, and decoded in registers.
// An element's bits do not depend on Rows, Count or its place among them.
type Dots struct {
	// X is Rows x Depth, with each row as Arrange leaves it. Out is Rows x Count.
	Rows, Count, Depth int
	X, Out             Matrix
	// Codes has the Count rows of W, Stride bytes apart, in FP32, BF16, FP8 or FP4. FP8 codes are finite.
	Format quant.Format
	Codes  []byte
	Stride int
	// Scales, optional and for FP4 alone, is E4M3, finite and not negative: one for each block of ScaleRows x ScaleBlock.
	Scales    []byte
	ScaleRows int
}

// decoding is how the routines read a format. An FP8 code, with its sign extended, is shifted left and masked:
// that is the FP16 of its value over factor. An FP4 code c looks up bytes in tables: for NEON, the low
// and the high one of the BF16 of 2c; for AVX2, 2c + 12.
type decoding struct {
	shift  int
	mask   uint32
	factor float32
	tables [3][16]byte
}

var decodings = [...]*decoding{
	quant.FP32: {factor: 1}, quant.BF16: {factor: 1},
	quant.E4M3: {shift: 7, mask: 0xBFFFBFFF, factor: 256}, quant.E5M2: {shift: 8, mask: 0xFFFFFFFF, factor: 1},
	quant.E2M1: fp4Decoding(quant.E2M1), quant.E1M2: fp4Decoding(quant.E1M2),
}

func fp4Decoding(format quant.Format) *decoding {
	d := &decoding{factor: 256 / 2} // the scales are read as E4M3 codes are
	for code := range d.tables[0] {
		doubled := 2 * format.Decode(uint32(code))
		d.tables[0][code], d.tables[1][code], d.tables[2][code] = byte(toBF16(doubled)), byte(toBF16(doubled)>>8), byte(doubled+12)
	}
	return d
}

// dotsRoutine is Dots for a fixed number of rows. Strides are in bytes.
type dotsRoutine = func(out, x *float32, codes, scales *byte, tables *[3][16]byte, outStride, xStride, stride, scaleStride, scaleStep, count, depth, shift int, mask uint32, factor float32)

// dotsRoutines are those for codes of one width, for one row of X and up. Their depth is a multiple of step.
type dotsRoutines struct {
	step   int
	byRows []dotsRoutine
}

var (
	dotsAVX2 = map[int]dotsRoutines{
		32: {32, []dotsRoutine{dots32x1AVX2, dots32x2AVX2, dots32x3AVX2}},
		16: {32, []dotsRoutine{dots16x1AVX2, dots16x2AVX2, dots16x3AVX2}},
		8:  {32, []dotsRoutine{dots8x1AVX2, dots8x2AVX2, dots8x3AVX2}},
		4:  {64, []dotsRoutine{dots4x1AVX2, dots4x2AVX2, dots4x3AVX2}},
	}
	dotsNEON = map[int]dotsRoutines{
		32: {16, []dotsRoutine{dots32NEON}}, 16: {16, []dotsRoutine{dots16NEON}},
		8: {16, []dotsRoutine{dots8NEON}}, 4: {32, []dotsRoutine{dots4NEON}},
	}
)

// Arrange rewrites a row of X as Dots takes it for a format's codes. With AVX2, FP4 is multiplied
// in integers: each value is rounded, by at most 2^-23 of the largest among its eight.
func Arrange(x []float32, format quant.Format) {
	if format.Bits() == 4 {
		digitsAVX2(x)
	}
}

// unitScales stand in for absent Scales.
var unitScales = [4]byte(slices.Repeat([]byte{byte(quant.E4M3.Encode(1))}, 4))

// Run computes the products.
func (d *Dots) Run() {
	done, routines := 0, dotsAVX2[d.Format.Bits()]
	if neon {
		routines = dotsNEON[d.Format.Bits()]
	}
	if avx2 || neon {
		done = d.Depth / routines.step * routines.step
	}
	if done > 0 {
		d.vector(routines.byRows, done)
	}
	for j := 0; j < d.Count && done < d.Depth; j++ {
		for i := range d.Rows {
			out := &d.Out.Data[i*d.Out.Stride+j]
			if done == 0 {
				*out = 0
			}
			*out += d.plain(d.X.Row(i, d.Depth), j, done)
		}
	}
}

func (d *Dots) across() int { return (d.Depth + ScaleBlock - 1) / ScaleBlock }

func (d *Dots) vector(byRows []dotsRoutine, depth int) {
	_, _ = d.X.Row(d.Rows-1, depth), d.Out.Row(d.Rows-1, d.Count)
	_ = d.Codes[(d.Count-1)*d.Stride+depth*d.Format.Bits()/8-1]
	// A call takes rows of W whose scales are evenly spaced. scaleStep is 0 where one scale serves a whole row.
	together, scales, scaleStride, scaleStep := d.Count, &unitScales[0], 0, 0
	if d.Scales != nil {
		_ = d.Scales[((d.Count-1)/d.ScaleRows+1)*d.across()-1]
		if scaleStep = 1; d.ScaleRows == 1 {
			scaleStride = d.across()
		} else {
			together = d.ScaleRows
		}
	}
	how := decodings[d.Format]
	for j := 0; j < d.Count; j += together {
		if d.Scales != nil {
			scales = &d.Scales[j/d.ScaleRows*d.across()]
		}
		for i := 0; i < d.Rows; i += len(byRows) {
			byRows[min(len(byRows), d.Rows-i)-1](&d.Out.Data[i*d.Out.Stride+j], &d.X.Data[i*d.X.Stride], &d.Codes[j*d.Stride], scales, &how.tables,
				4*d.Out.Stride, 4*d.X.Stride, d.Stride, scaleStride, scaleStep, min(together, d.Count-j), depth, how.shift, how.mask, how.factor)
		}
	}
}

// plain returns the sum of x times row j of W, from an element on.
func (d *Dots) plain(x []float32, j, first int) float32 {
	codes, total := d.Codes[j*d.Stride:], 0.0
	for ; first < len(x); first += ScaleBlock {
		var sum float32
		switch end := min(first+ScaleBlock, len(x)); d.Format.Bits() {
		case 32:
			for i, w := range backend.As[float32](codes)[first:end] {
				sum += w * x[first+i]
			}
		case 16:
			for i, code := range backend.As[uint16](codes)[first:end] {
				sum += fromBF16(code) * x[first+i]
			}
		case 8:
			for i, code := range codes[first:end] {
				sum += codecs[d.Format].values[code] * x[first+i]
			}
		default:
			for i := first; i < end; i++ {
				sum += codecs[d.Format].values[codes[i>>1]>>(i&1*4)&15] * x[i]
			}
		}
		if d.Scales != nil {
			sum *= codecs[quant.E4M3].values[d.Scales[j/d.ScaleRows*d.across()+first/ScaleBlock]]
		}
		total += float64(sum)
	}
	return float32(total)
}
