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
	p.serial(func() { reference.FinishGradNorm(k, sumOfParts(partial), p.control()) })
}

// sumOfParts adds up the bands' partial sums, in order.
func sumOfParts(partial backend.Tensor) (sum float64) {
	for _, value := range floats(partial) {
		sum += float64(value)
	}
	return sum
}

func (p *program) adamW(k *backend.AdamW) {
	eachUnlessSkipped(p, k.Tensors, func(t backend.AdamTensor) {
		buffer := p.scratch.local(bandsOf(t.Weight).size())
		p.updateWeight(t.WeightUpdate, k.Seed, []backend.Packed{t.M, t.V}, func(w worker, r band, values stateValues) {
			control := p.control()
			rate, shrink := p.rates(t.WeightUpdate)
			adam := simd.Adam{
				GradFactor: control.GradFactor, Beta1: k.Beta1, Beta2: k.Beta2, Correct2: control.Correct2, Epsilon: k.Epsilon,
				Shrink: shrink, Step: rate * control.Correct1,
			}
			adam.Update(values[0], values[1], values[2], dequantize(r.of(t.Grad.Codes), t.Grad.Scale, w.floats(buffer)))
		})
	})
}

// eachUnlessSkipped plans each tensor's steps, which do nothing if Control.NonFinite is set.
func eachUnlessSkipped[T any](p *program, tensors []T, plan func(T)) {
	first := len(p.steps)
	for _, t := range tensors {
		p.scratch.restart()
		plan(t)
	}
	for i, s := range p.steps[first:] {
		p.steps[first+i].task = func(w worker, i int) {
			if p.control().NonFinite == 0 {
				s.task(w, i)
			}
		}
	}
}

// rates returns a weight's learning rate in this step, and the factor that decays it.
func (p *program) rates(t backend.WeightUpdate) (rate, shrink float32) {
	rate = p.control().Rate * t.RateScale
	return rate, 1 - float32(rate*t.Decay)
}

// updateWeight is updateStates for a weight and then its moments. It also writes the copies.
func (p *program) updateWeight(t backend.WeightUpdate, seed uint64, moments []backend.Packed, change func(worker, band, stateValues)) {
	cols := t.Weight.Codes.Cols
	random := p.scratch.local(backend.RoundUp(cols, 8) / 2)
	var dense backend.Tensor // a copy that can be written while the band is at hand
	if t.Weight.Codes.Format == quant.FP32 {
		dense, t.Dense = t.Dense, dense
	}
	p.updateStates(append([]backend.Packed{t.Weight}, moments...), func(w worker, r band, values stateValues) {
		if change(w, r, values); dense.Present() {
			write(r.of(dense), values[0])
		}
		if t.Weight.Codes.Format != quant.FP16 {
			return
		}
		bits := backend.As[uint16](w.bytes(random))
		for row := range r.rows {
			simd.RandomBits(bits, seed, t.Stream, p.control().Draw, r.first+row)
			weights := values[0][row*cols:][:cols]
			for col, weight := range weights {
				weights[col] = numeric.RoundToFP16Precision(weight, bits[col])
			}
		}
	})
	if t.Dense.Present() || t.Rows.Present() || t.Cols.Present() {
		p.scratch.restart()
		p.cast(t.Copies(), false)
	}
}

// state is a weight or a moment. Unless it is FP32, its new values wait in a
// temporary until their amax is known.
type state struct {
	backend.Packed
	values, amaxes backend.Tensor
}

// stateValues has one band of each state.
type stateValues [3][]float32

func bandsOf(p backend.Packed) bands { return newBands(p.Codes.Rows, p.Codes.Cols, 1) }

// updateStates has change rewrite tensors of one shape, a band at a time, and stores them again.
func (p *program) updateStates(stored []backend.Packed, change func(worker, band, stateValues)) {
	b, states := bandsOf(stored[0]), make([]state, len(stored))
	for i, packed := range stored {
		if states[i] = (state{Packed: packed, values: packed.Codes}); packed.Codes.Format != quant.FP32 {
			states[i].values, states[i].amaxes = p.scratch.temporary(quant.FP32, b.rows, b.cols), p.scratch.temporary(quant.FP32, b.count(), 1)
		}
	}
	p.eachBand(b, func(w worker, r band) {
		var values stateValues
		for i := range states {
			s := &states[i]
			values[i] = dequantize(r.of(s.Codes), s.Scale, floats(r.of(s.values)))
		}
		change(w, r, values)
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
