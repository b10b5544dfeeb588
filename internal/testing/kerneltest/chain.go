package kerneltest

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
)

// follower is a cast of a product's result y, as some layer makes it.
type follower struct {
	name string
	// step is the multiple of columns that it needs of y.
	step    int
	source  func(s *Setup, y backend.Tensor) backend.Source
	outputs outputs
	sums    bool
	// second, if set, is another formula of the source's first input, which is cast transposed.
	second *expr.Expr
}

func strided(t backend.Tensor, layout ...int) backend.View {
	return backend.View{Tensor: t, Layout: layoutOf(layout)}
}

func bf16Source(rows, cols int, formula *expr.Expr, inputs ...backend.View) backend.Source {
	return backend.Source{Rows: rows, Cols: cols, Expr: formula.For(quant.BF16), Inputs: inputs, Format: quant.BF16}
}

var swiGLU = expr.Of(expr.Mul, expr.SiLU(expr.In(0)), expr.In(1))

func geluGradOf(s *Setup, y backend.Tensor) backend.Source {
	return bf16Source(y.Rows, y.Cols, formulas[geluGrad], backend.ViewOf(s.Input("X", quant.BF16, y.Rows, y.Cols, Normal(2))), backend.ViewOf(y))
}

var followers = []follower{
	{"gelu", 8, func(_ *Setup, y backend.Tensor) backend.Source {
		return bf16Source(y.Rows, y.Cols, formulas[gelu], backend.ViewOf(y))
	}, outputs{"delayed", "delayed"}, false, nil},
	{"gelu-grad", 8, geluGradOf, outputs{"delayed-margin", "delayed-margin"}, true, nil},
	{"gelu-grad and gelu", 8, geluGradOf, outputs{"delayed-margin", "delayed-margin"}, true, formulas[gelu]},
	{"gate", 128, func(_ *Setup, y backend.Tensor) backend.Source {
		half := y.Cols / 2
		return bf16Source(y.Rows, half, swiGLU, strided(y, 0, y.Rows, y.Cols, half, 1), strided(y, half, y.Rows, y.Cols, half, 1))
	}, outputs{rows: "delayed"}, false, nil},
	{"gate-grad", 64, func(s *Setup, y backend.Tensor) backend.Source {
		x, slope := s.Input("X", quant.BF16, y.Rows, 2*y.Cols, Normal(2)), expr.Of(expr.Select, expr.In(3), swiGLU.Derivative(1), swiGLU.Derivative(0))
		part := strided(backend.Tensor{}, 0, y.Rows, 0, 2, 1, y.Cols, 0)
		part.Origin = backend.Position
		return bf16Source(y.Rows, 2*y.Cols, expr.Of(expr.Mul, slope, expr.In(2)), strided(x, 0, y.Rows, x.Cols, 2, 0, y.Cols, 1),
			strided(x, y.Cols, y.Rows, x.Cols, 2, 0, y.Cols, 1), strided(y, 0, y.Rows, y.Cols, 2, 0, y.Cols, 1), part)
	}, outputs{"delayed-margin", "delayed-margin"}, true, nil},
	{"rotation", 64, func(s *Setup, y backend.Tensor) backend.Source {
		table := strided(s.Input("Table", quant.FP32, y.Rows, 32, Normal(1)), 0, y.Rows, 32, y.Cols/32, 0, 32, 1)
		return bf16Source(y.Rows, y.Cols, expr.Of(expr.MulAdd, expr.In(0), expr.In(1), expr.In(2)),
			strided(y, 32, y.Len()/64, 64, 2, -32, 32, 1), table, backend.ViewOf(y))
	}, outputs{}, false, nil},
	// A GPU cannot make these in the product's pass.
	{"panels swapped", 128, func(_ *Setup, y backend.Tensor) backend.Source {
		return bf16Source(y.Rows, y.Cols, expr.In(0), strided(y, 64, y.Len()/128, 128, 2, -64, 64, 1))
	}, outputs{"delayed-margin", "delayed-margin"}, true, nil},
	{"halves swapped", 16, func(_ *Setup, y backend.Tensor) backend.Source {
		return bf16Source(y.Rows, y.Cols, expr.In(0), strided(y, y.Cols/2, y.Rows, y.Cols, 2, -y.Cols/2, y.Cols/2, 1))
	}, outputs{rows: "delayed"}, false, nil},
	{"current", 8, func(_ *Setup, y backend.Tensor) backend.Source { return backend.Read(y) }, outputs{"e4m3", "e4m3"}, false, nil},
}

