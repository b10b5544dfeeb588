package cuda

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/kerneltest"
	"github.com/octocoral-ml/octocoral/quant"
)

func fakeEngine(t *testing.T) (*fakeMachine, *engine) {
	t.Helper()
	machine := newFakeMachine()
	e, err := machine.system().open(0)
	require.NoError(t, err)
	return machine, e
}

func onFakeAndGPU(t *testing.T, test func(*testing.T, backend.Engine)) {
	t.Helper()
	t.Run("fake", func(t *testing.T) {
		_, e := fakeEngine(t)
		test(t, e)
	})
	t.Run("GPU", func(t *testing.T) { test(t, gpuEngine(t)) })
}

// allocated gives places to the tensors in what root points to, and returns root.
func allocated[T any](t testing.TB, e backend.Engine, root *T) *T {
	t.Helper()
	kerneltest.Walk(root, func(tensor *backend.Tensor) { require.NoError(t, e.Alloc(tensor.Buffer)) })
	return root
}

func deviceTensor(t testing.TB, e backend.Engine, format quant.Format, rows, cols int) backend.Tensor {
	t.Helper()
	return *allocated(t, e, new(backend.NewTensor(format, rows, cols)))
}

func deviceValues[T any](t testing.TB, e backend.Engine, tensor backend.Tensor) []T {
	t.Helper()
	contents := make([]byte, tensor.Size())
	require.NoError(t, e.Read(contents, tensor))
	return backend.As[T](contents)
}

func TestTransfersKeepTheirOrder(t *testing.T) {
	onFakeAndGPU(t, func(t *testing.T, e backend.Engine) {
		const size = (stagingChunks+2)*stagingChunk + 3
		tensor, want, source := deviceTensor(t, e, quant.E4M3, size, 1), make([]byte, size), make([]byte, size)
		require.True(t, bytes.Equal(want, deviceValues[byte](t, e, tensor)), "new memory is zero")
		stream := rand.NewChaCha8([32]byte{})
		random := rand.New(stream)
		for i := range 200 {
			length := random.IntN(size>>random.IntN(24) + 1)
			first := random.IntN(size - length + 1)
			if i%16 == 15 {
				require.True(t, bytes.Equal(want[first:][:length], deviceValues[byte](t, e, tensor.Slice(first, length))), "read %d", i)
				continue
			}
			_, _ = stream.Read(source[:length])
			copy(want[first:], source[:length])
			require.NoError(t, e.Write(tensor.Slice(first, length), source), "the source is cut to the tensor")
		}
		require.True(t, bytes.Equal(want, deviceValues[byte](t, e, tensor)))
	})
}

func TestReadsTogetherAreEachCutToFit(t *testing.T) {
	onFakeAndGPU(t, func(t *testing.T, e backend.Engine) {
		tensor, want := deviceTensor(t, e, quant.E4M3, 2*stagingChunk, 1), make([]byte, 2*stagingChunk)
		_, _ = rand.NewChaCha8([32]byte{}).Read(want)
		require.NoError(t, e.Write(tensor, want))
		for _, size := range []int{100, stagingChunk + 1} {
			short, long, last := make([]byte, 3), make([]byte, 7), make([]byte, size)
			require.NoError(t, e.(backend.BatchReader).ReadAll([]backend.Readback{
				{Dst: short, Src: tensor}, {Src: tensor}, {Dst: long, Src: tensor.Slice(10, 5)}, {Dst: last, Src: tensor.Slice(20, size)},
			}))
			assert.Equal(t, want[:3], short)
			assert.Equal(t, append(want[10:15:15], 0, 0), long)
			assert.True(t, bytes.Equal(want[20:][:size], last), "%d bytes", size)
		}
	})
}

func TestWritesWithinTheRingDoNotWait(t *testing.T) {
	machine, e := fakeEngine(t)
	tensor := deviceTensor(t, e, quant.E4M3, 1, 1024)
	for range stagingChunks * stagingChunk / tensor.Size() {
		require.NoError(t, e.Write(tensor, make([]byte, tensor.Size())))
	}
	assert.Zero(t, machine.done)
}

func TestTooLittleMemory(t *testing.T) {
	onFakeAndGPU(t, func(t *testing.T, e backend.Engine) {
		require.ErrorContains(t, e.Alloc(&backend.Buffer{Size: 1 << 40}), "not enough memory on cuda:0: 1048576 MiB are needed")
		assert.Equal(t, []float32{0}, deviceValues[float32](t, e, deviceTensor(t, e, quant.FP32, 1, 1)), "the engine still works")
	})
}

