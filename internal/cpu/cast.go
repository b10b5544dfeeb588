package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// cast evaluates the source once, for Dense, the column sums and the amax, and then
// quantizes the result for each target. flags is whether it may set NonFinite.
func (p *program) cast(k *backend.Cast, flags bool) {
	x := k.Source.X
	b := newBands(x.Rows, x.Cols, 1)
	// GELU's last bit depends on whether a vector holds the element, so only the last
	// band may end within one, whichever outputs are wanted.
	if k.ColumnSums.Present() || x.Cols%simd.Lanes != 0 {
		b = newBands(x.Rows, x.Cols, tallBand)
	}
	var partialSums, amaxes, result backend.Tensor
	if k.ColumnSums.Present() {
		partialSums = p.scratch.temporary(quant.FP32, b.count(), x.Cols)
	}
	var outputs []backend.Tensor
	if k.Dense.Present() {
		outputs = append(outputs, k.Dense)
	}
	quantizes := k.Rows.Present() || k.Cols.Present()
	if quantizes {
		amaxes = p.scratch.temporary(quant.FP32, b.count(), 1)
		switch {
		case isStored(k.Source):
			result = x
		case k.Dense.Present() && holds(k.Dense.Format, k.Source.Format):
			result = k.Dense
		default:
			result = p.scratch.temporary(k.Source.Format, x.Rows, x.Cols)
			outputs = append(outputs, result)
		}
	}
	s := p.newSource(k.Source, b)
	if !quantizes && !k.ColumnSums.Present() && k.Dense.Format == quant.BF16 {
		s.rounds = false // storing does
	}
	buffer := p.scratch.local(b.size())
	p.eachBand(b, func(w worker, r band) {
		dst := w.floats(buffer)
		if len(outputs) > 0 {
			dst = room(r.of(outputs[0]), dst)
		}
		values := s.evaluate(w, r, dst)
		for _, output := range outputs {
			write(r.of(output), values)
		}
		if partialSums.Present() {
			sums := floats(partialSums.Slice(r.index, 1))
			clear(sums)
			addRows(sums, simd.Matrix{Data: values, Stride: x.Cols}, r.rows)
		}
		if quantizes {
			var finite bool
			if floats(amaxes)[r.index], finite = simd.Amax(values); !finite && flags {
				p.flagNonFinite()
			}
		}
	})
	p.sumRows(k.ColumnSums, partialSums)
	if k.Rows.Present() {
		p.quantize(k.Rows, view{tensor: result}, amaxes)
	}
	if k.Cols.Present() {
		p.quantize(k.Cols, view{tensor: result, transposed: true}, amaxes)
	}
}

// holds reports whether a format, FP32 or BF16, has every value of another.
func holds(format, other quant.Format) bool { return format == quant.FP32 || format == other }

// isStored reports whether a source's values are those of X as it stands.
func isStored(s backend.Source) bool {
	return s.Op == backend.Identity && !s.Scale.Present() && s.X.Format != quant.FP16 && holds(s.Format, s.X.Format)
}

// source evaluates a backend.Source, a band at a time.
type source struct {
	backend.Source
	rounds bool
	x, y   span
	affine affine
}

func (p *program) newSource(s backend.Source, b bands) *source {
	planned := &source{Source: s, rounds: s.Format == quant.BF16 && !isStored(s), x: p.scratch.local(b.size())}
	if s.Y.Present() {
		planned.y = p.scratch.local(b.size())
	}
	if s.Op == backend.Normalize {
		planned.affine = p.newAffine(s.Norm)
	}
	return planned
}

// evaluate returns a band's values, in dst unless they need no computing. dst may be
// the band's own memory in X or Y.
func (s *source) evaluate(w worker, r band, dst []float32) []float32 {
	x := read(r.of(s.X), w.floats(s.x))
	dst = dst[:len(x)]
	if s.Scale.Present() {
		scaled := w.floats(s.x)[:len(x)]
		simd.Scale(scaled, x, scaleOf(s.Scale))
		x = scaled
	}
	result := dst
	switch s.Op {
	case backend.Identity:
		result = x
	case backend.Add:
		simd.Add(dst, x, read(r.of(s.Y), w.floats(s.y)))
	case backend.GELU:
		simd.GELU(dst, x)
	case backend.GELUGrad:
		simd.GELUGrad(dst, x, read(r.of(s.Y), w.floats(s.y)))
	case backend.Normalize:
		s.affine.normalize(dst, x, s.Norm, r)
	}
	if s.rounds {
		simd.RoundBF16(dst, result)
		return dst
	}
	return result
}
