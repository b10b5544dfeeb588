package cpu

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

func (p *program) widen(k *backend.Widen) {
	codes := k.In.Codes
	b, in := newBands(codes.Rows, codes.Cols, 1), p.newDecoder(k.In)
	if k.Unscaled && codes.Format.Bits() == 8 && !k.In.BlockScales.Present() && k.Out.Format == quant.BF16 {
		p.eachBand(b, func(_ worker, r band) {
			simd.WidenFP8(backend.Elements[uint16](r.of(k.Out)), backend.Elements[byte](r.of(codes)), codes.Format)
		})
		return
	}
	buffer := p.scratch.local(b.size())
	p.eachBand(b, func(w worker, r band) {
		x := room(r.of(k.Out), w.floats(buffer))
		in.decode(w, x, r)
		scale := scaleOf(k.In.Scale)
		if k.Unscaled {
			scale = 1
		}
		if k.In.OutlierValues.Present() {
			simd.ScaleWithin(x, x, scale, math.MaxFloat32)
			residualOf(k.In).addToBand(x, r, codes.Cols, k.In.Spec.Block)
			scale = 1
		}
		simd.ScaleWithin(x, x, scale, k.Out.Format.Max())
		write(r.of(k.Out), x)
	})
}

// decoder reads a matrix in any format.
type decoder struct {
	codes  backend.Tensor
	scales *scaleReader
}

func (p *program) newDecoder(packed backend.Packed) decoder {
	return decoder{packed.Codes, p.newScaleReader(packed)}
}

// decode fills x with a band's codes times their block scales.
func (d decoder) decode(w worker, x []float32, r band) {
	switch codes := d.codes; {
	case codes.Format == quant.FP32 || codes.Format == quant.BF16:
		simd.Load(simd.Matrix{Data: x}, storedAt(codes, r.first, 0), 1, r.rows*codes.Cols)
	case !d.scales.scales.Present() && 8*codes.RowSize() == codes.Cols*codes.Format.Bits():
		simd.Decode(x[:r.rows*codes.Cols], backend.Elements[byte](r.of(codes)), 1, codes.Format)
	default:
		d.decodeColumns(w, x, r, 0, codes.Cols)
	}
}

// decodeColumns is decode for count columns of FP8 or FP4, from one at which a block starts.
func (d decoder) decodeColumns(w worker, x []float32, r band, first, count int) {
	format, scales := d.codes.Format, d.scales
	bytes, rowSize := backend.Elements[byte](r.of(d.codes))[first*format.Bits()/8:], d.codes.RowSize()
	var vector []float32
	for i := range r.rows {
		row, values := r.first+i, x[i*count:][:count]
		if scales.across == 1 {
			simd.Decode(values, bytes[i*rowSize:], scales.blocks(w, row, 0, 1)[0], format)
			continue
		}
		if i == 0 || row%scales.height == 0 {
			vector = scales.columns(w, row, first, count)
		}
		simd.Decode(values, bytes[i*rowSize:], 1, format)
		simd.Multiply(values, values, vector)
	}
}

// dequantize returns the values of some codes that are FP32, or else share one scale.
func dequantize(codes, scale backend.Tensor, buffer []float32) []float32 {
	values := read(codes, buffer)
	if codes.Format != quant.FP32 {
		simd.ScaleWithin(values, values, scaleOf(scale), math.MaxFloat32)
	}
	return values
}

// addFP8 is fp8.Add. It computes the totals twice, for their amax and for their
// codes, instead of keeping them.
func (p *program) addFP8(k *backend.AddFP8) {
	codes, addend := column(k.Sum.Codes), column(k.Addend)
	b := newBands(codes.Rows, 1, 1)
	amaxes := p.scratch.temporary(quant.FP32, b.count(), 1)
	totals, spare := p.scratch.local(b.size()), p.scratch.local(b.size())
	total := func(w worker, r band, old float32) []float32 {
		x := w.floats(totals)[:r.rows]
		simd.Decode(x, backend.Elements[byte](r.of(codes)), old, codes.Format)
		roundTo(x, addend.Format, w.bytes(spare))
		simd.Add(x, x, read(r.of(addend), w.floats(spare)))
		roundTo(x, addend.Format, w.bytes(spare))
		return x
	}
	p.eachBand(b, func(w worker, r band) {
		var finite bool
		if floats(amaxes)[r.index], finite = simd.Amax(total(w, r, scaleOf(k.Sum.Scale))); !finite {
			p.flagNonFinite()
		}
	})
	var old, factor float32
	p.serial(func() {
		stored, amax := floats(k.Sum.Scale), numeric.Amax(floats(amaxes))
		old, factor = stored[0], 1/stored[0]
		if amax > 0 && numeric.Finite(amax) {
			factor = numeric.Scale(amax, codes.Format.Max(), 0, true)
		}
		if stored[0], stored[1] = 1/factor, amax; !numeric.Finite(factor) {
			p.flagNonFinite()
		}
	})
	p.eachBand(b, func(w worker, r band) {
		simd.Encode(backend.Elements[byte](r.of(codes)), total(w, r, old), factor, codes.Format)
	})
}

// roundTo rounds x to FP32, BF16 or FP16. codes is room for the last.
func roundTo(x []float32, format quant.Format, codes []byte) {
	switch format {
	case quant.BF16:
		simd.RoundBF16(x, x)
	case quant.FP16:
		simd.Encode(codes, x, 1, format)
		simd.Decode(x, codes, 1, format)
	default:
	}
}
