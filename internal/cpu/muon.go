package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
)

func (p *program) momentum(k *backend.Momentum) {
	eachUnlessSkipped(p, k.Tensors, func(t backend.MomentumTensor) {
		b := bandsOf(t.M)
		squares := p.scratch.temporary(quant.FP32, b.count(), 1)
		gradRoom, directionRoom := p.scratch.local(b.size()), p.scratch.local(b.size())
		if t.X.Len() > t.M.Codes.Len() {
			p.serial(func() { clear(backend.Elements[byte](t.X)) })
		}
		p.updateStates([]backend.Packed{t.M}, func(w worker, r band, values stateValues) {
			m := values[0]
			fresh, u := w.floats(gradRoom)[:len(m)], w.floats(directionRoom)[:len(m)]
			simd.Scale(fresh, dequantize(r.of(t.Grad.Codes), t.Grad.Scale, fresh), p.control().GradFactor)
			simd.Scale(fresh, fresh, 1-k.Beta)
			simd.Scale(m, m, k.Beta)
			simd.Add(m, m, fresh)
			simd.Scale(u, m, k.Beta)
			simd.Add(u, u, fresh)
			simd.RoundBF16(u, u)
			floats(squares)[r.index] = simd.Squares(u, 0)
			simd.Store(storedAt(t.X, r.first, 0), simd.Matrix{Data: u, Stride: b.cols}, r.rows, b.cols)
		})
		p.divideByNorm(t.X, squares)
	})
}

// divideByNorm finishes a Momentum's x, given partial sums of its squares.
func (p *program) divideByNorm(x, squares backend.Tensor) {
	// No quotient of two 8-bit significands is near enough a tie for the inverse's error to show in BF16.
	inverse := p.scratch.temporary(quant.FP32, 1, 1)
	p.serial(func() { floats(inverse)[0] = 1 / reference.MuonNorm(sumOfParts(squares)) })
	b := newBands(x.Len(), 1, 1)
	buffer := p.scratch.local(b.size())
	p.eachBand(b, func(w worker, r band) {
		part := r.of(column(x))
		values := read(part, w.floats(buffer))
		simd.Scale(values, values, floats(inverse)[0])
		write(part, values)
	})
}

func (p *program) muon(k *backend.Muon) {
	eachUnlessSkipped(p, k.Tensors, func(t backend.MuonTensor) {
		b := bandsOf(t.Weight)
		buffer := p.scratch.local(b.size())
		p.updateWeight(t.WeightUpdate, k.Seed, nil, func(w worker, r band, values stateValues) {
			weights := values[0]
			x := w.floats(buffer)[:len(weights)]
			view{tensor: t.X}.load(simd.Matrix{Data: x, Stride: b.cols}, r.first, 0, r.rows, b.cols)
			rate, shrink := p.rates(t.WeightUpdate)
			simd.Scale(x, x, -rate*t.Gain)
			simd.Scale(weights, weights, shrink)
			simd.Add(weights, weights, x)
		})
	})
}
