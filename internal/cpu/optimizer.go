package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
)

func (p *program) gradNorm(k *backend.GradNorm) {
	type piece struct{ codes, scale backend.Tensor }
	var pieces []piece
	for _, grad := range k.Grads {
		b := newBands(grad.Codes.Len(), 1, 1)
		for i := range b.count() {
			pieces = append(pieces, piece{b.at(i).of(column(grad.Codes)), grad.Scale})
		}
	}
	partial, buffer := p.scratch.temporary(quant.FP32, len(pieces), 1), p.scratch.local(bandSize)
	p.parallel(len(pieces), func(w worker, i int) {
		floats(partial)[i] = simd.Squares(dequantize(pieces[i].codes, pieces[i].scale, w.floats(buffer)), 0)
	})
	p.serial(func() {
		var squares float64
		for _, value := range floats(partial) {
			squares += float64(value)
		}
		reference.FinishGradNorm(k, squares, p.control())
	})
}

func (p *program) adamW(k *backend.AdamW) {
	first := len(p.steps)
	for _, t := range k.Tensors {
		p.scratch.restart()
		p.adamTensor(k, t)
		if t.Dense.Present() || t.Rows.Present() || t.Cols.Present() {
			p.scratch.restart()
			p.cast(&backend.Cast{Source: backend.ReadScaled(t.Weight), Dense: t.Dense, Rows: t.Rows, Cols: t.Cols}, false)
		}
	}
	for i, s := range p.steps[first:] {
		p.steps[first+i].task = func(w worker, i int) {
			if p.control().NonFinite == 0 {
				s.task(w, i)
			}
		}
	}
}

// state is a weight or a moment. Unless it is FP32, its new values wait in a
// temporary until their amax is known.
type state struct {
	backend.Packed
	values, amaxes backend.Tensor
}

func (p *program) adamTensor(k *backend.AdamW, t backend.AdamTensor) {
	rows, cols := t.Weight.Codes.Rows, t.Weight.Codes.Cols
	b := newBands(rows, cols, 1)
	var states [3]state
	for i, packed := range []backend.Packed{t.Weight, t.M, t.V} {
		if states[i] = (state{Packed: packed, values: packed.Codes}); packed.Codes.Format != quant.FP32 {
			states[i].values, states[i].amaxes = p.scratch.temporary(quant.FP32, rows, cols), p.scratch.temporary(quant.FP32, b.count(), 1)
		}
	}
	buffer, random := p.scratch.local(b.size()), p.scratch.local(backend.RoundUp(cols, 8)/2)
	p.eachBand(b, func(w worker, r band) {
		var values [len(states)][]float32
		for i := range states {
			s := &states[i]
			values[i] = dequantize(r.of(s.Codes), s.Scale, floats(r.of(s.values)))
		}
		control := p.control()
		rate := control.Rate * t.RateScale
		adam := simd.Adam{
			GradFactor: control.GradFactor, Beta1: k.Beta1, Beta2: k.Beta2, Correct2: control.Correct2, Epsilon: k.Epsilon,
			Shrink: 1 - float32(rate*t.Decay), Step: rate * control.Correct1,
		}
		adam.Update(values[0], values[1], values[2], dequantize(r.of(t.Grad.Codes), t.Grad.Scale, w.floats(buffer)))
		if t.Weight.Codes.Format == quant.FP16 {
			bits := backend.As[uint16](w.bytes(random))
			for row := range r.rows {
				simd.RandomBits(bits, k.Seed, t.Stream, control.Draw, r.first+row)
				weights := values[0][row*cols:][:cols]
				for col, weight := range weights {
					weights[col] = numeric.RoundToFP16Precision(weight, bits[col])
				}
			}
		}
		for i := range states {
			if amaxes := states[i].amaxes; amaxes.Present() {
				floats(amaxes)[r.index], _ = simd.Amax(values[i])
			}
		}
	})
	for _, s := range states {
		if s.amaxes.Present() {
			p.quantize(backend.Target{Packed: s.Packed}, view{tensor: s.values}, s.amaxes)
		}
	}
}
