package cpu

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// fitter is numeric.FitScale for all the blocks of a band at once. It transposes them,
// so that a vector holds one element of each of several blocks.
type fitter struct {
	*quantizer
	padded, transposed, targets, codes         span
	usual, best, least, encode, decode, errors span
	halves                                     [2]span
	// factors has numeric.TwoLevelFactor of each scale's code, once the tensor's scale is known.
	factors [128]float32
}

func (p *program) newFitter(q *quantizer, b bands) *fitter {
	f, blocks := &fitter{quantizer: q}, b.height*q.across
	for _, s := range []*span{&f.padded, &f.transposed, &f.targets} {
		*s = p.scratch.local(blocks * f.width)
	}
	for _, s := range []*span{&f.codes, &f.usual, &f.best, &f.least, &f.encode, &f.decode, &f.errors, &f.halves[0], &f.halves[1]} {
		*s = p.scratch.local(blocks)
	}
	p.serial(func() {
		for code := range f.factors {
			f.factors[code] = numeric.TwoLevelFactor(quant.E4M3.Decode(uint32(code)), q.factor)
		}
	})
	return f
}

// fit stores the scales of a band's blocks, and returns the factors for their values.
func (f *fitter) fit(w worker, r band, m simd.Matrix) []float32 {
	blocks := r.rows * f.across
	vector := func(s span) []float32 { return w.floats(s)[:blocks] }
	x, targets := f.transpose(w, r, m), w.matrix(f.targets, blocks)
	simd.Scale(targets.Data[:len(x.Data)], x.Data, -f.factor)

	amaxes, usual, best, least := vector(f.errors), w.bytes(f.usual)[:blocks], w.bytes(f.best)[:blocks], vector(f.least)
	clear(amaxes)
	for i := range f.width {
		simd.Raise(amaxes, x.Row(i, blocks))
	}
	simd.Encode(usual, amaxes, f.factor*(1/f.Spec.Format.Max()), quant.E4M3)
	copy(best, usual)
	for i := range least {
		least[i] = float32(math.Inf(1))
	}
	encode, decode, values := vector(f.encode), vector(f.decode), scaleValues[quant.E4M3]
	for places := -numeric.FitBelow; places <= numeric.FitAbove; places++ {
		for i, code := range usual {
			candidate := numeric.FitCandidate(uint32(code), places)
			encode[i], decode[i] = f.factors[candidate], values[candidate]
		}
		for i, total := range f.squaredErrors(w, x, targets, encode, decode) {
			if total < least[i] {
				best[i], least[i] = byte(numeric.FitCandidate(uint32(usual[i]), places)), total
			}
		}
	}
	copy(backend.Elements[byte](r.of(f.BlockScales)), best)
	for i, code := range best {
		encode[i] = f.factors[code]
	}
	return encode
}

// transpose returns a band with a block in each column.
func (f *fitter) transpose(w worker, r band, m simd.Matrix) simd.Matrix {
	blocks, width := r.rows*f.across, f.across*f.width
	padded, transposed := w.matrix(f.padded, width), w.matrix(f.transposed, blocks)
	for row := range r.rows {
		to := padded.Row(row, width)
		clear(to[copy(to, m.Row(row, f.cols)):])
	}
	simd.Transpose(transposed, simd.Stored{Bytes: w.bytes(f.padded), Stride: 4 * f.width}, blocks, f.width)
	transposed.Data = transposed.Data[:blocks*f.width]
	return transposed
}

// squaredErrors returns each block's under one candidate. targets holds -x * global.
func (f *fitter) squaredErrors(w worker, x, targets simd.Matrix, encode, decode []float32) []float32 {
	blocks := len(encode)
	y, halves := w.floats(f.errors)[:blocks], [2][]float32{w.floats(f.halves[0])[:blocks], w.floats(f.halves[1])[:blocks]}
	clear(halves[0])
	clear(halves[1])
	for i := range f.width {
		simd.Multiply(y, x.Row(i, blocks), encode)
		simd.Encode(w.bytes(f.codes), y, 1, f.Spec.Format)
		simd.Decode(y, w.bytes(f.codes), 1, f.Spec.Format)
		simd.Multiply(y, y, decode)
		simd.Add(y, y, targets.Row(i, blocks))
		simd.Multiply(y, y, y)
		half := halves[i/numeric.FitRun]
		simd.Add(half, half, y)
	}
	simd.Add(y, halves[0], halves[1])
	return y
}
