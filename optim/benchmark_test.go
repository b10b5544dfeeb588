package optim

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// BenchmarkSolvers times a solver's whole step on the hidden matrices of a Llama, with no copies to write.
func BenchmarkSolvers(b *testing.B) {
	for _, m := range []struct {
		name   string
		onGPU  bool
		layers int
		shapes []matrixShape
		keys   int // k's rows, and v's
	}{
		{"cpu/llama-10m", false, 6, []matrixShape{{640, 384}, {384, 384}, {2048, 384}, {384, 1024}}, 128},
		{"cuda/llama-10m", true, 6, []matrixShape{{640, 384}, {384, 384}, {2048, 384}, {384, 1024}}, 128},
		{"cuda/llama-1.2b", true, 16, []matrixShape{{3072, 2048}, {2048, 2048}, {16384, 2048}, {2048, 8192}}, 512},
	} {
		b.Run(m.name, func(b *testing.B) {
			heap := hostHeap()
			if m.onGPU {
				heap = backend.HeapOf(gputest.Open(b))
			}
			params := randomParams(b, heap, m.layers, m.shapes)
			adamW, err := NewAdamW(AdamWOptions{})
			require.NoError(b, err)
			muon, err := NewMuon(MuonOptions{Match: func(string, []int) bool { return true }, Split: func(_ string, shape []int) []int {
				qkv, gateUp := m.shapes[0].rows, m.shapes[2].rows
				return map[int][]int{qkv: {qkv - 2*m.keys, m.keys, m.keys}, gateUp: {gateUp / 2, gateUp / 2}}[shape[0]]
			}})
			require.NoError(b, err)
			for _, s := range []solver{adamW.solver, muon.solver} {
				b.Run(s.core.method.name(), func(b *testing.B) { timeStep(b, heap, s.core, params) })
				require.NoError(b, s.Close())
			}
		})
	}
}

// shaped stands for a parameter.
type shaped struct{ matrixShape }

func (s *shaped) Shape() tensor.Shape { return tensor.Shape{s.rows, s.cols} }

func randomParams(b *testing.B, heap *backend.Heap, layers int, shapes []matrixShape) (params []*weights.Resident) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, shape := range shapes {
		values := make([]float32, shape.len())
		for i := range values {
			values[i] = float32(random.NormFloat64())
		}
		for range layers {
			p, err := weights.NewResident(heap, fmt.Sprint(len(params)), weights.Storage{}, values, shape.rows, shape.cols)
			require.NoError(b, err)
			b.Cleanup(p.Close)
			require.NoError(b, p.NeedGrad())
			require.NoError(b, backend.WriteFloats(heap, p.Grad.Codes, values))
			p.Owner, params = &shaped{shape}, append(params, p)
		}
	}
	return params
}

func timeStep(b *testing.B, heap *backend.Heap, c *core, params []*weights.Resident) {
	var step program.Builder
	require.NoError(b, c.record(heap, &step, weights.Step{Params: params, MicroBatches: 1}))
	scope, scratch := program.NewScope(heap), 0
	defer scope.Close()
	linked := scope.LinkIn(func(size int) *backend.Buffer { scratch = size; return scope.Arena(size) }, true, &step)[0]
	require.NoError(b, scope.Err())
	var control backend.Control
	require.NoError(b, c.Prepare(&control))
	require.NoError(b, linked.Run(&control))
	for b.Loop() {
		require.NoError(b, linked.Run(&control))
	}
	require.Zero(b, control.NonFinite)
	b.ReportMetric(float64(scratch)/(1<<20), "scratch-MiB")
}
