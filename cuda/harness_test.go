package cuda

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest/gate"
)

// gpuEngine opens the first GPU for the length of a test, or skips the test.
func gpuEngine(t testing.TB) backend.Engine {
	t.Helper()
	e, err := installed.open(0)
	gate.Check(t, gate.GPU, err)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

// infoOf returns what an engine on that architecture can do, with a recent cuBLASLt.
func infoOf(arch int) backend.Info {
	return gpu{hardware: hardware{capability: arch}, blas: &cublaslt.Library{Version: cublaslt.Scaled}}.Info()
}

func gpuOf(arch int) plan.GPU { return plan.GPU{Arch: arch, Multiprocessors: 132, Info: infoOf(arch)} }

// planKernels plans kernels, whose tensors need no places, for an architecture.
func planKernels(t testing.TB, arch int, kernels []backend.Kernel) *plan.Schedule {
	t.Helper()
	s, err := plan.For(gpuOf(arch), backend.NewControl(), kernels)
	require.NoError(t, err)
	_, _ = s.Place(backend.Alignment) // tensor maps fail without a driver, but no table may panic
	return s
}

// compileKernels plans and compiles kernels without a GPU, and checks the number
// and sizes of each launch's arguments. It skips the test where NVRTC is missing;
// VIRTUAL_ENV may name a Python environment that holds NVIDIA's wheel.
func compileKernels(t testing.TB, arch int, kernels []backend.Kernel) {
	t.Helper()
	compileSchedule(t, arch, planKernels(t, arch, kernels))
}

func compileSchedule(t testing.TB, arch int, schedule *plan.Schedule) {
	t.Helper()
	compiler, err := installed.compiler(0)
	gate.Check(t, gate.NVRTC, err)
	cubins, err := plan.Compile(compiler, hardware{capability: arch, actual: arch}.target(), schedule.Modules())
	require.NoError(t, err)
	for _, s := range schedule.Steps {
		if l := s.Launch; l != nil {
			if arch < 90 {
				require.LessOrEqual(t, l.Shared, 99<<10, "%s of %q needs more shared memory than sm_86 and sm_89 have", l.Entry, l.Module)
			}
			sizes := map[int]int{}
			for i, a := range l.Args {
				sizes[i] = a.Size()
			}
			require.Equal(t, parameterSizes(t, cubins[l.Module], l.Entry), sizes, "bytes of each argument of %s of %q", l.Entry, l.Module)
		}
	}
}

// parameterSizes reads an entry point's signature from its cubin. The section is
// a list of records: a layout byte, a kind byte, and 16 bits of value or length.
func parameterSizes(t testing.TB, cubin []byte, entry string) map[int]int {
	t.Helper()
	const withPayload, parameterInfo, versionField = 4, 0x17, 20
	cubin = bytes.Clone(cubin)
	binary.LittleEndian.PutUint32(cubin[versionField:], uint32(elf.EV_CURRENT)) // CUDA 12 puts its own version there
	file, err := elf.NewFile(bytes.NewReader(cubin))
	require.NoError(t, err)
	section := file.Section(".nv.info." + entry)
	require.NotNil(t, section, "no entry point %s", entry)
	records, err := section.Data()
	require.NoError(t, err)
	sizes := map[int]int{}
	for len(records) > 0 {
		length := 4
		if records[0] == withPayload {
			length += int(binary.LittleEndian.Uint16(records[2:]))
		}
		if records[1] == parameterInfo {
			sizes[int(binary.LittleEndian.Uint16(records[8:]))] = int(binary.LittleEndian.Uint32(records[12:]) >> 18)
		}
		records = records[length:]
	}
	return sizes
}
