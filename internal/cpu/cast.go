package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// cast evaluates the source once, for Dense, the column sums and the amax, and then
// quantizes the result for each target. flags is whether it may set NonFinite.
func (p *program) cast(k *backend.Cast, flags bool) {
	if !k.Rows.Present() && !k.Cols.Present() && !k.ColumnSums.Present() && !k.Source.Norm.Present() {
		// Rows mean nothing here, and may be too few to share out.
		flat := &backend.Cast{Source: k.Source, Dense: column(k.Dense)}
		flat.Source.Rows, flat.Source.Cols, k = k.Source.Len(), 1, flat
	}
	x := k.Source
	b := newBands(x.Rows, x.Cols, 1)
	if k.ColumnSums.Present() {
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
		switch stored, ok := x.Tensor(); {
		case ok:
			result = stored
		case k.Dense.Present() && holds(k.Dense.Format, k.Source.Format):
			result = k.Dense
		default:
			result = p.scratch.temporary(k.Source.Format, x.Rows, x.Cols)
			outputs = append(outputs, result)
		}
	}
	s := p.newSource(x, !quantizes && !k.ColumnSums.Present() && k.Dense.Format == quant.BF16)
	buffer := p.scratch.local(b.size())
	p.eachBand(b, func(w worker, r band) {
		dst := w.floats(buffer)
		if len(outputs) > 0 {
			dst = room(r.of(outputs[0]), dst)
		}
		values := s.evaluate(w, r.first*x.Cols, dst[:r.rows*x.Cols])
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
