package kerneltest

import (
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
)

// function is what a GPT's casts compute as they read.
type function int

const (
	add function = iota
	// broadcast takes a value for each row and one for each column, as a head's gradient does.
	broadcast
	gelu
	geluGrad
	normalize
)

var formulas = map[function]*expr.Expr{
	add: expr.Of(expr.Add, expr.In(0), expr.In(1)), broadcast: expr.Of(expr.MulAdd, expr.In(0), expr.In(1), expr.In(2)), normalize: expr.In(0),
	gelu: expr.GELU(expr.In(0)), geluGrad: expr.Of(expr.Mul, expr.GELU(expr.In(0)).Derivative(0), expr.In(1)),
}

// fusion is a computed source, with the outputs that are cast from it.
type fusion struct {
	name          string
	op            function
	input, result quant.Format
	norm          backend.Norm // its settings alone
	outputs       outputs
	sums          bool // ColumnSums rides along
	again         bool // the norm's statistics are known
	dense         bool // a further cast asks for Dense too
}

var fusions = []fusion{
	{name: "add", op: add, input: quant.BF16, result: quant.BF16, outputs: outputs{"e5m2", "e5m2"}, sums: true, dense: true},
	{name: "broadcast", op: broadcast, input: quant.BF16, result: quant.BF16, outputs: outputs{"delayed", "delayed"}, sums: true},
	{name: "gelu", op: gelu, input: quant.BF16, result: quant.BF16, outputs: outputs{"e4m3", "e4m3"}, dense: true},
	{name: "gelu", op: gelu, input: quant.BF16, result: quant.BF16, outputs: outputs{rows: "clamp-row-residual"}},
	{name: "gelu", op: gelu, input: quant.FP32, result: quant.FP32, outputs: outputs{"1x128", "1x128"}},
	{name: "gelu-grad", op: geluGrad, input: quant.BF16, result: quant.BF16, outputs: outputs{"e5m2", "e5m2"}, sums: true},
	{name: "gelu-grad", op: geluGrad, input: quant.BF16, result: quant.BF16, outputs: outputs{"nvfp4-stochastic", "nvfp4-random"}},
	{name: "gelu-grad", op: geluGrad, input: quant.FP32, result: quant.FP32, sums: true, dense: true},
	{name: "norm", op: normalize, input: quant.BF16, result: quant.BF16, outputs: outputs{"e4m3", "e4m3"}, dense: true},
	{name: "norm", op: normalize, input: quant.BF16, result: quant.BF16, outputs: outputs{rows: "clamp-row-residual"}},
	{name: "norm", op: normalize, input: quant.BF16, result: quant.FP32, outputs: outputs{"delayed", "delayed"}},
	{name: "rms", op: normalize, input: quant.BF16, result: quant.BF16, norm: backend.Norm{RMS: true}, outputs: outputs{cols: "delayed-margin"}},
	{name: "norm-again", op: normalize, input: quant.BF16, result: quant.FP32, outputs: outputs{cols: "delayed"}, again: true},
	{name: "norm-centred", op: normalize, input: quant.BF16, result: quant.FP32, norm: backend.Norm{ZeroCentered: true}, outputs: outputs{rows: "delayed"}},
	{name: "norm-centred", op: normalize, input: quant.FP32, result: quant.FP32, norm: backend.Norm{ZeroCentered: true}, outputs: outputs{"row", "row"}},
	{name: "rms", op: normalize, input: quant.BF16, result: quant.BF16, norm: backend.Norm{RMS: true}, outputs: outputs{"mx-up", "mx-up"}},
}

func sourceCases() (cases []Case) {
	for _, f := range fusions {
		name := fmt.Sprintf("Cast/%s %v to %v %v", f.name, f.input, f.result, f.outputs)
		for i, size := range append([]shape{{3, 5003}, {40, 768}}, append(basicShapes, shape{72, 2056})...) {
			wholeRows := f.outputs.cols == "delayed" || f.outputs.rows == "clamp-row-residual"
			short := f.dense && size == ragged || wholeRows && size.cols == 768 || f.op == broadcast && size.rows == 128
			cases = append(cases, Case{fmt.Sprintf("%s/%v", name, size), short, func(s *Setup) {
				data := Normal(2).With(40, 0.3).With(-90, 0.6)
				if f.op == normalize {
					// A mean far from zero defeats a variance taken in one pass.
					data = Normal(1).plus([]float32{0.5, 50}[i%2])
				}
				f.build(s, size, data)
			}})
		}
		if f.outputs.rows != "" {
			cases = append(cases, Case{name + "/NaN", false, func(s *Setup) { f.build(s, small, Normal(1).With(nan, 0.5)) }},
				Case{name + "/NaN in whole runs", false, func(s *Setup) { f.build(s, shape{16, 64}, Normal(1).With(nan, 0.5)) }})
		}
	}
	return cases
}

