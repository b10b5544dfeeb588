package cpu

import (
	"math"
	"sort"

	"github.com/octocoral-ml/octocoral/fp4"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

func (p *program) estimate(k *backend.Estimate) {
	cols := k.Grad.Cols
	b := newBands(k.Grad.Rows, cols, 1)
	weights, scales, slopes := p.newSource(k.Source(), false), p.newScaleReader(k.Quantized), p.scratch.slopeTable(k.Estimator)
	buffer, divisors := p.scratch.local(b.size()), p.scratch.local(cols)
	var offsets span
	if k.Pull != 0 {
		offsets = p.scratch.local(b.size())
	}
	p.eachBand(b, func(w worker, r band) {
		y := w.floats(buffer)[:r.rows*cols]
		x := weights.evaluate(w, r.first*cols, y)
		for i := range r.rows {
			if row := r.first + i; i == 0 || row%scales.height == 0 {
				simd.Scale(w.floats(divisors), scales.columns(w, row, 0, scales.cols), scaleOf(k.Quantized.Scale))
			}
			simd.Divide(y[i*cols:][:cols], x[i*cols:], w.floats(divisors))
		}
		grad, out, format := floats(r.of(k.Grad)), floats(r.of(k.Out.Tensor)), k.Quantized.Spec.Format
		if k.Pull != 0 {
			offset := w.floats(offsets)
			for i, scaled := range y {
				offset[i] = numeric.Offset(format, scaled)
			}
		}
		simd.MidpointDistance(y, format)
		slopes.lookUp(y)
		result := out
		if k.Out.Accumulate {
			result = y
		}
		if k.Pull == 0 {
			simd.Multiply(result, y, grad)
		} else {
			for i, offset := range w.floats(offsets)[:len(y)] {
				result[i] = numeric.Pulled(grad[i], y[i], k.Pull, offset)
			}
		}
		if k.Out.Accumulate {
			simd.Add(out, out, result)
		}
	})
}

// A midpoint distance is a multiple of 2^-24, up to 1. Those that agree in exponent
// and in eight bits of mantissa share a bucket. The slope changes more slowly than
// the distance, and has seven such bits, so it takes at most one step in a bucket.
const (
	bucketShift = 23 - 8
	// firstBucket is that of 2^-25, which stands for zero. The last is for NaN.
	firstBucket = (127 - 25) << 8
	buckets     = 25<<8 + 2
)

// slopeTable holds fp4.Slope exactly, by midpoint distance.
type slopeTable [buckets]struct {
	step   uint32 // the bits of the first distance that has the second slope
	slopes [2]float32
}

func (s *scratch) slopeTable(estimator quant.Estimator) *slopeTable {
	if s.slopes == nil {
		s.slopes = map[quant.Estimator]*slopeTable{}
	}
	if s.slopes[estimator] == nil {
		s.slopes[estimator] = newSlopeTable(estimator)
	}
	return s.slopes[estimator]
}

func newSlopeTable(estimator quant.Estimator) *slopeTable {
	const unit = 0x1p-24
	slopeAt := func(units int) float32 { return fp4.Slope((1-float32(units)*unit)/4, quant.E2M1, estimator) }
	start := func(bucket int) int {
		return int(math.Ceil(float64(math.Float32frombits(uint32(firstBucket+bucket)<<bucketShift)) / unit))
	}
	var table slopeTable
	table[0].slopes = [2]float32{slopeAt(0), slopeAt(0)}
	for i := 1; i < buckets-1; i++ {
		first, last := start(i), min(start(i+1)-1, 1/unit)
		if first > last {
			continue
		}
		bucket := &table[i]
		if bucket.slopes = [2]float32{slopeAt(first), slopeAt(last)}; bucket.slopes[0] != bucket.slopes[1] {
			step := first + sort.Search(last-first, func(n int) bool { return slopeAt(first+n) != bucket.slopes[0] })
			bucket.step = math.Float32bits(float32(step) * unit)
		}
	}
	return &table
}

// lookUp replaces each distance by its slope.
func (t *slopeTable) lookUp(x []float32) {
	for i, distance := range x {
		bits := math.Float32bits(distance)
		bucket := &t[min(max(int(bits>>bucketShift)-firstBucket, 0), buckets-1)]
		x[i] = bucket.slopes[(bucket.step-1-bits)>>31]
	}
}