// The last has more tiles than a GPU has multiprocessors, so that blocks take several.
var chainedProducts = []product{{8, 8, 16}, {136, 392, 400}, {256, 512, 512}, {131, 136, 48}, {2184, 2312, 16}}

func chainCases(info backend.Info) (cases []Case) {
	if !info.FP8 {
		return nil
	}
	for i, p := range chainedProducts {
		for _, f := range followers {
			p := product{p.m, backend.RoundUp(p.n, f.step), p.k}
			cases = append(cases, Case{fmt.Sprintf("Chain/%s/%v", f.name, p), i == 1 || i == 2, func(s *Setup) { f.build(s, p, Varied(1), i%2 == 1) }})
		}
		cases = append(cases, Case{fmt.Sprintf("Chain/loss/%v", p), i == 1 || i == 2, func(s *Setup) { buildChainedLoss(s, p, Varied(1)) }})
	}
	for i, o := range []outputs{
		{rows: "e5m2"}, {"nvfp4-stochastic", "nvfp4-random"}, {"e4m3", "e4m3"}, {rows: "delayed"}, {"row", "column"}, {"mx-up", "mx-up"},
		{rows: "fitted"}, {"1x128", "128x128"}, {rows: "clamp-row-residual"}, {cols: "mxfp4"},
	} {
		for j, x := range append(randomSamples(ragged, aligned), sample{"NaN", small, Normal(1).With(nan, 0.5)}) {
			cases = append(cases, Case{fmt.Sprintf("Chain/%v widened/%v", o, x), i < 2 && j < 2, func(s *Setup) { o.buildWidened(s, x, (i+j)%2 == 1) }})
		}
	}
	cases = append(cases, attentionChainCases()...)
	spoilt := Normal(1).With(nan, 0.5)
	return append(cases,
		Case{"Chain/gelu/NaN", false, func(s *Setup) { followers[0].build(s, chainedProducts[1], spoilt, false) }},
		Case{"Chain/loss/NaN", false, func(s *Setup) { buildChainedLoss(s, chainedProducts[1], spoilt) }},
		Case{"Chain/loss/long rows", false, func(s *Setup) { buildChainedLoss(s, product{16, 50304, 32}, Varied(3)) }})
}

func (p product) declareFast(s *Setup, format string, data Data, bias bool) *backend.MatMul {
	k := &backend.MatMul{
		A: backend.Factor{Packed: s.Quantized("A", scheme(format), p.m, p.k, data)}, B: backend.Factor{Packed: s.Quantized("B", scheme("e4m3"), p.n, p.k, Normal(0.1))},
		Out: s.Output("Out", quant.BF16, p.m, p.n), FastAccumulation: true,
	}
	if bias {
		k.Bias = s.Input("Bias", quant.BF16, 1, p.n, Normal(1))
	}
	return k
}

func (p product) fastBound(k *backend.MatMul) Bound {
	return Bound{Absolute: 0x1p-9, Magnitudes: func() []float64 { return p.magnitudes(k) }}
}

