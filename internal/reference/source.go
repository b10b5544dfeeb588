package reference

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
)

// evaluate returns a source's values. Only a Uniform input reads control.
func evaluate(s backend.Source, control *backend.Control) []float32 {
	readers := make([]func(place int) float32, len(s.Inputs))
	for i, v := range s.Inputs {
		readers[i] = readerOf(v, control)
	}
	steps, values, inputs := s.Expr.Steps(), make([]float32, s.Len()), make([]float32, len(s.Inputs))
	for i := range values {
		for j, v := range s.Inputs {
			inputs[j] = readers[j](v.Layout.At(i))
		}
		values[i] = steps.Evaluate(inputs...)
	}
	if s.Norm.Present() {
		normalize(values, s.Cols, s.Norm)
	}
	for i, value := range values {
		values[i] = s.Format.Round(value)
	}
	return values
}

func readerOf(v backend.View, control *backend.Control) func(place int) float32 {
	switch {
	case v.Origin == backend.Position:
		return func(place int) float32 { return float32(place) }
	case v.Origin == backend.Uniform:
		return func(place int) float32 {
			return float32(numeric.RandomBits(v.Key, 0, control.Draw, place/backend.UniformRow, place%backend.UniformRow)[place%8]) * 0x1p-16
		}
	case v.Tensor.Format == backend.Int32:
		return func(place int) float32 { return float32(backend.Elements[int32](v.Tensor)[place]) }
	}
	values := load(v.Tensor)
	return func(place int) float32 { return values[place] }
}

func scatter(k *backend.Scatter, control *backend.Control) {
	t := k.Out.Tensor
	codes := backend.Elements[byte](t)
	for i, value := range evaluate(k.Source, control) {
		numeric.PutCode(codes, t.Format.Bits(), k.Out.Layout.At(i), t.Format.Encode(value))
	}
}

func reduce(k *backend.Reduce, control *backend.Control) {
	results := make([]float64, k.Out.Len())
	for i := 0; k.Max && i < len(results); i++ {
		results[i] = math.Inf(-1)
	}
	for i, value := range evaluate(k.Source, control) {
		at := i / k.Source.Cols
		if k.Down {
			at = i % k.Source.Cols
		}
		if k.Max {
			results[at] = max(results[at], float64(value))
		} else {
			results[at] += float64(value)
		}
	}
	store(k.Out, results)
}
