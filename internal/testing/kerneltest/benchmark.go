package kerneltest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/roofline"
	"github.com/octocoral-ml/octocoral/quant"
)

// Model is the size of the GPT whose kernels Benchmark times.
type Model struct{ Batch, Context, Width, Heads, Vocabulary int }

// Benchmark times a model's main kernels. Products report GFLOP/s. The rest report
// GB/s, counting the passes that they must make.
func Benchmark(b *testing.B, engine backend.Engine, m Model) {
	b.Helper()
	for _, c := range slices.Concat(m.castCases(), m.matMulCases(engine.Info()), m.layerCases(), m.optimizerCases()) {
		b.Run(c.Name, func(b *testing.B) { c.Benchmark(b, engine) })
	}
}

// Benchmark runs the case's stages on the engine alone, and times the last one.
// Only data declared before the first stage is made.
func (c Case) Benchmark(b *testing.B, engine backend.Engine) {
	b.Helper()
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	s, err := c.open(engine)
	defer s.close()
	check(err)
	for _, prepare := range s.host.stages[0].prepare {
		prepare()
	}
	check(s.upload())
	var earlier []backend.Kernel
	last := len(s.device.stages) - 1
	for _, stage := range s.device.stages[:last] {
		earlier = append(earlier, stage.kernels...)
	}
	// Repeats share out the cost of waiting for the device.
	const repeats = 8
	timed := s.device.stages[last].kernels
	start := func(kernels []backend.Kernel) func() {
		program, err := engine.Compile(kernels, backend.Options{Control: s.device.control, Capture: true})
		check(err)
		b.Cleanup(program.Close)
		control := make([]byte, s.device.control.Size())
		return func() {
			check(program.Run())
			check(engine.Read(control, s.device.control))
		}
	}
	start(append(earlier, timed...))()
	run := start(slices.Repeat(timed, repeats))
	for b.Loop() {
		run()
	}
	nanoseconds := float64(b.Elapsed().Nanoseconds()) / float64(b.N*repeats)
	amount, unit := work(timed[0])
	b.ReportMetric(nanoseconds, "ns/op")
	b.ReportMetric(amount/nanoseconds, unit)
}

// work returns the operations or the bytes of one kernel, and the unit of their rate.
func work(kernel backend.Kernel) (amount float64, unit string) {
	if operations := roofline.Operations(kernel); operations > 0 {
		return operations, "GFLOP/s"
	}
	return float64(roofline.Bytes(kernel)), "GB/s"
}

func (m Model) narrow() shape { return shape{m.Batch * m.Context, m.Width} }
func (m Model) wide() shape   { return shape{m.Batch * m.Context, 4 * m.Width} }

func (m Model) castCases() (cases []Case) {
	size := m.wide()
	for _, o := range []outputs{
		{rows: "e4m3"}, {"e4m3", "e4m3"}, {"delayed", "delayed"}, {"row", "row"}, {"1x128", "1x128"}, {"mx-up", "mx-up"},
		{rows: "quantile"}, {rows: "clamp-row-residual"}, {"nvfp4-stochastic", "nvfp4-random"},
	} {
		cases = append(cases, Case{Name: fmt.Sprint("Cast/", o), Build: func(s *Setup) {
			k := &backend.Cast{Source: identity(s, quant.BF16, size, Normal(1))}
			k.Rows, k.Cols = o.targets(s, "", size)
			s.Run(k)
		}})
	}
	for _, f := range fusions {
		cases = append(cases, Case{Name: fmt.Sprintf("Cast/%s %v %v", f.name, f.result, f.outputs), Build: func(s *Setup) {
			size := size
			if f.op == normalize || f.op == add {
				size = m.narrow()
			}
			f.dense = false
			f.build(s, size, Normal(1))
		}})
	}
	for _, name := range []string{"e4m3", "clamp-row-residual", "nvfp4"} {
		cases = append(cases, Case{Name: "Widen/" + name, Build: func(s *Setup) {
			k := &backend.Cast{Source: identity(s, quant.BF16, size, Normal(1)), Rows: s.Target("In", scheme(name), size.rows, size.cols)}
			s.Run(k)
			s.Run(&backend.Widen{In: k.Rows.Packed, Out: k.Source.First(), Unscaled: !k.Rows.OutlierValues.Present()})
		}})
	}
	return cases
}

