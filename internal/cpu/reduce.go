package cpu

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// reduce cuts a long axis into parts, and then reduces their results in turn.
func (p *program) reduce(k *backend.Reduce) {
	for k != nil {
		if k.Down {
			k = p.reduceDown(k)
		} else {
			k = p.reduceAcross(k)
		}
	}
}

// reduceAcross gives a task a band of short rows, or a part of a long one.
func (p *program) reduceAcross(k *backend.Reduce) *backend.Reduce {
	cols := k.Source.Cols
	b, parts := newBands(k.Source.Rows, cols, 1), ceilDiv(cols, bandSize)
	partial, rest := k.InParts(parts, p.scratch.temporary)
	s, buffer, total := p.newSource(k.Source, false), p.scratch.local(min(b.size(), bandSize)), simd.Sum
	if k.Max {
		total = largest
	}
	p.parallel(b.count()*parts, func(w worker, i int) {
		r, col := b.at(i/parts), i%parts*bandSize
		length := min(bandSize, cols-col)
		values := s.evaluate(w, r.first*cols+col, w.floats(buffer)[:r.rows*length])
		for row := range r.rows {
			floats(partial)[(r.first+row)*parts+i%parts] = total(values[row*length:][:length])
		}
	})
	return rest
}

// largest keeps NaN, which a sum finds quickly.
func largest(x []float32) float32 {
	if sum := simd.Sum(x); sum != sum {
		return slices.Max(x)
	}
	return simd.Max(x)
}

func greater(dst, x, y []float32) {
	for i := range dst {
		dst[i] = max(x[i], y[i])
	}
}

// reduceDown gives a task a band of narrow rows, or a strip of some wide ones.
func (p *program) reduceDown(k *backend.Reduce) *backend.Reduce {
	const height = 64
	cols := k.Source.Cols
	b, across, atOnce := bands{k.Source.Rows, cols, height}, ceilDiv(cols, strip), 1
	if across == 1 {
		atOnce = height
	}
	partial, rest := k.InParts(b.count(), p.scratch.temporary)
	s, buffer, combine := p.newSource(k.Source, false), p.scratch.local(atOnce*min(cols, strip)), simd.Add
	if k.Max {
		combine = greater
	}
	p.parallel(b.count()*across, func(w worker, i int) {
		r, col := b.at(i/across), i%across*strip
		total := floats(partial)[r.index*cols+col:][:min(strip, cols-col)]
		for row := 0; row < r.rows; row += atOnce {
			values := s.evaluate(w, (r.first+row)*cols+col, w.floats(buffer)[:min(atOnce, r.rows)*len(total)])
			if row == 0 {
				values = values[copy(total, values):]
			}
			for one := range slices.Chunk(values, len(total)) {
				combine(total, total, one)
			}
		}
	})
	return rest
}

func (p *program) scatter(k *backend.Scatter) {
	b, out, stride := newBands(k.Source.Len(), 1, 1), column(k.Out.Tensor), k.Out.Layout.Inner().Stride
	s, buffer := p.newSource(k.Source, out.Format == quant.BF16), p.scratch.local(b.size())
	p.eachBand(b, func(w worker, r band) {
		values := s.evaluate(w, r.first, w.floats(buffer)[:r.rows])
		eachRun(k.Out.Layout, r.first, r.rows, func(at, place, length int) {
			if stride == 1 {
				write(out.Slice(place, length), values[at:])
				return
			}
			to := storedAt(out, place, 0)
			to.Stride *= stride
			simd.Store(to, simd.Matrix{Data: values[at:], Stride: 1}, length, 1)
		})
	})
}
