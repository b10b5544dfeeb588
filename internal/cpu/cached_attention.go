package cpu

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
)

func (p *program) cachedAttention(k *backend.CachedAttention) {
	a, buffer := k.Attention(p.scratch.temporary), p.scratch.local(k.QKV.Cols)
	rotated := k.Out.Cols + k.Keys.Cols
	p.eachBand(newBands(k.QKV.Rows, k.QKV.Cols, 1), func(w worker, r band) {
		for row := r.first; row < r.first+r.rows; row++ {
			position, cached := k.Place(row)
			x := loadRow(k.QKV, row, w.floats(buffer))
			if k.Cosines.Present() {
				reference.Rotate(x[:rotated], floats(k.Cosines.Slice(position, 1)), floats(k.Sines.Slice(position, 1)))
			}
			write(a.Q.Slice(row, 1), x)
			write(k.Keys.Slice(cached, 1), x[k.Out.Cols:])
			write(k.Values.Slice(cached, 1), x[rotated:])
		}
	})
	if a.Shape().Queries == 1 {
		p.attendOnce(a)
	} else {
		p.attention(a)
	}
}

// attendOnce is attention for one query a sequence, which would fill one lane of a panel. It writes
// no LogSumExp. A task takes the heads of a group together, and reads their keys and values where they lie.
func (p *program) attendOnce(a *backend.Attention) {
	const run = 64 // of values, which stay in the L1 cache
	shape := a.Shape()
	heads, width, padded := shape.Group, shape.Width, backend.RoundUp(shape.Width, simd.Panel)
	if a.Batch*a.Heads/heads < p.engine.threads {
		heads = 1
	}
	q, scores := p.scratch.local(heads*width), p.scratch.local(heads*shape.Keys)
	values, sums := p.scratch.local(run*padded), p.scratch.local(heads*padded)
	p.parallel(a.Batch*a.Heads/heads, func(w worker, task int) {
		sequence, head := task*heads/a.Heads, task*heads%a.Heads
		length, first, col := a.Length(sequence), sequence*shape.Keys, head/shape.Group*width
		view{tensor: a.Q.Tensor}.load(w.matrix(q, 0), sequence, head*width, 1, heads*width)
		keys, weights := storedAt(a.K.Tensor, first, col), w.matrix(scores, shape.Keys)
		dots := simd.Dots{Rows: heads, Count: length, Depth: width, X: w.matrix(q, width), Out: weights, Format: a.K.Format, Codes: keys.Bytes, Stride: keys.Stride}
		dots.Run()
		for i := range heads {
			x := weights.Row(i, length)
			simd.Scale(x, x, float32(1/math.Sqrt(float64(width))))
			simd.Scale(x, x, 1/simd.Exp(x, x, simd.Max(x)))
		}
		product := simd.Product{Rows: heads, Panels: padded / simd.Panel, C: w.matrix(sums, padded), AStep: 1, BPanel: simd.Panel, Alpha: 1}
		for key := 0; key < length; key += run {
			product.Depth, product.A = min(run, length-key), weights.From(0, key)
			if a.V.Format == quant.FP32 && width == padded {
				product.B = matrixOf(a.V.Tensor).From(first+key, col)
			} else {
				product.B = w.matrix(values, padded)
				view{tensor: a.V.Tensor}.load(product.B, first+key, col, product.Depth, width)
			}
			product.Run()
			product.Addend = product.C
		}
		out := storedAt(a.Out, sequence, head*width)
		out.Stride /= a.Heads
		simd.Store(out, product.C, heads, width)
	})
}
