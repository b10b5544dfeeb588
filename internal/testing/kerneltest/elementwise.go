package kerneltest

import (
	"fmt"
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
)

// operationCases has each operation of package expr, as it is computed for each format.
func operationCases() (cases []Case) {
	inexact := []expr.Op{expr.Pow, expr.Exp, expr.Expm1, expr.Log, expr.Log1p, expr.Sin, expr.Cos, expr.Tanh, expr.Sigmoid, expr.Erf}
	for op := expr.Round; op < expr.Ops; op++ {
		for _, format := range activations {
			cases = append(cases, Case{fmt.Sprintf("Cast/%v/%v", op, format), format == quant.FP32 && op%8 == 0, func(s *Setup) {
				data := Normal(3).With(0, 0.1).With(1, 0.2).With(nan, 0.3).With(-30, 0.4).With(float32(math.Inf(1)), 0.5).With(1e-3, 0.6)
				inputs, tensors := make([]*expr.Expr, op.Arity()), make([]backend.Tensor, op.Arity())
				for i := range inputs {
					inputs[i], tensors[i] = expr.In(i), s.Input(fmt.Sprint("X", i), format, 13, 79, data)
				}
				k := &backend.Cast{Source: backend.Apply(expr.Of(op, inputs...).For(format), format, tensors...), Dense: s.Output("Dense", format, 13, 79)}
				if stage := s.Run(k); slices.Contains(inexact, op) {
					stage.Within(k.Dense, Bound{Relative: 0x1p-19, Absolute: 0x1p-126})
				}
			}})
		}
	}
	return cases
}

// arrangement is a way for a rows x cols matrix to lie in memory: its start, and then sizes and strides.
type arrangement struct {
	name string
	axes func(rows, cols int) []int
}

var arrangements = []arrangement{
	{"later rows", func(r, c int) []int { return []int{3 * c, r * c, 1} }},
	{"some columns", func(r, c int) []int { return []int{8, r, c + 16, c, 1} }},
	{"odd columns", func(r, c int) []int { return []int{1, r, 2*c + 1, c, 2} }},
	{"transposed", func(r, c int) []int { return []int{0, r, 1, c, r} }},
	{"transposed and reshaped", func(r, c int) []int { return []int{0, c, 1, r, c} }},
	{"heads", func(r, c int) []int { return []int{0, r, c / 2, 2, r * c / 2, c / 2, 1} }},
	// These are only read.
	{"row", func(r, c int) []int { return []int{0, r, 0, c, 1} }},
	{"column", func(r, c int) []int { return []int{2, r, 1, c, 0} }},
	{"scalar", func(r, c int) []int { return []int{5, r * c, 0} }},
}

var viewShapes = []shape{{5, 6}, {130, 144}}

// layoutOf takes a start, and then sizes and strides.
func layoutOf(numbers []int) backend.Layout {
	var axes []backend.Axis
	for pair := range slices.Chunk(numbers[1:], 2) {
		axes = append(axes, backend.Axis{Size: pair[0], Stride: pair[1]})
	}
	return backend.NewLayout(numbers[0], axes...)
}

// view declares a tensor that is large enough, or none for a view that is not Stored.
func (a arrangement) view(s *Setup, origin backend.Origin, format quant.Format, size shape) backend.View {
	v := backend.View{Origin: origin, Key: 0xFEDCBA9876543210, Layout: layoutOf(a.axes(size.rows, size.cols))}
	switch count := v.Layout.At(size.rows*size.cols-1) + 1; {
	case origin != backend.Stored:
	case format == backend.Int32:
		v.Tensor = s.Indices(a.name, count, 1000)
	default:
		v.Tensor = s.Input(a.name, format, 1, count, Normal(1))
	}
	return v
}

// withView returns x*view + 1, which is exact to the bit, and is not zero outside the matrix.
func withView(s *Setup, format quant.Format, size shape, view backend.View) backend.Source {
	source := backend.Apply(expr.Of(expr.MulAdd, expr.In(0), expr.In(1), expr.Number(1)), format, s.Input("X", format, size.rows, size.cols, Normal(1)))
	source.Inputs = append(source.Inputs, view)
	return source
}

func viewCases() (cases []Case) {
	contents := []backend.View{
		{Tensor: backend.Tensor{Format: quant.BF16}}, {}, {Tensor: backend.Tensor{Format: backend.Int32}}, {Origin: backend.Position}, {Origin: backend.Uniform},
	}
	for i, a := range arrangements {
		for j, content := range contents {
			for _, size := range viewShapes {
				name := fmt.Sprintf("Cast/view %s of content %d/%v", a.name, j, size)
				cases = append(cases, Case{name, i == j && size.rows == 5, func(s *Setup) {
					format := activations[(i+j)%2]
					source := withView(s, format, size, a.view(s, content.Origin, content.Tensor.Format, size))
					dense := s.Output("Dense", format, size.rows, size.cols)
					if s.Run(&backend.Cast{Source: source, Dense: dense}); j > 0 && content.Origin != backend.Uniform {
						return
					}
					k := &backend.Cast{Source: source, ColumnSums: s.Gradient("ColumnSums", 1, size.cols, false)}
					k.Rows, k.Cols = outputs{"e4m3", "e4m3"}.targets(s, "", size)
					s.Run(k).Within(k.ColumnSums.Tensor, columnSumBound(k.ColumnSums, dense))
				}})
			}
		}
	}
	return append(cases, Case{"Cast/six inputs", false, func(s *Setup) {
		sum, tensors := expr.Number(0), make([]backend.Tensor, backend.MostInputs)
		for i := range tensors {
			sum, tensors[i] = expr.Of(expr.Sub, expr.In(i), sum), s.Input(fmt.Sprint("X", i), activations[i%2], 40, 136, Normal(1))
		}
		s.Run(&backend.Cast{Source: backend.Apply(sum, quant.BF16, tensors...), Rows: s.Target("Rows", scheme("row"), 40, 136)})
	}}, Case{"Cast/a constant", false, func(s *Setup) {
		source := backend.Source{Rows: 3, Cols: 11, Expr: expr.Number(0.1), Format: quant.BF16}
		s.Run(&backend.Cast{Source: source, Dense: s.Output("Dense", quant.FP32, 3, 11)}, &backend.Cast{Source: source, Rows: s.Target("Rows", scheme("e4m3"), 3, 11)})
	}})
}

