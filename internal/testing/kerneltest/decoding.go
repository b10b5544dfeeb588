package kerneltest

import (
	"fmt"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
)

// storedMatrix declares a matrix under a scheme, or in BF16 for none.
func storedMatrix(s *Setup, name, schemeName string, rows, cols int) backend.Packed {
	if schemeName == "" {
		return backend.Plain(s.Input(name, quant.BF16, rows, cols, Varied(0.3)))
	}
	return s.Quantized(name, scheme(schemeName), rows, cols, Varied(0.3))
}

// packedProductCases multiply by codes as they are stored.
func packedProductCases() (cases []Case) {
	whole, many, turn := product{3, 100, 576}, product{40, 50, 272}, 0
	for _, name := range []string{"", "e4m3", "e5m2", "row", "column", "128x128", "mx-up", "mxfp4", "nvfp4", "nvfp4-16x16", "1x8", "e2m1-row", "e1m2"} {
		for _, p := range []product{{1, 1, 1}, {1, 4300, 128}, {1, 17, 4640}, {2, 33, 101}, whole, {backend.FewRows, 48, 2080}, many} {
			turn++
			format, e, scale := activations[turn%2], epilogues[turn%len(epilogues)], []float32{0, 0, 0.37}[turn%3]
			short := p == whole && slices.Contains([]string{"", "row", "nvfp4"}, name) || name == "nvfp4" && p.m >= backend.FewRows
			cases = append(cases, Case{fmt.Sprintf("MatMul/%v by stored %q/%v %s", format, name, p, e.name), short, func(s *Setup) {
				k := &backend.MatMul{A: plainFactor(s, "A", format, p.m, p.k, false, scale), B: backend.Factor{Packed: storedMatrix(s, "B", name, p.n, p.k)}}
				e.run(s, k, p, format, 0x1p-18)
			}})
		}
	}
	return append(cases, Case{"MatMul/huge values by tiny stored ones", false, func(s *Setup) {
		a, b := s.Input("A", quant.BF16, whole.m, whole.k, Normal(3e37)), s.Quantized("B", scheme("e2m1-row"), whole.n, whole.k, Normal(1e-30))
		epilogues[0].run(s, &backend.MatMul{A: backend.Factor{Packed: backend.Plain(a)}, B: backend.Factor{Packed: b}}, whole, quant.BF16, 0x1p-18)
	}})
}

// prologueCases chain a norm or a formula to a product of few rows.
func prologueCases() (cases []Case) {
	for i, name := range []string{"row", "nvfp4", "", "row", "nvfp4", "128x128"} {
		for j, prologue := range []string{"rms", "layer norm", "gate"} {
			p, format := []product{{1, 200, 2048}, {2, 40, 96}, {9, 24, 4128}}[(i+j)%3], activations[i%2]
			cases = append(cases, Case{fmt.Sprintf("Chain/%s then %v by stored %q/%v", prologue, format, name, p), i == 0, func(s *Setup) {
				cast := &backend.Cast{Source: prologueSource(s, prologue, format, p), Dense: s.Output("A", format, p.m, p.k)}
				k := &backend.MatMul{A: backend.Factor{Packed: backend.Plain(cast.Dense)}, B: backend.Factor{Packed: storedMatrix(s, "B", name, p.n, p.k)}}
				k.Out, k.Addend = s.Output("Out", format, p.m, p.n), s.Input("Addend", format, p.m, p.n, Normal(1))
				s.Given(cast) // so an engine that leaves A unwritten has the reference's
				// An element of A may round the other way.
				unit := map[quant.Format]float64{quant.FP32: 0x1p-17, quant.BF16: 0x1p-11}[format]
				s.Run(&backend.Chain{First: cast, Then: []backend.Follower{{Kernel: k, Discard: true}}}).
					Within(cast.Dense, Bound{Relative: 0x1p-16, Absolute: 0x1p-16}).Within(cast.Source.Norm.Stats, Bound{Relative: 0x1p-16, Absolute: 0x1p-18}).
					Within(k.Out, Bound{Absolute: unit, Magnitudes: func() []float64 { return p.magnitudes(k) }})
			}})
		}
	}
	return cases
}

