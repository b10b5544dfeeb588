package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// dotsBand is the most bytes of B that a task takes: they stay in L2 for each group of A's rows.
const dotsBand = 192 << 10

// fewRows multiplies each band of B, as it is stored, by all of A. So B crosses memory once.
func (p *program) fewRows(k *backend.MatMul) {
	a, b := k.A.Codes, k.B.Codes
	height := min(dotsBand/b.RowSize(), ceilDiv(b.Rows, 2*p.engine.threads))
	all := bands{b.Rows, b.Cols, backend.RoundUp(max(height, 1), simd.ScaleBlock)}
	format, multiply := b.Format, p.dotsInRegisters(k.B.Packed)
	if multiply == nil {
		format, multiply = quant.FP32, p.dotsInCache(k.B.Packed)
	}
	x, growths := a, backend.Tensor{}
	if a.Format != quant.FP32 || format.Bits() == 4 {
		x, growths = p.stageRows(a, format)
	}
	sums, spare := p.scratch.local(a.Rows*all.height), p.scratch.local(all.height)
	p.eachBand(all, func(w worker, r band) {
		d := simd.Dots{Rows: a.Rows, Count: r.rows, Depth: a.Cols, X: matrixOf(x), Out: w.matrix(sums, all.height), Format: format}
		multiply(w, d, r)
		for row := range a.Rows {
			values := d.Out.Row(row, r.rows)
			simd.Scale(values, values, scaleOf(k.A.Scale)*scaleOf(k.B.Scale))
			if growths.Present() {
				simd.Scale(values, values, floats(growths)[row])
			}
			for _, term := range []backend.Tensor{k.Bias, k.Addend} {
				if term.Present() {
					view{tensor: term}.load(w.matrix(spare, 0), row%term.Rows, r.first, 1, r.rows)
					simd.Add(values, values, w.floats(spare))
				}
			}
		}
		simd.Store(storedAt(k.Out, 0, r.first), d.Out, a.Rows, r.rows)
	})
}

// stageRows returns a in FP32, arranged for codes in a format, and what must multiply each row's sums.
func (p *program) stageRows(a backend.Tensor, format quant.Format) (x, growths backend.Tensor) {
	x, growths = p.scratch.temporary(quant.FP32, a.Rows, a.Cols), p.scratch.temporary(quant.FP32, a.Rows, 1)
	p.eachBand(newBands(a.Rows, a.Cols, 1), func(_ worker, r band) {
		for row := r.first; row < r.first+r.rows; row++ {
			values := loadRow(a, row, floats(x.Slice(row, 1)))
			floats(growths)[row] = 1
			if amax, _ := simd.Amax(values); amax > 1<<backend.HugeExponent {
				simd.Scale(values, values, 1.0/(1<<backend.HugeShift))
				floats(growths)[row] = 1 << backend.HugeShift
			}
			simd.Arrange(values, format)
		}
	})
	return x, growths
}

// dotsInRegisters returns what completes and runs the Dots of a band, with all but the tensor's
// scale. It is nil if the routines cannot apply b's block scales.
func (p *program) dotsInRegisters(b backend.Packed) func(worker, simd.Dots, band) {
	g, scales := newGrid(b), p.newScaleReader(b)
	sixteens := b.Codes.Format.Bits() == 4 && b.BlockScales.Format == quant.E4M3 && g.width == simd.ScaleBlock
	if g.across > 1 && !sixteens {
		return nil
	}
	return func(w worker, d simd.Dots, r band) {
		d.Codes, d.Stride = backend.Elements[byte](r.of(b.Codes)), b.Codes.RowSize()
		if sixteens {
			d.Scales, d.ScaleRows = backend.Elements[byte](b.BlockScales)[r.first/g.height*g.across:], g.height
		}
		if d.Run(); sixteens || !b.BlockScales.Present() {
			return
		}
		for j := range r.rows {
			scale := scales.blocks(w, r.first+j, 0, 1)[0]
			for row := range d.Rows {
				d.Out.Data[row*d.Out.Stride+j] *= scale
			}
		}
	}
}

// dotsInCache is dotsInRegisters for any blocks. It decodes a few rows at a time into the L1 cache.
func (p *program) dotsInCache(b backend.Packed) func(worker, simd.Dots, band) {
	cols := b.Codes.Cols
	codes, height := p.newDecoder(b), max(bandSize/2/cols, 1)
	buffer := p.scratch.local(height * cols)
	return func(w worker, d simd.Dots, r band) {
		out := d.Out
		for first := 0; first < r.rows; first += height {
			d.Count, d.Out, d.Codes, d.Stride = min(height, r.rows-first), out.From(0, first), w.bytes(buffer), 4*cols
			codes.decode(w, w.floats(buffer), band{first: r.first + first, rows: d.Count})
			d.Run()
		}
	}
}