// halvesCases have many inputs, laid out as for a gate's gradient and for a rotation. Their formulas are exact to the bit.
func halvesCases() (cases []Case) {
	for _, format := range activations {
		for i, size := range []shape{{6, 12}, {130, 256}, {8, 512}, {136, 192}} {
			rows, half, quarter := size.rows, size.cols/2, size.cols/4
			for kind, layouts := range [][][]int{ // the last of each is of positions
				{{0, rows, 2 * half, 2, 0, half, 1}, {half, rows, 2 * half, 2, 0, half, 1}, {0, rows, half, 2, 0, half, 1}, {0, rows, 0, 2, 1, half, 0}},
				{
					{0, rows * size.cols, 1}, {quarter, 2 * rows, half, 2, -quarter, quarter, 1},
					{0, 2, 0, rows / 2, quarter, 4, 0, quarter, 1}, {0, rows, 0, 4, 1, quarter, 0},
				},
			} {
				cases = append(cases, Case{fmt.Sprintf("Cast/halves of a %s %v/%v", []string{"gate", "rotation"}[kind], format, size), i == 1 && format == quant.BF16, func(s *Setup) {
					formula := expr.Of(expr.MulAdd, expr.In(0), expr.Of(expr.Sub, expr.In(2), expr.In(3)), expr.In(1))
					source := backend.Source{Rows: rows, Cols: size.cols, Expr: formula, Format: format}
					for j, numbers := range layouts {
						v := backend.View{Origin: backend.Position, Layout: layoutOf(numbers)}
						if j < len(layouts)-1 {
							v.Origin, v.Tensor = backend.Stored, s.Input(fmt.Sprint("X", j), format, rows, size.cols, Normal(1))
						}
						source.Inputs = append(source.Inputs, v)
					}
					dense := s.Output("Dense", format, rows, size.cols)
					s.Run(&backend.Cast{Source: source, Dense: dense})
					for _, scheme := range [][]string{{"e5m2"}, {"delayed", "1x128"}, {"row"}, {"delayed"}}[i] {
						k := &backend.Cast{Source: source, ColumnSums: s.Gradient("ColumnSums", 1, size.cols, false)}
						k.Rows, k.Cols = outputs{scheme, scheme}.targets(s, "", size)
						s.Run(k).Within(k.ColumnSums.Tensor, columnSumBound(k.ColumnSums, dense))
					}
				}})
			}
		}
	}
	return cases
}

func scatterCases() (cases []Case) {
	for i, a := range arrangements[:6] {
		for j, size := range viewShapes {
			cases = append(cases, Case{fmt.Sprintf("Scatter/%s/%v", a.name, size), i == 1 && j == 0, func(s *Setup) {
				s.Run(&backend.Scatter{Source: identity(s, activations[i%2], size, Normal(1)), Out: a.view(s, backend.Stored, activations[(i/2+j)%2], size)})
			}})
		}
	}
	return cases
}

func reduceCases() (cases []Case) {
	for i, size := range []shape{{1, 2}, {5, 6}, {130, 144}, {1, 100004}, {3, 8200}, {9001, 2}, {300, 1030}, {70000, 8}} {
		for variant := range 4 {
			k := backend.Reduce{Max: variant&1 != 0, Down: variant&2 != 0}
			cases = append(cases, Case{fmt.Sprintf("Reduce/max=%t down=%t/%v", k.Max, k.Down, size), i == 1, func(s *Setup) {
				k, results := k, size.rows
				if k.Down {
					results = size.cols
				}
				view := arrangements[(i+2*variant)%len(arrangements)].view(s, backend.Stored, quant.FP32, size)
				k.Source, k.Out = withView(s, activations[i%2], size, view), s.Output("Out", quant.FP32, 1, results)
				if stage := s.Run(&k); !k.Max {
					// The terms are about 1, and so is their mean.
					stage.Within(k.Out, Bound{Absolute: 0x1p-20 * float64(size.rows*size.cols/results)})
				}
			}})
		}
	}
	for _, down := range []bool{false, true} {
		cases = append(cases, Case{fmt.Sprintf("Reduce/max down=%t/NaN", down), false, func(s *Setup) {
			x := s.Input("X", quant.FP32, 40, 40, Normal(1).plus(-9).With(nan, 0.3).With(float32(math.Inf(1)), 0.6).With(float32(math.Inf(-1)), 0.601))
			s.Run(&backend.Reduce{Source: backend.Read(x), Max: true, Down: down, Out: s.Output("Out", quant.FP32, 1, 40)})
		}})
	}
	return cases
}