func prologueSource(s *Setup, prologue string, format quant.Format, p product) backend.Source {
	if prologue == "gate" {
		both := s.Input("X", format, p.m, 2*p.k, Normal(1))
		half := func(first int) backend.View {
			return backend.View{Tensor: both, Layout: backend.NewLayout(first, backend.Axis{Size: p.m, Stride: 2 * p.k}, backend.Axis{Size: p.k, Stride: 1})}
		}
		return backend.Source{Rows: p.m, Cols: p.k, Expr: expr.SwiGLU(expr.In(0), expr.In(1)), Inputs: []backend.View{half(0), half(p.k)}, Format: format}
	}
	source := backend.Read(s.Input("X", format, p.m, p.k, Normal(2).plus(1)))
	source.Norm = backend.Norm{Gamma: s.Input("Gamma", quant.FP32, 1, p.k, Normal(1)), Stats: s.Output("Stats", quant.FP32, p.m, 2), Epsilon: 1e-5, RMS: prologue == "rms"}
	if !source.Norm.RMS {
		source.Norm.Beta = s.Input("Beta", quant.FP32, 1, p.k, Normal(1))
	}
	return source
}

// lengths declares the Int32 lengths of some sequences.
func lengths(s *Setup, values ...int32) backend.Tensor {
	t := s.Output("Lengths", backend.Int32, len(values), 1)
	s.Prepare(func() { copy(backend.Elements[int32](t), values) })
	return t
}

func storedEmbedCases() (cases []Case) {
	const period, vocabulary = 3, 41
	for i, name := range []string{"", "row", "nvfp4", "row", "nvfp4", "e5m2"} {
		format, width := activations[i/3], []int{48, 37}[i%2]
		cases = append(cases, Case{fmt.Sprintf("Embed/%v from stored %q/width=%d", format, name, width), i == 2, func(s *Setup) {
			s.Run(&backend.Embed{
				IDs: s.Indices("IDs", 2*period, vocabulary), Table: storedMatrix(s, "Table", name, vocabulary, width), Out: s.Output("Out", format, 2*period, width),
				Positions: s.Input("Positions", format, 10, width, Normal(1)), Period: period, Lengths: lengths(s, 10, period),
			})
		}})
	}
	return cases
}

func cachedAttentionCases() (cases []Case) {
	for i, c := range []struct {
		queries, keys, heads, kvHeads, width int
		lengths                              []int32
	}{
		{1, 1, 1, 1, 2, []int32{1}}, {1, 300, 6, 2, 64, []int32{300, 1, 128, 129}}, {1, 1100, 2, 1, 128, []int32{1031}},
		{1, 70, 3, 3, 24, []int32{33, 70}}, {1, 40, 2, 1, 6, []int32{17}}, {1, 200, 1, 1, 256, []int32{190}},
		{37, 130, 4, 2, 64, []int32{37, 100}}, {5, 9, 2, 2, 10, []int32{9}},
	} {
		for j, format := range activations {
			rotates := (i+j)%3 != 0
			cases = append(cases, Case{fmt.Sprintf("CachedAttention/%v rotates=%t/%v", format, rotates, c), i == 1 || i == 6, func(s *Setup) {
				batch, narrow := len(c.lengths), c.kvHeads*c.width
				k := &backend.CachedAttention{
					QKV: s.Input("QKV", format, batch*c.queries, c.heads*c.width+2*narrow, Normal(1)), Lengths: lengths(s, c.lengths...),
					Keys: s.Input("Keys", format, batch*c.keys, narrow, Normal(1)), Values: s.Input("Values", format, batch*c.keys, narrow, Normal(1)),
					Out: s.Output("Out", format, batch*c.queries, c.heads*c.width), Batch: batch, Heads: c.heads,
				}
				if rotates {
					k.Cosines, k.Sines = s.Input("Cosines", quant.FP32, c.keys, c.width/2, Normal(0.7)), s.Input("Sines", quant.FP32, c.keys, c.width/2, Normal(0.7))
				}
				s.Run(k).Within(k.Out, Bound{Absolute: attentionUnit(format, 1)}) // the values are about 1
			}})
		}
	}
	return cases
}

func largestCases() (cases []Case) {
	for i, c := range []struct {
		cols, count int
		data        Data
	}{
		{1, 1, Normal(1)}, {70, 64, Normal(1).plus(-1)}, {4097, 64, Normal(1)}, {9000, 5, Normal(1)}, {20000, 64, Cycle(1, 2, 2, -3)}, {270_000, 64, Normal(1)},
	} {
		for _, format := range activations {
			cases = append(cases, Case{fmt.Sprintf("Largest/%v/%d of %d", format, c.count, c.cols), i == 2, func(s *Setup) {
				in := s.Input("In", format, 2, c.cols+i, c.data)
				s.Run(&backend.Largest{In: backend.Columns{Tensor: in, Count: c.cols}, Out: s.Output("Out", backend.Int32, 2, 2*c.count)})
			}})
		}
	}
	return append(cases, Case{"Largest/-Inf", false, func(s *Setup) {
		in := s.Input("In", quant.FP32, 1, 300, Normal(1).With(-inf, 0.5))
		s.Run(&backend.Largest{In: backend.Whole(in), Out: s.Output("Out", backend.Int32, 1, 8)})
	}})
}
