package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/reference"
)

func (p *program) measure(k *backend.Measure) {
	rounded, ceiling := k.Rounded.Codes, reference.CeilingOf(k)
	b := newBands(rounded.Rows, rounded.Cols, tallBand)
	// Compensated outliers are part of the comparison, so the loader does not clamp.
	original := &quantizer{grid: grid{cols: rounded.Cols}, in: view{k.Original, k.Transposed}, control: p.control, values: p.scratch.local(b.size())}
	original.Spec = k.Quantized.Spec
	scales := p.newScaleReader(backend.Packed{Spec: k.Quantized.Spec, Codes: rounded, BlockScales: k.Quantized.BlockScales})
	buffer, stepBuffer := p.scratch.local(b.size()), p.scratch.local(rounded.Cols)
	tallies := make([]reference.Tally, b.count())
	p.eachBand(b, func(w worker, r band) {
		x, y, steps := original.load(w, r), read(r.of(rounded), w.floats(buffer)), w.floats(stepBuffer)
		factor := scaleOf(k.Rounded.Scale)
		var t reference.Tally
		t.Amax, _ = simd.Amax(x.Data)
		for row := range r.rows {
			simd.Scale(steps, scales.columns(w, r.first+row, 0, scales.cols), scaleOf(k.Quantized.Scale))
			largest, _ := simd.Amax(steps)
			t.Step = max(t.Step, largest)
			for col, value := range x.Row(row, rounded.Cols) {
				t.Add(value, y[row*rounded.Cols+col]*factor, ceiling*steps[col])
			}
		}
		tallies[r.index] = t
	})
	p.serial(func() { reference.FinishMeasure(k, tallies) })
}
