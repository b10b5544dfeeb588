//go:build cu

package cuda

import (
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"

	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
)

// callersContext makes a context and leaves it current on the test's thread.
func callersContext(t *testing.T) cu.CUContext {
	t.Helper()
	gpuEngine(t)
	runtime.LockOSThread()
	context, err := cu.Device(0).MakeContext(cu.SchedAuto)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, context.Destroy())
		runtime.UnlockOSThread()
	})
	return context
}

func TestAdoptWorksOnTheCallersStreamAndMemory(t *testing.T) {
	context := callersContext(t)
	own, err := cu.MakeStream(cu.NonBlocking)
	require.NoError(t, err)
	for _, stream := range []cu.Stream{own, cu.NoStream} {
		device, err := Adopt(context, stream)
		require.NoError(t, err)
		values := []float32{1, 2, 3, 4, 5, 6}
		ptr, err := cu.MemAlloc(24)
		require.NoError(t, err)
		require.NoError(t, cu.MemcpyHtoDAsync(ptr, unsafe.Pointer(&values[0]), 24, stream))
		memory, err := Wrap(device, ptr, quant.FP32, 2, 3)
		require.NoError(t, err)

		e := backend.EngineOf(device)
		_, x := backend.Unwrap(memory)
		factor, out := backend.Factor{Packed: backend.Plain(x)}, deviceTensor(t, e, quant.FP32, 2, 2)
		options := backend.Options{Control: *allocated(t, e, new(backend.NewControl())), Capture: true}
		program, err := e.Compile([]backend.Kernel{&backend.MatMul{A: factor, B: factor, Out: out}}, options)
		require.NoError(t, err)
		require.NoError(t, program.Run())
		got := make([]float32, 4)
		require.NoError(t, cu.MemcpyDtoHAsync(unsafe.Pointer(&got[0]), cu.DevicePtr(plan.Address(out)), 16, stream))
		require.NoError(t, stream.Synchronize())
		assert.Equal(t, []float32{14, 32, 32, 77}, got)

		require.NoError(t, device.Close())
		current, err := cu.CurrentContext()
		require.NoError(t, err)
		assert.Equal(t, context, current)
		assert.NoError(t, stream.Synchronize(), "the stream is still the caller's")
		assert.NoError(t, cu.MemFree(ptr), "and so is the memory")
	}
}

func TestAdoptAndWrapRefuseBadInput(t *testing.T) {
	_, err := Adopt(cu.CUContext{}, cu.NoStream)
	require.ErrorContains(t, err, "empty context")
	device, err := Adopt(callersContext(t), cu.NoStream)
	require.NoError(t, err)
	defer device.Close()
	ptr, err := cu.MemAlloc(1024)
	require.NoError(t, err)
	for _, c := range []struct {
		device  *Device
		ptr     cu.DevicePtr
		format  quant.Format
		rows    int
		message string
	}{
		{nil, ptr, quant.FP32, 1, "only a GPU"},
		{backend.NewDevice(reference.Engine{}), ptr, quant.FP32, 1, "only a GPU"},
		{device, ptr, quant.E4M3, 1, "use FP32 or BF16"},
		{device, ptr, quant.FP32, 0, "must be positive"},
		{device, ptr + 4, quant.FP32, 1, "multiple of 256"},
		{device, 0, quant.FP32, 1, "is not memory of cuda:0"},
		{device, ptr + 256, quant.FP32, 13, "holds 192 FP32 elements, too few for 13x16"},
	} {
		_, err := Wrap(c.device, c.ptr, c.format, c.rows, 16)
		require.ErrorContains(t, err, c.message)
	}
}
