package kerneltest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// targets declares the outputs for a matrix. One spec on both sides shares a history.
func (o outputs) targets(s *Setup, prefix string, size shape) (rows, cols backend.Target) {
	if o.rows != "" {
		rows = s.Target(prefix+"Rows", scheme(o.rows), size.rows, size.cols)
	}
	if o.cols != "" {
		cols = s.Target(prefix+"Cols", scheme(o.cols), size.cols, size.rows)
	}
	if o.rows == o.cols {
		cols.History = rows.History
	}
	return rows, cols
}

// identity declares a plain source. One in FP16 has a scale, as a stored weight does.
func identity(s *Setup, format quant.Format, size shape, data Data) backend.Source {
	x := s.Input("X", format, size.rows, size.cols, data)
	if format == quant.FP16 {
		return backend.ReadScaled(backend.Packed{Codes: x, Scale: s.Input("Scale", quant.FP32, 1, 2, Cycle(0x1p-3, 1))})
	}
	return backend.Read(x)
}

// matrixOf returns the matrix that identity read.
func matrixOf(s backend.Source) backend.Packed {
	p := backend.Plain(s.First())
	if len(s.Inputs) > 1 {
		p.Scale = s.Inputs[1].Tensor
	}
	return p
}

func castCases(o outputs, format quant.Format, samples []sample, short bool) (cases []Case) {
	for _, x := range samples {
		cases = append(cases, Case{fmt.Sprintf("Cast/%v %v/%v", o, format, x), short && x.shape == ragged, func(s *Setup) {
			k := &backend.Cast{Source: identity(s, format, x.shape, x.data)}
			k.Rows, k.Cols = o.targets(s, "", x.shape)
			s.Run(k)
		}})
	}
	return cases
}

// schemeCases puts every scheme through every shape and every kind of data.
func schemeCases() (cases []Case) {
	short := []string{"e4m3", "row", "128x128", "quantile", "nvfp4-random", "fitted", "fitted-signs", "clamp-row-residual", "clamp-tensor-residual"}
	shapes := randomSamples(shape{1, 1}, small, shape{1, 300}, shape{48, 80}, ragged, aligned, shape{3, 5003}, shape{2100, 8})
	for _, name := range slices.Sorted(maps.Keys(schemes)) {
		hard := hardSamples(schemes[name].Format)
		// The first three are BF16's patterns, which FP32 would only repeat.
		cases = slices.Concat(cases,
			castCases(outputs{name, name}, quant.BF16, slices.Concat(shapes, hard), slices.Contains(short, name)),
			castCases(outputs{rows: name}, quant.FP32, slices.Concat(shapes, hard[3:]), false))
	}
	return cases
}

// pairCases covers the other combinations of outputs and source formats.
func pairCases() (cases []Case) {
	samples := append(randomSamples(basicShapes...), sample{"NaN", small, Normal(1).With(nan, 1)})
	for i, c := range []struct {
		outputs
		format quant.Format
	}{
		{outputs{"1x128", "e5m2"}, quant.BF16},
		{outputs{"e4m3", "e5m2"}, quant.FP32},
		{outputs{"nvfp4", "nvfp4-hadamard"}, quant.BF16},
		{outputs{"nvfp4-stochastic", "nvfp4-random"}, quant.BF16},
		{outputs{"clamp-row-residual", "delayed"}, quant.BF16},
		{outputs{"delayed-hadamard", "delayed"}, quant.FP32},
		{outputs{cols: "fitted-signs"}, quant.BF16},
		{outputs{rows: "e5m2"}, quant.BF16},
		{outputs{rows: "clamp-row-residual"}, quant.BF16},
		{outputs{cols: "e4m3"}, quant.BF16},
		{outputs{cols: "row"}, quant.FP32},
		{outputs{cols: "mx-up"}, quant.FP16},
		{outputs{"e4m3", "e4m3"}, quant.FP16},
		{outputs{"128x128", "128x128"}, quant.FP16},
		{outputs{rows: "e2m1-row"}, quant.FP16},
	} {
		cases = append(cases, castCases(c.outputs, c.format, samples, i == 0)...)
	}
	return cases
}

// delayedCases follows a history through steps whose amax rises, falls and vanishes.
func delayedCases() (cases []Case) {
	for _, name := range []string{"delayed", "delayed-margin", "delayed-warm-up"} {
		for _, size := range []shape{small, {128, 144}} {
			cases = append(cases, Case{fmt.Sprintf("Cast/%s steps/%v", name, size), name == "delayed" && size == small, func(s *Setup) {
				rows, cols := outputs{name, name}.targets(s, "", size)
				update := &backend.UpdateHistories{States: []backend.HistoryState{{Spec: rows.Spec, History: rows.History}}}
				cast := func(deviation float64, observe bool) *backend.Cast {
					rows.Observe, cols.Observe = observe, observe
					return &backend.Cast{Source: identity(s, quant.BF16, size, Normal(deviation)), Rows: rows, Cols: cols}
				}
				for _, deviation := range []float64{1, 40, 0, 0.01, 0.02, 0.5} {
					s.Run(cast(deviation, true), cast(deviation/2, true), cast(1000, false))
					s.Run(cast(deviation, true), update)
				}
			}})
		}
	}
	return cases
}

// denseCases covers the exact sources with outputs that are not quantized.
func denseCases() (cases []Case) {
	samples := append(randomSamples(basicShapes...), sample{"every BF16", shape{256, 256}, everyBF16})
	for _, x := range samples {
		for _, c := range [][2]quant.Format{{quant.FP32, quant.BF16}, {quant.BF16, quant.FP32}, {quant.FP16, quant.BF16}} {
			cases = append(cases, Case{fmt.Sprintf("Cast/%v to %v/%v", c[0], c[1], x), false, func(s *Setup) {
				s.Run(&backend.Cast{Source: identity(s, c[0], x.shape, x.data), Dense: s.Output("Dense", c[1], x.rows, x.cols)})
			}})
		}
		for _, format := range activations {
			cases = append(cases, Case{fmt.Sprintf("Cast/add in place %v/%v", format, x), x.shape == small, func(s *Setup) {
				source := backend.Apply(formulas[add], format, s.Input("X", format, x.rows, x.cols, x.data), s.Input("Y", format, x.rows, x.cols, Normal(1)))
				for _, input := range source.Inputs {
					s.Run(&backend.Cast{Source: source, Dense: input.Tensor})
				}
			}})
		}
	}
	for i, size := range append([]shape{{2100, 8}}, basicShapes...) {
		for _, format := range activations {
			cases = append(cases, Case{fmt.Sprintf("Cast/column sums %v/%v", format, size), size == ragged, func(s *Setup) {
				k := &backend.Cast{Source: identity(s, format, size, Varied(1)), ColumnSums: s.Gradient("ColumnSums", 1, size.cols, i%2 == 1)}
				s.Run(k).Within(k.ColumnSums.Tensor, columnSumBound(k.ColumnSums, k.Source.First()))
			}})
		}
	}
	return cases
}
