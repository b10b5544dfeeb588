package cuda

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/cuda/internal/nvrtc"
	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest/gate"
)

//go:embed testdata/runtime.cu
var runtimeSource string

var runtimeModule = plan.Module{File: "runtime.cu"}

func compileRuntimeKernels(t testing.TB, capability int) []byte {
	t.Helper()
	compiler, err := installed.compiler(0)
	gate.Check(t, gate.NVRTC, err)
	cubin, err := compiler.Compile(nvrtc.Unit{
		Source: nvrtc.File{Name: "runtime.cu", Text: runtimeSource}, Options: []string{fmt.Sprint("-arch=sm_", capability)},
	})
	require.NoError(t, err)
	return cubin
}

// runtimeEngine opens a GPU with the kernels of testdata/runtime.cu loaded.
func runtimeEngine(t testing.TB) *engine {
	t.Helper()
	e := gpuEngine(t).(*engine)
	cubin, loaded := compileRuntimeKernels(t, e.actual), &loadedModule{functions: map[string]*loadedFunction{}}
	require.NoError(t, e.do(func() error { return e.driver.Check(e.driver.LoadModule(&loaded.handle, cubin), "loading") }))
	e.modules[runtimeModule] = loaded
	return e
}

// byHand plans launches of testdata/runtime.cu, which no backend kernel asks for.
type byHand struct {
	testing.TB
	schedule         plan.Schedule
	counters, tables []backend.Tensor
}

var oneThread = plan.Launch{Grid: [3]int{1, 1, 1}, Block: [3]int{1, 1, 1}}

func (p *byHand) launch(entry string, l plan.Launch, args ...any) {
	l.Module, l.Entry = runtimeModule, entry
	for _, value := range args {
		arg, err := plan.NewArgument(value)
		require.NoError(p, err)
		l.Args = append(l.Args, arg)
	}
	p.schedule.Steps = append(p.schedule.Steps, plan.Step{Kernel: p.schedule.Kernels, Launch: &l})
}

// counter returns a word that each run clears, and a table that holds its address.
func (p *byHand) counter() (count, table backend.Tensor) {
	count, table = backend.NewTensor(backend.Int32, 1, 2), backend.NewTensor(backend.Int32, 1, 2)
	p.counters, p.tables = append(p.counters, count), append(p.tables, table)
	p.schedule.Zeroed += count.Size()
	p.schedule.Size += count.Size() + table.Size()
	return count, table
}

func (p *byHand) place(base uintptr) (tables []byte, err error) {
	for i, count := range p.counters {
		count.Buffer.Address = base + uintptr(i*count.Size())
		p.tables[i].Buffer.Address = count.Buffer.Address + uintptr(p.schedule.Zeroed)
		tables = binary.LittleEndian.AppendUint64(tables, uint64(count.Buffer.Address))
	}
	return tables, nil
}

// linked makes a program with one kernel for each of launchers.
func linked(t testing.TB, e *engine, capture bool, launchers ...func(*byHand)) backend.Program {
	t.Helper()
	p := &byHand{TB: t}
	p.schedule.Place = p.place
	for _, launcher := range launchers {
		launcher(p)
		p.schedule.Kernels++
	}
	program, err := e.link(&p.schedule, capture)
	require.NoError(t, err)
	return program
}

func TestSignaturesAreReadFromCubins(t *testing.T) {
	sizes := parameterSizes(t, compileRuntimeKernels(t, 90), "echo")
	assert.Equal(t, map[int]int{0: 8, 1: 8, 2: 8, 3: 4, 4: 4, 5: 8, 6: 4, 7: 4}, sizes)
}

func TestArgumentsArrive(t *testing.T) {
	e := runtimeEngine(t)
	for _, capture := range []bool{false, true} {
		out := deviceTensor(t, e, backend.Int32, 8, 2)
		require.NoError(t, linked(t, e, capture, func(p *byHand) {
			p.launch("echo", oneThread, out.Slice(1, 7), backend.Tensor{}, -2, int32(-3), uint32(1<<31), uint64(1<<63), float32(1.5), true)
		}).Run())
		assert.Equal(t, []int64{0, 0, -2, -3, 1 << 31, math.MinInt64, 0x3FC00000, 1}, deviceValues[int64](t, e, out))
	}
}

// addThreadCount adds the 720 threads of a launch to sum, by way of a zeroed
// tensor, a table and more shared memory than a kernel gets unasked.
func addThreadCount(sum backend.Tensor) func(*byHand) {
	return func(p *byHand) {
		const shared = 90 << 10
		count, table := p.counter()
		p.launch("count_threads", plan.Launch{Grid: [3]int{2, 3, 4}, Block: [3]int{5, 1, 6}}, count)
		roomy := oneThread
		roomy.Shared = shared
		p.launch("add_indirect", roomy, table, sum, shared/4)
	}
}

func TestEachRunStartsAfresh(t *testing.T) {
	e := runtimeEngine(t)
	for _, capture := range []bool{false, true} {
		sum := deviceTensor(t, e, backend.Int32, 1, 1)
		program := linked(t, e, capture, addThreadCount(sum), addThreadCount(sum))
		for runs := range int32(3) {
			assert.Equal(t, []int32{runs * 2 * 720}, deviceValues[int32](t, e, sum), "compiling runs nothing")
			require.NoError(t, program.Run())
		}
	}
}

func TestProfile(t *testing.T) {
	e := runtimeEngine(t)
	sum := deviceTensor(t, e, backend.Int32, 1, 1)
	spin := func(p *byHand) { p.launch("spin", oneThread, 10_000_000) }
	program := linked(t, e, false, addThreadCount(sum), spin, func(*byHand) {})
	times, err := program.(interface {
		Profile() ([]time.Duration, error)
	}).Profile()
	require.NoError(t, err)
	require.Len(t, times, 3)
	t.Log(times)
	assert.Greater(t, times[1], 2*time.Millisecond, "no GPU counts ten million cycles faster")
	assert.Equal(t, []int32{720}, deviceValues[int32](t, e, sum), "it is one run")
}

// Captures, frees and closes overlap here, on one shared engine and on several.
func TestGoroutinesShareAGPU(t *testing.T) {
	shared := runtimeEngine(t)
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			e := shared
			if i%2 == 1 {
				e = runtimeEngine(t)
			}
			for round := range int32(5 + 5*i) {
				sum := deviceTensor(t, e, backend.Int32, 1, 1)
				program := linked(t, e, round%4 != 0, addThreadCount(sum))
				require.NoError(t, e.Write(sum, backend.Bytes([]int32{round})))
				require.NoError(t, program.Run())
				require.Equal(t, []int32{round + 720}, deviceValues[int32](t, e, sum))
				program.Close()
				e.Free(sum.Buffer)
			}
		})
	}
}

func BenchmarkLaunch(b *testing.B) {
	e := runtimeEngine(b)
	count := deviceTensor(b, e, backend.Int32, 1, 1)
	for _, capture := range []bool{false, true} {
		const launches = 500
		program := linked(b, e, capture, func(p *byHand) {
			for range launches {
				p.launch("count_threads", oneThread, count)
			}
		})
		b.Run(fmt.Sprint("captured=", capture), func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, program.Run())
				deviceValues[int32](b, e, count)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*launches), "ns/launch")
		})
	}
}
