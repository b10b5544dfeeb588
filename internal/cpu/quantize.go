package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
)

// quantizer is numeric.Quantize, a band at a time. What depends on more than a band
// (bounds for clamping, the tensor's scale, whole columns' scales) takes steps of
// its own before the codes are written.
type quantizer struct {
	backend.Target
	grid
	in      view
	control func() *backend.Control
	// bounds is groups x 2 under clamping.
	bounds backend.Tensor
	// columnFactors has the factors of blocks that are as tall as the matrix.
	columnFactors backend.Tensor
	// factor is the tensor's: the only one, the upper of two, or a quantile's divisor.
	factor float32
	fitter *fitter // under Spec.FitScales

	values, vector, factors, random span
}

// quantize adds the steps that cast a view. The largest value in amaxes is its amax.
func (p *program) quantize(target backend.Target, in view, amaxes backend.Tensor) {
	spec := target.Spec
	q := &quantizer{Target: target, grid: newGrid(target.Packed), in: in, control: p.control, factor: 1}
	step := max(spec.Block.Rows, 1)
	columnBlocks := spec.Block.Rows == 0 && spec.Block.Cols != 0
	if in.transposed || columnBlocks {
		step = max(step, tallBand)
	}
	b := newBands(target.Codes.Rows, q.cols, step)
	q.values, q.vector, q.factors = p.scratch.local(b.size()), p.scratch.local(q.cols), p.scratch.local(q.across)
	q.random = p.scratch.local(backend.RoundUp(q.cols, 8) / 2)

	if spec.Outliers.Quantile != 0 {
		q.bounds = p.findOutliers(target.Packed, in)
	}
	if target.Scale.Present() {
		switch {
		case spec.Scale == quant.ScaleQuantile:
			amaxes = p.columnQuantiles(in, spec.Quantile)
		case spec.Hadamard || q.bounds.Present():
			amaxes = p.scratch.temporary(quant.FP32, b.count(), 1)
			p.eachBand(b, func(w worker, r band) { floats(amaxes)[r.index], _ = simd.Amax(q.load(w, r).Data) })
		}
		p.serial(func() { q.chooseTensorScale(reference.SharedAmax(target.Ranks, numeric.Amax(floats(amaxes)))) })
	}
	if columnBlocks {
		p.chooseColumnScales(q, b)
	}
	if spec.FitScales {
		q.fitter = p.newFitter(q, b)
	}
	p.eachBand(b, q.encodeBand)
}

// load returns a band after the transform and the clamp, in the worker's memory
// unless it can be used as it is.
func (q *quantizer) load(w worker, r band) simd.Matrix {
	spec := &q.Spec
	if !q.in.transposed && !spec.Hadamard && !q.bounds.Present() {
		return simd.Matrix{Data: read(r.of(q.in.tensor), w.floats(q.values)), Stride: q.cols}
	}
	m := simd.Matrix{Data: w.floats(q.values)[:r.rows*q.cols], Stride: q.cols}
	_, cols := q.in.shape()
	q.in.load(m, r.first, 0, r.rows, cols)
	switch {
	case spec.Hadamard:
		for row := range r.rows {
			clear(m.Row(row, q.cols)[cols:])
		}
		simd.Hadamard(m.Data, numeric.SignsOf(*spec, q.control().Draw))
	case q.bounds.Present():
		clampBand(m, r, spec.Block, backend.Elements[bounds](q.bounds))
	}
	return m
}

func (q *quantizer) chooseTensorScale(amax float32) {
	stored := floats(q.Scale)
	switch q.Spec.Scale {
	case quant.ScaleQuantile:
		q.factor = numeric.QuantileStep(amax, q.Spec.Format)
		stored[0], stored[1] = q.factor, amax
		return
	case quant.ScaleTwoLevel:
		q.factor = numeric.GlobalScale(amax, q.Spec.Format)
	default:
		q.factor, amax = numeric.TensorScale(q.Spec, amax, numeric.State{History: floats(q.History), Observe: q.Observe})
	}
	stored[0], stored[1] = 1/q.factor, amax
}

