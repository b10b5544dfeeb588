package kerneltest

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

func wireCases() (cases []Case) {
	// Each sample's amax is raised by a factor, as another rank's would raise it.
	samples := []struct {
		sample
		raised float32
	}{
		{sample{"random", shape{1, 1}, Normal(1)}, 1}, {sample{"random", ragged, Varied(1)}, 3}, {sample{"random", aligned, Varied(1e-3)}, 900},
		{sample{"zeros", small, Cycle(0)}, 1}, {sample{"huge", small, Normal(1e37)}, 2}, {sample{"subnormal", small, Normal(1e-39)}, 1},
		{sample{"NaN", small, Normal(1).With(nan, 0.5)}, 1}, {sample{"dwarfed", small, Normal(1e-20)}, 1e38},
	}
	for _, back := range []bool{false, true} {
		cases = append(cases, Case{fmt.Sprintf("Recode/back=%t", back), true, func(s *Setup) {
			k := &backend.Recode{Back: back, Headroom: 4}
			for _, x := range samples {
				grad := s.Quantized(fmt.Sprint("Grad ", x.sample), scheme("pow2"), x.rows, x.cols, x.data)
				s.Prepare(func() { backend.Elements[float32](grad.Scale)[1] *= x.raised })
				k.Parts = append(k.Parts, backend.WirePart{Grad: grad, Wire: s.Input(fmt.Sprint("Wire ", x.sample), backend.WireFormat, 1, x.rows*x.cols, Normal(99))})
			}
			s.Run(&backend.Aside{Kernel: k})
		}})
	}
	for _, x := range []sample{
		{"random", shape{1, 16}, Normal(99)}, {"random", shape{3, 20001}, Normal(99)}, {"random", shape{64, 4096}, Varied(3)},
		{"largest", shape{4, 32}, Cycle(448, -448)}, {"NaN", small, Normal(9).With(nan, 0.7)},
	} {
		cases = append(cases, Case{fmt.Sprint("SumShards/", x), x.rows == 3, func(s *Setup) {
			k := &backend.SumShards{In: s.Input("In", backend.WireFormat, x.rows, x.cols, x.data), Out: s.Output("Out", backend.WireFormat, 1, x.cols)}
			for k.Headroom = 1; k.Headroom < float32(x.rows); {
				k.Headroom *= 2
			}
			// The second sum reads the first, so it shows a missing wait.
			again := &backend.SumShards{In: k.Out, Out: s.Output("Again", backend.WireFormat, 1, x.cols), Headroom: 2}
			s.Run(&backend.Aside{Kernel: k}, &backend.Join{}, again)
		}})
	}
	return cases
}
