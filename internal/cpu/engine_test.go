package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/fp4"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/testing/kerneltest"
	"github.com/octocoral-ml/octocoral/quant"
)

func TestKernels(t *testing.T) {
	e := mixed{newEngine(1), newEngine(3)}
	kerneltest.Run(t, e)
	kerneltest.RunCases(t, e, []kerneltest.Case{{Name: "MatMul/two slabs", Short: true, Build: twoSlabs(quant.FP32)}, {Name: "MatMul/two slabs of BF16", Build: twoSlabs(quant.BF16)}})
}

func TestInfo(t *testing.T) {
	model := fmt.Sprintf("3 %s cores, %s", runtime.GOARCH, simd.Name())
	assert.Equal(t, backend.Info{Name: "cpu", Model: model, BF16Instructions: simd.MultipliesBF16()}, newEngine(3).Info())
	assert.Equal(t, newEngine(runtime.GOMAXPROCS(0)).Info(), New().Info())
}

// mixed runs a stage's first run on one thread and its later ones on several, and
// the suite wants the same bits from all. Its scratch memory starts as NaN.
type mixed struct {
	*engine
	several *engine
}

func (m mixed) Compile(kernels []backend.Kernel, options backend.Options) (backend.Program, error) {
	if !options.Capture {
		return m.engine.Compile(kernels, options)
	}
	compiled, err := m.several.Compile(kernels, options)
	if p, ok := compiled.(*program); ok {
		for _, memory := range append(slices.Clone(p.workers), p.scratch.shared.Host) {
			copy(memory, slices.Repeat([]byte{0xFF}, len(memory)))
		}
	}
	return compiled, err
}

func twoSlabs(format quant.Format) func(*kerneltest.Setup) {
	const rows, depth, cols = backend.FewRows + 19, slabDepth + 40, tileCols + 7
	return func(s *kerneltest.Setup) {
		// Sums of these are exact in any order.
		input := func(name string, format quant.Format, rows, cols int) backend.Tensor {
			return s.Input(name, format, rows, cols, kerneltest.Cycle(1, -2, 3, 0, 5, -1, 2, 4, -3, 1, -6))
		}
		s.Run(&backend.MatMul{
			A: backend.Factor{Packed: backend.Plain(input("A", format, rows, depth))}, B: backend.Factor{Packed: backend.Plain(input("B", format, cols, depth))},
			Bias: input("Bias", quant.FP32, 1, cols), Addend: input("Addend", quant.FP32, rows, cols), Out: s.Output("Out", quant.FP32, rows, cols),
		})
	}
}

// compile places the kernels' tensors, which hold zeros.
func compile(t *testing.T, e backend.Engine, kernels ...backend.Kernel) (backend.Program, error) {
	t.Helper()
	control := backend.NewControl()
	place := func(tensor *backend.Tensor) {
		if tensor.Buffer.Host == nil {
			require.NoError(t, e.Alloc(tensor.Buffer))
		}
	}
	place(&control)
	for _, k := range kernels {
		kerneltest.Walk(k, place)
	}
	return e.Compile(kernels, backend.Options{Control: control})
}

func TestRunsAllocateNoTensorsAndLeaveNothingBehind(t *testing.T) {
	e, goroutines := newEngine(3), runtime.NumGoroutine()
	random := rand.New(rand.NewPCG(1, 1))
	kernels := slices.DeleteFunc(kerneltest.Kernels(e.Info()), func(backend.Kernel) bool { return random.IntN(8) > 0 })
	p, err := compile(t, e, kernels...)
	require.NoError(t, err)
	assert.Positive(t, e.Workspace())

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.NoError(t, p.Run())
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16<<10), "bytes allocated by %d kernels", len(kernels))
	// A goroutine may still be returning after it has said that it is done.
	for range 1000 {
		if runtime.NumGoroutine() > goroutines {
			time.Sleep(time.Millisecond)
		}
	}
	assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines)

	p.Close()
	p.Close()
	assert.Zero(t, e.Workspace())
	assert.ErrorContains(t, p.Run(), "closed")
}

func TestBadKernelsGiveErrors(t *testing.T) {
	e := newEngine(2)
	codes := backend.Factor{Packed: backend.NewPacked(quant.Spec{Format: quant.E4M3}, 4, 4)}
	_, err := compile(t, e, &backend.MatMul{A: codes, B: codes, Out: backend.NewTensor(quant.FP32, 4, 4)})
	require.ErrorContains(t, err, "not E4M3: widen it first")

	k := &backend.Embed{IDs: backend.NewTensor(backend.Int32, 500, 1), Table: backend.Plain(backend.NewTensor(quant.FP32, 3, 64)), Out: backend.NewTensor(quant.FP32, 500, 64)}
	p, err := compile(t, e, k)
	require.NoError(t, err)
	backend.Elements[int32](k.IDs)[499] = 3
	require.ErrorContains(t, p.Run(), "do not fit")
	backend.Elements[int32](k.IDs)[499] = 2
	require.NoError(t, p.Run())
}

func TestIdleThreadsSleepAndWake(t *testing.T) {
	p := &program{engine: newEngine(4)}
	var order [3][4]int
	for round := range order {
		p.serial(func() { time.Sleep(5 * patience); order[round][0] = 1 })
		p.parallel(3, func(_ worker, i int) { order[round][i+1] = order[round][0] + 1 })
	}
	require.NoError(t, p.allocate())
	require.NoError(t, p.Run())
	assert.Equal(t, [3][4]int{{1, 2, 2, 2}, {1, 2, 2, 2}, {1, 2, 2, 2}}, order)
}

func TestSlopeTableIsExact(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	y := []float32{0, 0.25, 5, 6, -7, 3.5, float32(math.NaN())}
	for range 20000 {
		// Half lie very near a midpoint, where the slope is steepest.
		y = append(y, 14*random.Float32()-7, 0.75+float32(math.Ldexp(random.NormFloat64(), -random.IntN(26))))
	}
	for _, estimator := range []quant.Estimator{{K: 5, Cap: 3}, {K: 1, Cap: 3}, {K: 100, Cap: 1e9}} {
		for _, format := range []quant.Format{quant.E2M1, quant.E1M2} {
			slopes := slices.Clone(y)
			simd.MidpointDistance(slopes, format)
			newSlopeTable(estimator).lookUp(slopes)
			for i, got := range slopes {
				if want := fp4.Slope(y[i], format, estimator); got != want {
					require.Equal(t, want, got, "%v at %v in %v", estimator, y[i], format)
				}
			}
		}
	}
}
