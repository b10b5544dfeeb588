package kerneltest

import (
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// normGradients says which of NormBackward's optional tensors are there.
type normGradients struct {
	name                                string
	norm                                backend.Norm
	dx, addend, gamma, beta, accumulate bool
}

var normVariants = []normGradients{
	{name: "layer addend", dx: true, addend: true, gamma: true, beta: true},
	{name: "centred accumulate", norm: backend.Norm{ZeroCentered: true}, dx: true, gamma: true, beta: true, accumulate: true},
	{name: "rms", norm: backend.Norm{RMS: true}, dx: true, gamma: true},
	{name: "frozen", dx: true},
	{name: "parameters alone", gamma: true, beta: true},
}

// declare returns the kernel, and the cast that makes its statistics.
func (g normGradients) declare(s *Setup, format quant.Format, size shape) (*backend.NormBackward, *backend.Cast) {
	input := func(name string, data Data) backend.Tensor { return s.Input(name, format, size.rows, size.cols, data) }
	k := &backend.NormBackward{Norm: declareNorm(s, g.norm, size), X: input("X", Varied(1).plus(0.3)), DZ: input("DZ", Normal(1).plus(0.5))}
	if g.dx {
		k.DX = s.Output("DX", format, size.rows, size.cols)
	}
	if g.addend {
		k.Addend = input("Addend", Normal(1))
	}
	if g.gamma {
		k.DGamma = s.Gradient("DGamma", 1, size.cols, g.accumulate)
	}
	if g.beta {
		k.DBeta = s.Gradient("DBeta", 1, size.cols, g.accumulate)
	}
	source := backend.Read(k.X)
	source.Norm = k.Norm
	return k, &backend.Cast{Source: source, Dense: s.Output("Z", format, size.rows, size.cols)}
}

func normBackwardCases() (cases []Case) {
	for _, format := range activations {
		for i, g := range normVariants {
			for _, size := range append([]shape{{3, 5003}, {40, 768}, {2100, 8}}, basicShapes...) {
				cases = append(cases, Case{fmt.Sprintf("NormBackward/%s %v/%v", g.name, format, size), i == 0 && size == ragged, func(s *Setup) {
					k, forward := g.declare(s, format, size)
					s.Given(forward)
					s.Run(k).Within(k.DX, normInputBound(k)).Within(k.DBeta.Tensor, columnSumBound(k.DBeta, k.DZ)).
						Within(k.DGamma.Tensor, sumBound(k.DGamma, func(sums []float64) {
							eachNormalized(k, func(i int, dz, h, _ float64) { sums[i%size.cols] += dz * (1 + h) })
						}))
				}})
			}
		}
	}
	return cases
}

// eachNormalized visits |DZ|, |h| and rstd at every element.
func eachNormalized(k *backend.NormBackward, visit func(i int, dz, h, rstd float64)) {
	dz, stats := Values(k.DZ), Values(k.Norm.Stats)
	for i, x := range Values(k.X) {
		mean, rstd := stats[i/k.X.Cols*2], stats[i/k.X.Cols*2+1]
		visit(i, math.Abs(float64(dz[i])), math.Abs(float64((x-mean)*rstd)), float64(rstd))
	}
}

// normInputBound takes both of the row's means, and Gamma, to be about 1.
func normInputBound(k *backend.NormBackward) Bound {
	return Bound{Absolute: 0x1p-18, Magnitudes: func() []float64 {
		sums := make([]float64, k.X.Len())
		eachNormalized(k, func(i int, dz, h, rstd float64) { sums[i] = rstd * (dz + 1 + h) })
		return addMagnitudes(sums, k.Addend)
	}}
}

func embedCases() (cases []Case) {
	for _, format := range activations {
		for i, c := range []struct {
			tokens, period, vocabulary, width int
			table, positions                  bool
		}{
			{1, 1, 1, 1, true, true}, {15, 5, 7, 17, true, true}, {256, 64, 300, 128, true, true},
			{1300, 100, 3, 40, true, true}, {35, 7, 5000, 9, true, false}, {64, 32, 50, 776, false, true},
		} {
			name := fmt.Sprintf("/%v/tokens=%d vocabulary=%d width=%d", format, c.tokens, c.vocabulary, c.width)
			cases = append(cases, Case{"Embed" + name, i == 1, func(s *Setup) {
				k := &backend.Embed{
					IDs: s.Indices("IDs", c.tokens, c.vocabulary), Table: backend.Plain(s.Input("Table", format, c.vocabulary, c.width, Normal(1))),
					Period: c.period, Out: s.Output("Out", format, c.tokens, c.width),
				}
				if c.positions {
					k.Positions = s.Input("Positions", format, c.period+i%2, c.width, Normal(1))
				}
				s.Run(k)
			}})
			for _, accumulate := range []bool{false, true} {
				cases = append(cases, Case{fmt.Sprintf("EmbedBackward%s accumulate=%t", name, accumulate), i == 1, func(s *Setup) {
					k := &backend.EmbedBackward{
						IDs: s.Indices("IDs", c.tokens, c.vocabulary), DOut: s.Input("DOut", format, c.tokens, c.width, Normal(1)), Period: c.period,
					}
					if c.table {
						k.DTable = s.Gradient("DTable", c.vocabulary, c.width, accumulate)
					}
					if c.positions {
						k.DPositions = s.Gradient("DPositions", c.period+i%2, c.width, accumulate)
					}
					s.Run(k).Within(k.DPositions.Tensor, scatterBound(k.DPositions, k.DOut, func(i int) int { return i % k.Period })).
						Within(k.DTable.Tensor, scatterBound(k.DTable, k.DOut, func(i int) int { return int(backend.Elements[int32](k.IDs)[i]) }))
				}})
			}
		}
	}
	return cases
}

// scatterBound is the bound of a gradient whose row place(i) takes x's row i.
func scatterBound(g backend.Gradient, x backend.Tensor, place func(i int) int) Bound {
	return sumBound(g, func(sums []float64) {
		values := Values(x)
		for i := range x.Rows {
			addWeighted(sums[place(i)*x.Cols:][:x.Cols], 1, values[i*x.Cols:])
		}
	})
}

func declareCrossEntropy(s *Setup, format quant.Format, size shape, data Data, gradScale float32) *backend.CrossEntropy {
	return &backend.CrossEntropy{
		Logits: s.Input("Logits", format, size.rows, size.cols, data), Targets: s.Indices("Targets", size.rows, size.cols),
		Losses: s.Output("Losses", quant.FP32, size.rows, 1), GradScale: gradScale,
		LogSums: s.Output("LogSums", quant.FP32, size.rows, 1),
	}
}

var lossBound = Bound{Relative: 0x1p-20, Absolute: 0x1p-15}

func lossCases() (cases []Case) {
	for _, format := range activations {
		for _, x := range []sample{
			{"random", shape{1, 1}, Normal(3)}, {"random", shape{5, 3}, Normal(3)}, {"random", shape{70, 256}, Normal(3)},
			{"random", shape{3, 50257}, Normal(3)}, {"random", shape{2, 50304}, Normal(3)}, {"random", shape{2, 128256}, Normal(3)},
			{"far from zero", shape{9, 131}, Normal(20).plus(-150).With(100, 0.5)}, {"NaN", small, Normal(1).With(nan, 0.5)},
		} {
			for _, gradScale := range []float32{0, 0.3} {
				short := gradScale != 0 && (x.cols == 3 || x.cols == 50257)
				cases = append(cases, Case{fmt.Sprintf("CrossEntropy/%v scale=%v/%v", format, gradScale, x), short, func(s *Setup) {
					k := declareCrossEntropy(s, format, x.shape, x.data, gradScale)
					stage := s.Run(k).Within(k.Losses, lossBound).Within(k.LogSums, lossBound)
					if gradScale != 0 {
						stage.Within(k.Logits, softmaxGradBound(k))
					}
				}})
			}
		}
		for _, size := range []shape{{6, 131}, {3, 60001}, {3, 151936}} {
			cases = append(cases, Case{fmt.Sprintf("CrossEntropy/%v some rows/%v", format, size), format == quant.BF16, func(s *Setup) {
				k := declareCrossEntropy(s, format, size, Normal(3), 1)
				k.Counted, k.Factor = s.Input("Counted", quant.FP32, size.rows, 1, Cycle(1, 0, 1)), s.Input("Factor", quant.FP32, 1, 1, Cycle(0.3))
				s.Prepare(func() { backend.Elements[int32](k.Targets)[1] = -1 << 30 })
				s.Run(k).Within(k.Losses, lossBound).Within(k.LogSums, lossBound).Within(k.Logits, softmaxGradBound(k))
			}})
		}
	}
	return cases
}

// softmaxGradBound is relative to each probability, which at the target has had 1 taken from it.
func softmaxGradBound(k *backend.CrossEntropy) Bound {
	return Bound{Relative: 0x1p-15, Absolute: 0x1p-15 * float64(k.GradScale), Magnitudes: func() []float64 {
		magnitudes := make([]float64, k.Logits.Len())
		for i := range magnitudes {
			magnitudes[i] = 1e-30 // for probabilities that underflow
		}
		for row, target := range backend.Elements[int32](k.Targets) {
			if k.Counts(row) {
				magnitudes[row*k.Logits.Cols+int(target)] = 1
			}
		}
		return magnitudes
	}}
}