// build bounds the product, and then wants of each chain exactly the bits that the engine gives one kernel at a time.
func (f follower) build(s *Setup, p product, data Data, accumulate bool) {
	k := p.declareFast(s, map[bool]string{false: "e4m3", true: "e5m2"}[f.sums], data, !f.sums)
	source := f.source(s, k.Out)
	s.Run(k).Within(k.Out, p.fastBound(k))
	dense := evaluated(s, source)
	for _, discard := range []bool{false, true} {
		chained, cast := *k, backend.Cast{Source: source}
		chained.Out = s.Output("Chained", quant.BF16, p.m, p.n)
		cast.Rows, cast.Cols = f.outputs.targets(s, "", shape{source.Rows, source.Cols})
		if f.sums {
			cast.ColumnSums = s.Gradient("ColumnSums", 1, source.Cols, accumulate)
		}
		if !cast.Rows.Present() {
			cast.Dense = s.Output("Dense", quant.BF16, source.Rows, source.Cols)
		}
		scaleOddly(s, cast.Rows)
		then, copied := replaced(&cast, k.Out, chained.Out), &backend.Cast{Source: backend.Read(k.Out), Dense: chained.Out}
		cast.Source = backend.Read(dense)
		if discard { // so that it holds the same, whether or not it is written
			s.Given(copied)
		}
		chain := &backend.Chain{First: &chained, Then: []backend.Follower{{Kernel: then, Discard: discard}}}
		inTurn := []backend.Kernel{copied, &cast}
		if f.second != nil {
			second := &backend.Cast{Source: bf16Source(source.Rows, source.Cols, f.second, source.Inputs[0])}
			_, second.Cols = outputs{cols: "delayed"}.targets(s, "Second", shape{source.Rows, source.Cols})
			scaleOddly(s, second.Cols)
			chain.Then = append(chain.Then, backend.Follower{Kernel: second})
			inTurn = append(inTurn, &backend.Cast{Source: backend.Read(evaluated(s, second.Source)), Cols: second.Cols})
		}
		s.Run(chain).Like(inTurn...).Within(cast.ColumnSums.Tensor, columnSumBound(cast.ColumnSums, dense))
	}
}

// replaced returns a copy of k that names one tensor in the place of another.
func replaced(k backend.Kernel, old, with backend.Tensor) backend.Kernel {
	return backend.Rebind(k, func(t backend.Tensor, _ backend.Access) backend.Tensor {
		if t == old {
			return with
		}
		return t
	})
}

// evaluated returns the engine's own values of a source. The cases of Cast judge the formulas more closely.
func evaluated(s *Setup, source backend.Source) backend.Tensor {
	dense := s.Output("Dense", quant.BF16, source.Rows, source.Cols)
	s.Run(&backend.Cast{Source: source, Dense: dense}).Within(dense, Bound{Relative: 0x1p-7, Absolute: 0x1p-9})
	return dense
}

// scaleOddly gives a delayed target a scale other than 1.
func scaleOddly(s *Setup, t backend.Target) {
	if t.History.Present() {
		s.Prepare(func() { backend.Elements[float32](t.History)[0] = 37.5 })
	}
}

func buildChainedLoss(s *Setup, p product, data Data) {
	k := p.declareFast(s, "e4m3", data, p.m%16 == 8)
	s.Run(k).Within(k.Out, p.fastBound(k))
	chained, loss := *k, declareCrossEntropy(s, quant.BF16, shape{p.m, p.n}, Cycle(0), 0)
	chained.Out, loss.Counted = loss.Logits, s.Input("Counted", quant.FP32, p.m, 1, Cycle(1, 1, 0))
	s.Run(&backend.Chain{First: &chained, Then: []backend.Follower{{Kernel: loss}}}).Like(&backend.Cast{Source: backend.Read(k.Out), Dense: loss.Logits}, loss).
		Within(loss.Losses, lossBound).Within(loss.LogSums, lossBound)
}

// buildWidened runs a chain twice: the second time, the codes that it may discard are there already.
func (o outputs) buildWidened(s *Setup, x sample, unscaled bool) {
	cast := &backend.Cast{Source: identity(s, quant.BF16, x.shape, x.data)}
	cast.Rows, cast.Cols = o.targets(s, "", x.shape)
	for _, discard := range []bool{false, true} {
		chain := &backend.Chain{First: cast}
		for _, t := range []backend.Target{cast.Rows, cast.Cols} {
			if t.Present() {
				widen := &backend.Widen{In: t.Packed, Out: s.Output("Out", quant.BF16, t.Codes.Rows, t.Codes.Cols), Unscaled: unscaled && !t.OutlierValues.Present()}
				chain.Then = append(chain.Then, backend.Follower{Kernel: widen, Discard: discard})
			}
		}
		s.Run(chain)
	}
}