// matMulCases are the three products of the MLP's first layer.
func (m Model) matMulCases(info backend.Info) (cases []Case) {
	tokens, in, out := m.Batch*m.Context, m.Width, 4*m.Width
	for i, p := range []product{{tokens, out, in}, {tokens, in, out}, {out, in, tokens}} {
		name := []string{"forward", "dgrad", "wgrad"}[i]
		for _, format := range activations {
			cases = append(cases, Case{Name: fmt.Sprintf("MatMul/%s %v", name, format), Build: func(s *Setup) {
				s.Run(&backend.MatMul{
					A: plainFactor(s, "A", format, p.m, p.k, i == 2, 0), B: plainFactor(s, "B", format, p.n, p.k, i > 0, 0),
					Out: s.Output("Out", []quant.Format{format, format, quant.FP32}[i], p.m, p.n),
				})
			}})
		}
		for _, kind := range []string{"e4m3", "row", "1x128"} {
			if spec := scheme(kind); info.MultipliesFP8(spec, spec) {
				cases = append(cases, Case{Name: fmt.Sprintf("MatMul/%s %s", name, kind), Build: func(s *Setup) {
					cast := func(rows int) *backend.Cast {
						return &backend.Cast{Source: identity(s, quant.BF16, shape{rows, p.k}, Normal(1)), Rows: s.Target("Factor", spec, rows, p.k)}
					}
					a, b := cast(p.m), cast(p.n)
					s.Run(a, b)
					s.Run(&backend.MatMul{
						A: backend.Factor{Packed: a.Rows.Packed}, B: backend.Factor{Packed: b.Rows.Packed},
						Out: s.Output("Out", []quant.Format{quant.BF16, quant.BF16, quant.FP32}[i], p.m, p.n),
					})
				}})
			}
		}
	}
	return cases
}

func (m Model) layerCases() (cases []Case) {
	for _, format := range activations {
		add := func(kernel string, build func(*Setup)) {
			cases = append(cases, Case{Name: fmt.Sprint(kernel, "/", format), Build: build})
		}
		a := causalSelf(m.Batch, m.Heads, m.Context, m.Width/m.Heads)
		a.Format = format
		add("Attention", func(s *Setup) {
			k := a.Forward(s, Normal(1))
			s.Run(&k)
		})
		add("AttentionBackward", func(s *Setup) {
			k := a.Backward(s, a.Forward(s, Normal(1)), Normal(1))
			s.Run(&k.Forward)
			s.Run(k)
		})
		add("NormBackward", func(s *Setup) {
			k, forward := normVariants[0].declare(s, format, m.narrow())
			s.Run(forward)
			s.Run(k)
		})
		add("CrossEntropy", func(s *Setup) {
			const chunk = 1024
			s.Run(declareCrossEntropy(s, format, shape{min(m.narrow().rows, chunk), m.Vocabulary}, Normal(1), 1))
		})
	}
	return cases
}

// optimizerCases work on the weight of the MLP's first layer.
func (m Model) optimizerCases() (cases []Case) {
	size := shape{4 * m.Width, m.Width}
	grad := func(s *Setup) backend.Tensor { return s.Input("Grad", quant.FP32, size.rows, size.cols, Normal(1)) }
	for _, p := range parameters {
		cases = append(cases, Case{Name: "AdamW/" + p.name, Build: func(s *Setup) {
			k := newAdamW()
			k.Tensors = append(k.Tensors, p.declare(s, 0, size))
			s.SetControl(adamControl(k, 1000))
			s.Run(k)
		}})
	}
	return append(cases, Case{Name: "GradNorm", Build: func(s *Setup) {
		s.Run(&backend.GradNorm{Grads: []backend.Packed{backend.Plain(grad(s))}, Scale: 1, Clip: 1})
	}}, Case{Name: "AddFP8", Build: func(s *Setup) {
		s.Run(&backend.AddFP8{Sum: s.Quantized("Sum", stored(quant.E4M3), size.rows, size.cols, Cycle(0)), Addend: grad(s)})
	}}, Case{Name: "Estimate", Build: func(s *Setup) {
		cast := &backend.Cast{Source: identity(s, quant.FP32, size, Normal(1)), Rows: s.Target("Quantized", scheme("e2m1-row"), size.rows, size.cols)}
		k := &backend.Estimate{
			Grad: grad(s), Weight: matrixOf(cast.Source), Format: cast.Source.Format, Quantized: cast.Rows.Packed,
			Estimator: quant.Estimator{K: 5, Cap: 3}, Out: s.Gradient("Out", size.rows, size.cols, false),
		}
		s.Run(cast)
		s.Run(k)
	}})
}
