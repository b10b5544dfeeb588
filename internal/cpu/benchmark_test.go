package cpu

import (
	"testing"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/kerneltest"
	"github.com/octocoral-ml/octocoral/quant"
)

func BenchmarkTiny(b *testing.B) {
	kerneltest.Benchmark(b, New(), kerneltest.Model{Batch: 16, Context: 64, Width: 128, Heads: 4, Vocabulary: 256})
}

func BenchmarkGEMM1024(b *testing.B) {
	const side = 1024
	kerneltest.Case{Build: func(s *kerneltest.Setup) {
		factor := func(name string) backend.Factor {
			return backend.Factor{Packed: backend.Plain(s.Input(name, quant.FP32, side, side, kerneltest.Normal(1)))}
		}
		s.Run(&backend.MatMul{A: factor("A"), B: factor("B"), Out: s.Output("Out", quant.FP32, side, side)})
	}}.Benchmark(b, New())
}
