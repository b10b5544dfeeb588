package kerneltest

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func measureCases() (cases []Case) {
	samples := append(randomSamples(shape{1, 1}, ragged, aligned),
		sample{"zeros", small, Cycle(0)},
		sample{"outlier", shape{35, 133}, Normal(1).With(1e6, 0.4)},
		sample{"huge", small, Normal(3e37)},
		sample{"tiny", small, Normal(1e-30)},
		sample{"NaN", small, Normal(1).With(nan, 0.5)},
		sample{"Inf", small, Normal(1).With(inf, 0.5)})
	for _, c := range []struct {
		scheme     string // none for a cast to BF16
		format     quant.Format
		transposed bool
	}{
		{"", quant.FP32, false}, {"e4m3", quant.BF16, false}, {"delayed", quant.FP32, true}, {"1x128", quant.BF16, true},
		{"column", quant.BF16, false}, {"mxfp4", quant.BF16, false}, {"nvfp4-16x16", quant.FP32, false},
		{"nvfp4-random", quant.BF16, true}, {"nvfp4-hadamard", quant.FP32, false}, {"clamp-row-residual", quant.BF16, false},
		{"fitted-signs", quant.BF16, false},
	} {
		for _, x := range samples {
			name := fmt.Sprintf("Measure/%v by %q transposed=%t/%v", c.format, c.scheme, c.transposed, x)
			cases = append(cases, Case{name, x.shape == ragged && c.transposed, func(s *Setup) {
				k := &backend.Measure{Original: s.Input("Original", c.format, x.rows, x.cols, x.data), Transposed: c.transposed}
				castForMeasure(s, k, c.scheme)
				k.Out = s.Output("Out", quant.FP32, 1, backend.MeasuresLength)
				s.Run(k).Within(k.Out, Bound{})
			}})
		}
	}
	return cases
}

// castForMeasure fills in Quantized and Rounded as a layer would.
func castForMeasure(s *Setup, k *backend.Measure, name string) {
	cast := &backend.Cast{Source: backend.Read(k.Original)}
	if name == "" {
		cast.Dense = s.Output("Rounded", quant.BF16, k.Original.Rows, k.Original.Cols)
		k.Rounded = backend.Plain(cast.Dense)
		s.Given(cast)
		return
	}
	o := outputs{rows: name}
	if k.Transposed {
		o = outputs{cols: name}
	}
	cast.Rows, cast.Cols = o.targets(s, "", shape{k.Original.Rows, k.Original.Cols})
	if k.Quantized = cast.Rows.Packed; k.Transposed {
		k.Quantized = cast.Cols.Packed
	}
	k.Rounded = backend.Plain(s.Output("Rounded", quant.BF16, k.Quantized.Codes.Rows, k.Quantized.Codes.Cols))
	unscaled := !k.Quantized.OutlierValues.Present()
	if unscaled {
		k.Rounded.Scale = k.Quantized.Scale
	}
	s.Given(cast)
	s.Given(&backend.Widen{In: k.Quantized, Out: k.Rounded.Codes, Unscaled: unscaled})
}
