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
		squares := p.scratch.temporary(quant.FP32, len(t.Parts), b.count())
		gradRoom, directionRoom := p.scratch.local(b.size()), p.scratch.local(b.size())
		for _, part := range t.Parts {
			if part.X.Len() > part.Rows*b.cols {
				p.serial(func() { clear(backend.Elements[byte](part.X)) })
			}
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
			for i, part := range t.Parts {
				sum := &floats(squares)[i*b.count()+r.index]
				*sum = 0
				if first, rows := overlap(r, part); rows > 0 {
					own := u[(first-r.first)*b.cols:][:rows*b.cols]
					*sum = simd.Squares(own, 0)
					simd.Store(storedAt(part.X, first-part.First, 0), simd.Matrix{Data: own, Stride: b.cols}, rows, b.cols)
				}
			}
		})
		for i, part := range t.Parts {
			p.divideByNorm(part.X, squares.Slice(i, 1))
		}
	})
}

// overlap returns the weight's rows that are in both.
func overlap(r band, part backend.MuonPart) (first, rows int) {
	first = max(r.first, part.First)
	return first, min(r.first+r.rows, part.First+part.Rows) - first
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
			rate, shrink := p.rates(t.WeightUpdate)
			for _, part := range t.Parts {
				if first, rows := overlap(r, part); rows > 0 {
					own := x[(first-r.first)*b.cols:][:rows*b.cols]
					view{tensor: part.X}.load(simd.Matrix{Data: own, Stride: b.cols}, first-part.First, 0, rows, b.cols)
					simd.Scale(own, own, -rate*part.Gain)
				}
			}
			simd.Scale(weights, weights, shrink)
			simd.Add(weights, weights, x)
		})
	})
}
