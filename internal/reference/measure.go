package reference

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
)

// Tally is a Measure's sums over a part of its matrix.
type Tally struct {
	Amax, Step                        float32
	Flushed, Saturated, Signal, Noise float64
}

// Add counts x, which became rounded in a block that holds up to ceiling.
func (t *Tally) Add(x, rounded, ceiling float32) {
	magnitude, difference := math.Abs(float64(x)), float64(x)-float64(rounded)
	t.Signal += magnitude * magnitude
	t.Noise += difference * difference
	switch {
	case x != 0 && rounded == 0:
		t.Flushed++
	case magnitude > float64(ceiling):
		t.Saturated++
	}
}

// FinishMeasure totals the parts into k.Out.
func FinishMeasure(k *backend.Measure, parts []Tally) {
	var t Tally
	for _, part := range parts {
		t.Amax, t.Step = max(t.Amax, part.Amax), max(t.Step, part.Step)
		t.Flushed, t.Saturated = t.Flushed+part.Flushed, t.Saturated+part.Saturated
		t.Signal, t.Noise = t.Signal+part.Signal, t.Noise+part.Noise
	}
	if t.Noise != 0 {
		t.Noise /= t.Signal
	}
	count := float64(k.Rounded.Codes.Len())
	backend.Elements[backend.Measures](k.Out)[0] = backend.Measures{
		Amax: t.Amax, Step: t.Step, Flushed: float32(t.Flushed / count), Saturated: float32(t.Saturated / count), Noise: float32(t.Noise),
	}
}

// CeilingOf returns the magnitude beyond which a Measure's values saturate, at a step of 1.
func CeilingOf(k *backend.Measure) float32 {
	if !k.Quantized.Present() {
		return float32(math.Inf(1))
	}
	return k.Quantized.Spec.Format.Max() * backend.SaturationSlack
}

func measure(k *backend.Measure, control *backend.Control) {
	x, rows, cols := load(k.Original), k.Original.Rows, k.Original.Cols
	if k.Transposed {
		x, rows, cols = numeric.Transpose(x, rows, cols), cols, rows
	}
	if k.Quantized.Spec.Hadamard {
		x, cols = numeric.Hadamard(x, rows, cols, numeric.SignsOf(k.Quantized.Spec, control.Draw))
	}
	steps := make([]float32, len(x))
	for i := range steps {
		steps[i] = 1
	}
	if k.Quantized.Present() {
		quantized := download(k.Quantized)
		for i := range steps {
			steps[i] = quantized.BlockScale(i/cols, i%cols) * quantized.Scale
		}
	}
	t := Tally{Amax: numeric.Amax(x), Step: numeric.Amax(steps)}
	for i, rounded := range evaluate(backend.ReadScaled(k.Rounded), nil) {
		t.Add(x[i], rounded, CeilingOf(k)*steps[i])
	}
	FinishMeasure(k, []Tally{t})
}
