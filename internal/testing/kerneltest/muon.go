package kerneltest

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// declareParts cuts every other matrix into three, within a thread's rows and a tile.
func declareParts(tensor int, size shape, declare func(name string, inside, padded shape) backend.Tensor) (parts []backend.MuonPart) {
	ends := []int{size.rows}
	if tensor%2 == 0 && size.rows > 4 {
		ends = []int{size.rows/2 + 1, size.rows/2 + 2, size.rows}
	}
	first := 0
	for i, end := range ends {
		x := declare(fmt.Sprint("Tensor", tensor, ".X", i), shape{end - first, size.cols}, shape{backend.MuonSide(end - first), backend.MuonSide(size.cols)})
		parts, first = append(parts, backend.MuonPart{First: first, Rows: end - first, X: x, Gain: 2.3 + float32(tensor+i)}), end
	}
	return parts
}

func momentumCases() (cases []Case) {
	for i, formats := range []struct{ grad, m quant.Format }{{}, {grad: quant.E4M3}, {quant.E4M3, quant.FP16}} {
		for _, c := range []struct {
			name   string
			data   Data
			shapes []shape
		}{
			{"ragged", Varied(0.01), []shape{ragged, {1, 1}, small, {24, 40}}},
			{"aligned", Varied(3), []shape{{128, 256}, {3, 128}, aligned}},
			{"more tiles than threads", Normal(1), []shape{{8, 128 * 260}}},
			{"zeros", Cycle(0), []shape{small}},
			{"below the least norm", Normal(1e-12), []shape{small}},
		} {
			name := fmt.Sprintf("Momentum/%v %v/%s", formats.grad, formats.m, c.name)
			cases = append(cases, Case{name, i != 1 && c.name == "ragged", func(s *Setup) {
				k := &backend.Momentum{Beta: 0.95}
				for j, size := range c.shapes {
					k.Tensors = append(k.Tensors, backend.MomentumTensor{
						Grad: declareState(s, j, "Grad", formats.grad, size, c.data), M: declareState(s, j, "M", formats.m, size, c.data),
						Parts: declareParts(j, size, func(name string, _, padded shape) backend.Tensor {
							return s.Output(name, quant.BF16, padded.rows, padded.cols)
						}),
					})
				}
				// Engines add the squares in different orders, but the norm has only BF16's bits: none of these is near a tie.
				threeSteps(s, k)
			}})
		}
	}
	return cases
}

func muonCases() []Case {
	return updateCases("Muon", func(s *Setup, kinds []parameter, shapes []shape) backend.Kernel {
		k := &backend.Muon{Seed: seed}
		for _, size := range shapes {
			for _, p := range kinds {
				i := len(k.Tensors)
				parts := declareParts(i, size, func(name string, inside, padded shape) backend.Tensor {
					return s.Input(name, quant.BF16, padded.rows, padded.cols, Varied(0.1).within(inside))
				})
				k.Tensors = append(k.Tensors, backend.MuonTensor{WeightUpdate: p.declareUpdate(s, i, size), Parts: parts})
			}
		}
		return k
	})
}

// newtonSchulzCases are the products of Muon, which have an addend, and run two at a time.
func newtonSchulzCases() (cases []Case) {
	for i, p := range []product{{5, 17, 3}, {48, 80, 96}, {72, 24, 304}} {
		for j, layout := range layouts[:2] {
			for _, format := range activations {
				name := fmt.Sprintf("BatchedMatMul/%v %s/%v addend", format, layout, p)
				cases = append(cases, Case{name, i == 1 && j == 1 && format == quant.BF16, func(s *Setup) {
					var both [2]*backend.BatchedMatMul
					for n := range both {
						k := p.declareBatched(s, format, activations[(i+j+1)%2], layout)
						k.Addend, k.Alpha, k.Beta = s.Input("Addend", k.Out.Format, k.Out.Rows, k.Out.Cols, Normal(3)), 0.8, -0.7
						both[n] = k
					}
					kernels := []backend.Kernel{both[0], both[1]}
					if i > 0 && format == both[0].Out.Format {
						kernels = []backend.Kernel{&backend.Aside{Kernel: both[0]}, both[1], new(backend.Join)}
					}
					s.Run(kernels...).Within(both[0].Out, p.batchedBound(both[0])).Within(both[1].Out, p.batchedBound(both[1]))
				}})
			}
		}
	}
	return cases
}