// build bounds the engine's Dense, and then wants the other outputs to be exactly
// those of that Dense.
func (f fusion) build(s *Setup, size shape, data Data) {
	source := identity(s, f.input, size, data)
	source.Expr, source.Format = formulas[f.op].For(f.result), f.result
	switch f.op {
	case add, geluGrad:
		source.Inputs = append(source.Inputs, backend.ViewOf(s.Input("Y", f.input, size.rows, size.cols, Normal(1))))
	case broadcast:
		source.Inputs = append(source.Inputs,
			strided(s.Input("ByRow", quant.FP32, size.rows, 1, Normal(1)), 0, size.rows, 1, size.cols, 0),
			strided(s.Input("ByColumn", quant.FP32, 1, size.cols, Normal(1)), 0, size.rows, 0, size.cols, 1))
	case normalize:
		source.Norm = declareNorm(s, f.norm, size)
	default:
	}
	statsBound := Bound{Relative: 0x1p-17, Absolute: 0x1p-19}
	dense := s.Output("Dense", f.result, size.rows, size.cols)
	stage := s.Run(&backend.Cast{Source: source, Dense: dense}).Within(source.Norm.Stats, statsBound)
	if f.op != add && f.op != broadcast {
		stage.Within(dense, f.bound(source))
	}
	for _, withDense := range []bool{false, true} {
		if withDense && !f.dense {
			break
		}
		k := backend.Cast{Source: source}
		k.Rows, k.Cols = f.outputs.targets(s, "", size)
		if f.op == normalize {
			k.Source.Norm.Stats = s.Output("Stats", quant.FP32, size.rows, 2)
		}
		if f.again {
			k.Source.Norm.Stats, k.Source.Norm.Known = source.Norm.Stats, true
		}
		if f.sums {
			k.ColumnSums = s.Gradient("ColumnSums", 1, size.cols, withDense)
		}
		if withDense {
			k.Dense = s.Output("Dense", f.result, size.rows, size.cols)
		}
		ofDense := k
		ofDense.Source = backend.Read(dense)
		s.Run(&k).Like(&backend.Cast{Source: k.Source}, &ofDense).
			Within(k.Source.Norm.Stats, statsBound).Within(k.ColumnSums.Tensor, columnSumBound(k.ColumnSums, dense))
	}
}

// declareNorm gives tensors to a norm's settings.
func declareNorm(s *Setup, norm backend.Norm, size shape) backend.Norm {
	gamma := Normal(0.2)
	if !norm.ZeroCentered {
		gamma = gamma.plus(1)
	}
	norm.Epsilon = 1e-5
	norm.Gamma = s.Input("Gamma", quant.FP32, 1, size.cols, gamma)
	if !norm.RMS {
		norm.Beta = s.Input("Beta", quant.FP32, 1, size.cols, Normal(0.5))
	}
	norm.Stats = s.Output("Stats", quant.FP32, size.rows, 2)
	return norm
}

// bound carries the error of a sigmoid, or of a mean, through the source's formula.
func (f fusion) bound(source backend.Source) Bound {
	return Bound{Relative: 0x1p-19, Absolute: 0x1p-20, Magnitudes: func() []float64 {
		magnitudes, y := addMagnitudes(make([]float64, source.Len()), source.First()), Values(source.Inputs[len(source.Inputs)-1].Tensor)
		for i, x := range magnitudes {
			switch f.op {
			case geluGrad:
				// The sigmoid is exactly 1 in FP32 long before x is 10.
				x = min(x, 10)
				magnitudes[i] = math.Abs(float64(y[i])) * (1 + 0.8*x*(1+0.135*x*x))
			case normalize:
				magnitudes[i] = 8 + x
			default:
			}
		}
		return magnitudes
	}}
}