func (p *program) chooseColumnScales(q *quantizer, b bands) {
	partial := p.scratch.temporary(quant.FP32, b.count(), q.across)
	q.columnFactors = partial.Slice(0, 1)
	p.eachBand(b, func(w worker, r band) {
		q.amaxes(floats(partial.Slice(r.index, 1)), q.load(w, r), r.rows, w.floats(q.vector))
	})
	p.serial(func() {
		amaxes := floats(q.columnFactors)
		for row := 1; row < partial.Rows; row++ {
			simd.Raise(amaxes, floats(partial.Slice(row, 1)))
		}
		q.chooseBlockScales(amaxes, 0)
	})
}

// chooseBlockScales stores the scales of a row of blocks, and replaces their amaxes
// by the factors for their values.
func (q *quantizer) chooseBlockScales(amaxes []float32, blockRow int) {
	format, stored := q.BlockScales.Format, backend.Elements[byte](q.BlockScales)
	for i, amax := range amaxes {
		var decode float32
		amaxes[i], decode = numeric.BlockScale(q.Spec, amax, q.factor)
		numeric.PutCode(stored, format.Bits(), blockRow*q.across+i, format.Encode(decode))
	}
}

func (q *quantizer) encodeBand(w worker, r band) {
	m, spec := q.load(w, r), &q.Spec
	codes, rowSize := backend.Elements[byte](r.of(q.Codes)), q.Codes.RowSize()
	var fitted []float32
	if q.fitter != nil {
		fitted = q.fitter.fit(w, r, m)
	}
	// Rows that pass through the same blocks are scaled together.
	for first := 0; first < r.rows; first += q.height {
		rows := min(q.height, r.rows-first)
		x, scaled := m.From(first, 0), w.matrix(q.values, q.cols).From(first, 0)
		factors := w.floats(q.factors)
		switch {
		case fitted != nil:
			factors = fitted[first*q.across:][:q.across]
		case q.columnFactors.Present():
			factors = floats(q.columnFactors)
		case q.BlockScales.Present():
			q.amaxes(factors, x, rows, w.floats(q.vector))
			q.chooseBlockScales(factors, (r.first+first)/q.height)
		default:
			factors[0] = q.factor
		}
		factor := factors[0]
		if q.across > 1 || spec.Scale == quant.ScaleQuantile {
			apply, vector := simd.Multiply, q.spread(w.floats(q.vector), factors)
			if spec.Scale == quant.ScaleQuantile {
				apply = simd.Divide
			}
			for row := range rows {
				apply(scaled.Row(row, q.cols), x.Row(row, q.cols), vector)
			}
			x, factor = scaled, 1
		}
		if spec.Rounding != quant.RoundNearestEven {
			simd.Scale(scaled.Data[:rows*q.cols], x.Data, factor)
			q.round(w, scaled, r.first+first, rows)
			x, factor = scaled, 1
		}
		if spec.Format.Bits() > 4 || q.cols%2 == 0 {
			simd.Encode(codes[first*rowSize:], x.Data[:rows*q.cols], factor, spec.Format)
			continue
		}
		for row := range rows {
			simd.Encode(codes[(first+row)*rowSize:], x.Row(row, q.cols), factor, spec.Format)
		}
	}
}

// round moves scaled rows onto the grid, by a rule other than nearest-even.
func (q *quantizer) round(w worker, m simd.Matrix, first, rows int) {
	if q.Spec.Rounding == quant.RoundNearestUp {
		simd.RoundTiesUp(m.Data[:rows*q.cols])
		return
	}
	random := backend.As[uint16](w.bytes(q.random))
	for row := range rows {
		simd.RandomBits(random, q.Spec.Seed, q.Stream, q.control().Draw, first+row)
		simd.RoundStochastic(m.Row(row, q.cols), random)
	}
}