func TestMisuseIsAnError(t *testing.T) {
	onFakeAndGPU(t, func(t *testing.T, e backend.Engine) {
		control, freed := *allocated(t, e, new(backend.NewControl())), deviceTensor(t, e, quant.FP32, 8, 8)
		e.Free(freed.Buffer)
		e.Free(freed.Buffer)
		require.ErrorIs(t, e.Write(freed, make([]byte, 4)), errNoPlace)
		require.ErrorIs(t, e.Read(make([]byte, 4), freed), errNoPlace)
		_, err := e.Compile(nil, backend.Options{})
		require.ErrorIs(t, err, errNoPlace)
		_, err = e.Compile([]backend.Kernel{&backend.MatMul{Out: freed}}, backend.Options{Control: control})
		require.ErrorIs(t, err, errNoPlace)

		empty, err := e.Compile(nil, backend.Options{Control: control, Capture: true})
		require.NoError(t, err)
		require.NoError(t, empty.Run())
		empty.Close()
		empty.Close()
		require.ErrorIs(t, empty.Run(), errProgramClosed)

		require.NoError(t, e.Close())
		require.ErrorIs(t, empty.Run(), backend.ErrClosed)
		require.ErrorIs(t, e.Alloc(freed.Buffer), backend.ErrClosed)
		require.ErrorIs(t, e.Read(make([]byte, 4), control), backend.ErrClosed)
		require.NoError(t, e.Close())
	})
}

func scheduleWithMemory() *plan.Schedule {
	return &plan.Schedule{Size: 768, Zeroed: 256, Place: func(uintptr) ([]byte, error) { return nil, nil }}
}

func TestCloseReleasesEverything(t *testing.T) {
	machine, e := fakeEngine(t)
	deviceTensor(t, e, quant.FP32, 3, 3)
	deviceTensor(t, e, quant.FP32, 0, 3)
	var programs [2]backend.Program
	for i := range programs {
		var err error
		programs[i], err = e.link(scheduleWithMemory(), true)
		require.NoError(t, err)
	}
	assert.EqualValues(t, cublaslt.WorkspaceSize+2*768, e.Workspace())
	programs[0].Close()
	assert.EqualValues(t, cublaslt.WorkspaceSize+768, e.Workspace())
	require.NoError(t, e.Close())
	assert.Empty(t, machine.leaks())
	assert.Zero(t, e.Workspace())
}

func TestFailuresLeakNothing(t *testing.T) {
	for _, failing := range []string{"CreateStream", "AllocHost", "CreateEvent"} {
		machine := newFakeMachine()
		machine.failing = failing
		_, err := machine.system().open(0)
		require.ErrorContains(t, err, "FAKE_ERROR", failing)
		assert.Empty(t, machine.leaks(), failing)
	}
	for _, failing := range []string{"Alloc", "CreateStream", "BeginCapture", "Fill", "EndCapture", "Instantiate"} {
		machine, e := fakeEngine(t)
		before := machine.leaks()
		machine.failing = failing
		_, err := e.link(scheduleWithMemory(), true)
		require.ErrorContains(t, err, "FAKE_ERROR", failing)
		assert.Equal(t, before, machine.leaks(), failing)
		assert.EqualValues(t, cublaslt.WorkspaceSize, e.Workspace())
	}
}

func TestTableMayFailItsProgram(t *testing.T) {
	_, e := fakeEngine(t)
	_, err := e.link(&plan.Schedule{Place: func(uintptr) ([]byte, error) { return nil, assert.AnError }}, false)
	require.ErrorIs(t, err, assert.AnError)
}

func TestFaultShowsInReadAndClose(t *testing.T) {
	machine, e := fakeEngine(t)
	tensor := deviceTensor(t, e, quant.FP32, 1, 1)
	machine.failing = "AwaitStream"
	require.EqualError(t, e.Read(make([]byte, 4), tensor), "running on cuda:0: it failed (FAKE_ERROR)")
	require.Error(t, e.Close())
	assert.Empty(t, machine.leaks())
}

func BenchmarkTransfer(b *testing.B) {
	e := gpuEngine(b)
	for name, size := range map[string]int{"32B": 32, "256KiB": 256 << 10, "64MiB": 64 << 20} {
		tensor, host := deviceTensor(b, e, quant.E4M3, 1, size), make([]byte, size)
		for direction, transfer := range map[string]func() error{
			"Write": func() error { return e.Write(tensor, host) },
			"Read":  func() error { return e.Read(host, tensor) },
		} {
			b.Run(direction+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					require.NoError(b, transfer())
				}
			})
		}
	}
}
