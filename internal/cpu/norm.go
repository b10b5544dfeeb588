package cpu

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// affine is a norm's gain and bias, with its defaults and its zero-centring applied.
type affine struct{ gamma, beta backend.Tensor }

func (p *program) newAffine(n backend.Norm) affine {
	a := affine{n.Gamma, n.Beta}
	if n.ZeroCentered {
		a.gamma = p.scratch.temporary(quant.FP32, 1, n.Gamma.Len())
		p.serial(func() {
			gains := floats(a.gamma)
			for i, gamma := range floats(n.Gamma) {
				gains[i] = gamma + 1
			}
		})
	}
	if !n.Beta.Present() {
		a.beta = p.scratch.temporary(quant.FP32, 1, n.Gamma.Len())
		p.serial(func() { clear(floats(a.beta)) })
	}
	return a
}

func statsOf(n backend.Norm, r band) []simd.Stats {
	return backend.Elements[simd.Stats](n.Stats)[r.first:][:r.rows]
}

// normalize computes a band of the norm, and writes its statistics.
func (a affine) normalize(dst, x []float32, n backend.Norm, r band) {
	gamma, beta, stats := floats(a.gamma), floats(a.beta), statsOf(n, r)
	cols := len(gamma)
	// Each pass covers all rows before the next begins, so that their sums overlap in time.
	for i := range stats {
		if stats[i].Mean = 0; !n.RMS {
			stats[i].Mean = simd.Sum(x[i*cols:][:cols]) / float32(cols)
		}
	}
	for i := range stats {
		variance := simd.Squares(x[i*cols:][:cols], stats[i].Mean) / float32(cols)
		stats[i].Rstd = 1 / float32(math.Sqrt(float64(variance+n.Epsilon)))
	}
	for i, s := range stats {
		simd.Normalize(dst[i*cols:][:cols], x[i*cols:], gamma, beta, s)
	}
}

func (p *program) normBackward(k *backend.NormBackward) {
	cols := k.X.Cols
	b, a := newBands(k.X.Rows, cols, tallBand), p.newAffine(k.Norm)
	partialGamma, partialBeta := p.scratch.temporary(quant.FP32, b.count(), cols), p.scratch.temporary(quant.FP32, b.count(), cols)
	xBuffer, dzBuffer := p.scratch.local(b.size()), p.scratch.local(b.size())
	p.eachBand(b, func(w worker, r band) {
		x, dz, gamma := read(r.of(k.X), w.floats(xBuffer)), read(r.of(k.DZ), w.floats(dzBuffer)), floats(a.gamma)
		dGamma, dBeta := floats(partialGamma.Slice(r.index, 1)), floats(partialBeta.Slice(r.index, 1))
		clear(dGamma)
		clear(dBeta)
		dx := w.floats(xBuffer)[:len(x)]
		for i, stats := range statsOf(k.Norm, r) {
			at := i * cols
			meanU, meanUH := simd.NormSums(dGamma, dBeta, x[at:], dz[at:], gamma, stats)
			if k.Norm.RMS {
				meanU = 0
			}
			if k.DX.Present() {
				simd.NormGrad(dx[at:][:cols], x[at:], dz[at:], gamma, stats, meanU, meanUH)
			}
		}
		if !k.DX.Present() {
			return
		}
		if k.Addend.Present() {
			simd.Add(dx, dx, read(r.of(k.Addend), w.floats(dzBuffer)))
		}
		write(r.of(k.DX), dx)
	})
	p.sumRows(k.DGamma, partialGamma)
	p.sumRows(k.DBeta, partialBeta)
}
