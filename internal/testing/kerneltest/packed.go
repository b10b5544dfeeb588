package kerneltest

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

func widenCases() (cases []Case) {
	samples := append(randomSamples(shape{1, 1}, small, ragged, aligned),
		sample{"huge", shape{35, 133}, Normal(3e37).With(3.4e38, 0.2).With(-3.4e38, 0.9)},
		sample{"subnormal", small, Normal(1e-39)},
		sample{"NaN", small, Normal(1).With(nan, 0.5)})
	for _, c := range []struct {
		scheme   string
		out      quant.Format
		unscaled bool
	}{
		{"e4m3", quant.BF16, true}, {"e4m3", quant.FP32, false}, {"e5m2", quant.BF16, false}, {"e5m2", quant.BF16, true},
		{"row", quant.BF16, true}, {"1x128-e5m2", quant.FP32, false}, {"128x128", quant.BF16, true},
		{"mx-up", quant.BF16, true}, {"mxfp4-random", quant.BF16, true},
		{"nvfp4", quant.BF16, true}, {"nvfp4-16x16", quant.FP32, false},
		{"e2m1-row", quant.BF16, true}, {"ties-up", quant.BF16, false}, {"e1m2", quant.BF16, false},
		{"clamp-row-residual", quant.BF16, false}, {"clamp-column-residual", quant.FP32, false},
		{"clamp-tensor-residual", quant.BF16, false}, {"fitted", quant.BF16, true}, {"fitted-residual", quant.BF16, false},
	} {
		name := fmt.Sprintf("Widen/%s to %v unscaled=%t", c.scheme, c.out, c.unscaled)
		widen := func(s *Setup, in backend.Packed) {
			s.Run(&backend.Widen{In: in, Out: s.Output("Out", c.out, in.Codes.Rows, in.Codes.Cols), Unscaled: c.unscaled})
		}
		for _, x := range samples {
			short := x.shape == ragged && (c.scheme == "nvfp4" || c.scheme == "clamp-row-residual" || c.scheme == "clamp-tensor-residual")
			cases = append(cases, Case{fmt.Sprintf("%s/%v", name, x), short, func(s *Setup) {
				widen(s, s.Quantized("In", scheme(c.scheme), x.rows, x.cols, x.data))
			}})
		}
		cases = append(cases, Case{name + "/every code", false, func(s *Setup) {
			in := s.Quantized("In", scheme(c.scheme), 16, 32, Normal(1))
			s.Prepare(func() {
				codes := backend.Elements[byte](in.Codes)
				for i := range codes {
					codes[i] = byte(i)
				}
			})
			widen(s, in)
		}})
	}
	return cases
}

func addCases() (cases []Case) {
	for _, format := range []quant.Format{quant.E4M3, quant.E5M2} {
		for _, addend := range []quant.Format{quant.FP32, quant.FP16, quant.BF16} {
			// The offsets are in elements.
			add := func(name string, size shape, sumOffset, addendOffset int, start Data, addends ...Data) {
				short := format == quant.E4M3 && size == ragged
				cases = append(cases, Case{fmt.Sprintf("AddFP8/%v plus %v/%s %v", format, addend, name, size), short, func(s *Setup) {
					sum := s.Quantized("Sum", quant.Spec{Format: format, Scale: powerOfTwo}, size.rows, size.cols, start)
					s.Misalign(&sum.Codes, sumOffset)
					for _, data := range addends {
						k := &backend.AddFP8{Sum: sum, Addend: s.Input("Addend", addend, size.rows, size.cols, data)}
						s.Misalign(&k.Addend, addendOffset*addend.Bits()/8)
						s.Run(k)
					}
				}})
			}
			ten := make([]Data, 10)
			for i := range ten {
				ten[i] = Normal(float64(1 + i*i%7)).plus(0.5)
			}
			add("ten", shape{1, 1}, 0, 0, Cycle(0), ten...)
			add("ten", shape{64, 128}, 0, 0, Cycle(0), ten...)
			add("ten misaligned", shape{33, 67}, 3, 1, Normal(1), ten...)
			add("sum misaligned", ragged, 5, 0, Normal(1), ten[:2]...)
			add("addend misaligned", shape{32, 64}, 0, 3, Normal(1), ten[:2]...)
			add("zero total", small, 0, 0, Cycle(0.5, -2), Cycle(-0.5, 2), Cycle(0), Normal(1e-3))
			add("overflow", small, 0, 0, Cycle(3e4, 1), Cycle(6e4, 1), Cycle(3e38, 1), Cycle(3e38, 1))
			add("NaN", small, 0, 0, Normal(1), Normal(1).With(nan, 1), Normal(1))
			add("Inf", small, 0, 0, Normal(1), Normal(1).With(-inf, 0))
		}
	}
	return cases
}

func historyCases() (cases []Case) {
	specs := []quant.Spec{
		scheme("delayed"), scheme("delayed-margin"), scheme("delayed-warm-up"),
		{Format: quant.E4M3, History: quant.History{Length: 1}},
		{Format: quant.E5M2, Epsilon: 0.25, History: quant.History{Length: 1500, Margin: 1}},
	}
	for _, count := range []int{1, 70} {
		cases = append(cases, Case{fmt.Sprintf("UpdateHistories/%d states", count), count > 1, func(s *Setup) {
			k := &backend.UpdateHistories{}
			for i := range count {
				spec := specs[i%len(specs)]
				k.States = append(k.States, backend.HistoryState{Spec: spec, History: s.history(fmt.Sprint("History", i), spec), KeepPending: i%2 == 1})
			}
			amaxes := []float32{3, 0.01, 0, 700, 1e-40, inf, 2, 0.2, 3e38, 0.1, 5}
			for step := range amaxes {
				s.SetControl(backend.Control{NonFinite: uint32(step % 4 / 3)})
				s.Prepare(func() {
					for i, state := range k.States {
						observed := numeric.State{History: backend.Elements[float32](state.History), Observe: true}
						numeric.TensorScale(state.Spec, amaxes[(step+i)%len(amaxes)], observed)
					}
				})
				s.Run(k)
			}
		}})
	}
	return cases
}
