package kerneltest

import (
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
)

// product is the shape of a MatMul.
type product struct{ m, n, k int }

func (p product) String() string { return fmt.Sprintf("%dx%dx%d", p.m, p.n, p.k) }

var (
	raggedProduct = product{130, 145, 259}
	products      = []product{{1, 1, 1}, {5, 17, 3}, {8, 33, 1001}, {1, 64, 128}, {70, 1, 40}, {48, 80, 96}, raggedProduct, {256, 128, 256}}
)

// epilogue is what a MatMul adds to its product.
type epilogue struct {
	name                  string
	bias, addend, inPlace bool
}

var epilogues = []epilogue{
	{name: "plain"},
	{name: "bias", bias: true},
	{name: "in place", addend: true, inPlace: true},
	{name: "bias addend", bias: true, addend: true},
	{name: "bias in place", bias: true, addend: true, inPlace: true},
}

// run declares the rest of k and adds its stage. unit is the error allowed for each
// unit of sum|a||b|.
func (e epilogue) run(s *Setup, k *backend.MatMul, p product, out quant.Format, unit float64) {
	if e.bias {
		k.Bias = s.Input("Bias", out, 1, p.n, Normal(3))
	}
	if e.addend {
		k.Addend = s.Input("Addend", out, p.m, p.n, Normal(3))
	}
	if k.Out = k.Addend; !e.inPlace {
		k.Out = s.Output("Out", out, p.m, p.n)
	}
	s.Run(k).Within(k.Out, Bound{Absolute: unit, Magnitudes: func() []float64 { return p.magnitudes(k) }})
}

func (p product) magnitudes(k *backend.MatMul) []float64 {
	a, b := factorMagnitudes(k.A), factorMagnitudes(k.B)
	sums := make([]float64, p.m*p.n)
	for i := range sums {
		right := b[i%p.n*p.k:][:p.k]
		for j, left := range a[i/p.n*p.k:][:p.k] {
			sums[i] += left * right[j]
		}
	}
	return addMagnitudes(addMagnitudes(sums, k.Bias), k.Addend)
}

func batchedCases() (cases []Case) {
	for i, p := range []product{{1, 1, 1}, {5, 17, 3}, {48, 80, 96}, {70, 24, 300}} {
		for j, layout := range layouts {
			for _, format := range activations {
				cases = append(cases, Case{fmt.Sprintf("BatchedMatMul/%v %s/%v", format, layout, p), i == 1 && j == 1, func(s *Setup) {
					k := p.declareBatched(s, format, activations[(i+j)%2], layout)
					s.Run(k).Within(k.Out, p.batchedBound(k))
				}})
			}
		}
	}
	return cases
}

func (p product) declareBatched(s *Setup, factors, out quant.Format, layout string) *backend.BatchedMatMul {
	const batch = 3
	factor := func(name string, rows int, transposed bool) backend.Factor {
		cols := p.k
		if transposed {
			rows, cols = cols, rows
		}
		return backend.Factor{Packed: backend.Plain(s.Input(name, factors, batch*rows, cols, Normal(1))), Transposed: transposed}
	}
	return &backend.BatchedMatMul{
		A: factor("A", p.m, layout[0] == 'T'), B: factor("B", p.n, layout[1] == 'T'), Out: s.Output("Out", out, batch*p.m, p.n), Batch: batch,
	}
}

// batchedBound is for coefficients of at most 1.
func (p product) batchedBound(k *backend.BatchedMatMul) Bound {
	return Bound{Absolute: 0x1p-20, Magnitudes: func() (all []float64) {
		for part := range k.Batch {
			all = append(all, p.magnitudes(k.Part(part))...)
		}
		return all
	}}
}

// factorMagnitudes returns the magnitudes of a factor's values, outer x inner.
func factorMagnitudes(f backend.Factor) []float64 {
	t, err := f.Download(reference.Engine{})
	must(err)
	outer, inner := f.Shape()
	magnitudes := make([]float64, outer*inner)
	for i := range magnitudes {
		row, col := i/inner, i%inner
		if f.Transposed {
			row, col = col, row
		}
		magnitudes[i] = math.Abs(float64(t.Spec.Format.Decode(t.Code(row, col)) * t.BlockScale(row, col) * t.Scale))
	}
	return magnitudes
}

// plainFactor declares an FP32 or BF16 factor, with a Scale unless that is zero.
func plainFactor(s *Setup, name string, format quant.Format, outer, inner int, transposed bool, scale float32) backend.Factor {
	if transposed {
		outer, inner = inner, outer
	}
	f := backend.Factor{Packed: backend.Plain(s.Input(name, format, outer, inner, Varied(1))), Transposed: transposed}
	if scale != 0 {
		f.Scale = s.Input(name+".Scale", quant.FP32, 1, 2, Cycle(scale, 99))
	}
	return f
}

var layouts = []string{"NN", "NT", "TN", "TT"} // T marks a transposed A, then B

func matMulCases() (cases []Case) {
	// The options turn at different rates, so that each meets every layout and format.
	turn := 0
	for _, formats := range [][2]quant.Format{{quant.FP32, quant.FP32}, {quant.BF16, quant.BF16}, {quant.BF16, quant.FP32}, {quant.FP32, quant.BF16}} {
		for _, layout := range layouts {
			for _, p := range products {
				turn++
				e, scales := epilogues[turn%len(epilogues)], [][2]float32{{}, {0.37, 0}, {}, {0, 1.9}, {0.37, 1.9}, {}, {1.9, 0.37}}[turn%7]
				name := fmt.Sprintf("MatMul/%v to %v %s/%v %s scales=%v", formats[0], formats[1], layout, p, e.name, scales)
				cases = append(cases, Case{name, p == raggedProduct && formats[0] == formats[1], func(s *Setup) {
					e.run(s, &backend.MatMul{
						A: plainFactor(s, "A", formats[0], p.m, p.k, layout[0] == 'T', scales[0]),
						B: plainFactor(s, "B", formats[0], p.n, p.k, layout[1] == 'T', scales[1]),
					}, p, formats[1], 0x1p-18)
				}})
			}
		}
	}
	return cases
}

func fp8MatMulCases(info backend.Info) (cases []Case) {
	turn := 0
	for _, pair := range [][2]string{
		{"e4m3", "e4m3"}, {"e5m2", "e4m3"}, {"e4m3", "e5m2"}, {"row", "row"},
		{"1x128", "1x128"}, {"1x128", "128x128"}, {"1x128-e5m2", "128x128"},
	} {
		a, b := scheme(pair[0]), scheme(pair[1])
		if !info.MultipliesFP8(a, b) {
			continue
		}
		for _, out := range activations {
			for _, p := range append([]product{{256, 384, 512}}, products...) {
				turn++
				e, fast := epilogues[turn%len(epilogues)], turn%2 == 0 && a.Block != strip128
				name := fmt.Sprintf("MatMul/%s by %s to %v/%v %s fast=%t", pair[0], pair[1], out, p, e.name, fast)
				cases = append(cases, Case{name, p == raggedProduct && out == quant.BF16, func(s *Setup) {
					// FP8 tensor cores keep about 14 bits of each term, under the largest one's exponent.
					e.run(s, &backend.MatMul{
						A:                backend.Factor{Packed: s.Quantized("A", a, p.m, p.k, Varied(1))},
						B:                backend.Factor{Packed: s.Quantized("B", b, p.n, p.k, Varied(0.3))},
						FastAccumulation: fast,
					}, p, out, 0x1p-9)
				}})
			}
		}
	}
	return cases
}
