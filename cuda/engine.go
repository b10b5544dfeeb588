package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/cuda/internal/driver"
	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/hostmem"
)

// contextWide is held during a capture, and during the calls that may wait for a
// whole context (freeing, loading and unloading): such a wait breaks a capture on
// any stream. It is taken after an engine's mutex.
var contextWide sync.Mutex

// engine is a backend.Engine on one stream. Its unexported methods that call the
// driver run inside do.
type engine struct {
	gpu
	context, stream uintptr
	ownsContext     bool         // and the stream
	workspace       atomic.Int64 // bytes

	mutex       sync.Mutex // guards the stream and all below
	closed      bool
	products    *cublaslt.Handle
	staging     staging
	allocations map[uintptr]bool
	modules     map[plan.Module]*loadedModule
	programs    map[*program]bool
}

func newEngine(g gpu) *engine {
	return &engine{gpu: g, allocations: map[uintptr]bool{}, modules: map[plan.Module]*loadedModule{}, programs: map[*program]bool{}}
}

// start takes what an engine holds for as long as it is open.
func (e *engine) start() error {
	contextWide.Lock()
	defer contextWide.Unlock()
	workspace, err := e.allocate(cublaslt.WorkspaceSize)
	if err != nil {
		return err
	}
	e.workspace.Add(cublaslt.WorkspaceSize)
	if e.products, err = e.blas.Open(workspace, e.actual); err != nil {
		return fmt.Errorf("%w; free some of the memory of %s, or install a cuBLASLt that knows it", err, e.name())
	}
	return e.staging.open(e.driver, e.stream)
}

// do calls f with the engine to itself and its context current.
func (e *engine) do(f func() error) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.closed {
		return backend.ErrClosed
	}
	return e.driver.Within(e.context, f)
}

// Info describes the GPU.
func (g gpu) Info() backend.Info {
	return backend.Info{
		Name: g.name(), Model: g.model, BF16: true,
		FP8:       g.capability >= 89,
		ScaledFP8: g.capability == 90 && g.blas.Version >= cublaslt.Scaled,
	}
}

// Workspace counts cuBLASLt's workspace and the programs' own memory.
func (e *engine) Workspace() int64 { return e.workspace.Load() }

// Alloc gives b an allocation of its own.
func (e *engine) Alloc(b *backend.Buffer) error {
	return e.do(func() (err error) {
		if b.Address, err = e.allocate(max(b.Size, 1)); err != nil {
			return err
		}
		return e.clear(b.Address, b.Size, e.stream)
	})
}

// Free waits for the work that may use b, and releases it.
func (e *engine) Free(b *backend.Buffer) {
	// A closed engine has freed b already, and the next Read reports a device's fault.
	_ = e.do(func() error { return e.free(b.Address) })
	b.Address = 0
}

func (e *engine) allocate(size int) (uintptr, error) {
	var address uintptr
	switch result := e.driver.Alloc(&address, size); result {
	case driver.Success:
		e.allocations[address] = true
		return address, nil
	case driver.OutOfMemory:
		_, err := e.shortage(int64(size))
		return 0, err
	default:
		return 0, e.driver.Check(result, "allocating on "+e.name())
	}
}

// CheckMemory asks the driver.
func (e *engine) CheckMemory(bytes int64) error {
	return e.do(func() error {
		if free, err := e.shortage(bytes); bytes > free {
			return err
		}
		return nil
	})
}

// shortage returns the bytes that are free, and the error of a request that they do not meet.
func (e *engine) shortage(bytes int64) (free int64, err error) {
	var total int64
	e.driver.MemoryInfo(&free, &total)
	return free, fmt.Errorf("%w on %s: %d MiB are needed, and %d of its %d MiB are free; stop other programs on it",
		hostmem.ErrShort, e.name(), (bytes-1)>>20+1, free>>20, total>>20)
}

func (e *engine) free(address uintptr) error {
	if !e.allocations[address] {
		return nil
	}
	delete(e.allocations, address)
	err := e.await()
	contextWide.Lock()
	defer contextWide.Unlock()
	return cmp.Or(err, e.driver.Check(e.driver.Free(address), "freeing device memory"))
}

func (e *engine) clear(address uintptr, size int, stream uintptr) error {
	if size == 0 {
		return nil
	}
	return e.driver.Check(e.driver.Fill(address, 0, size, stream), "clearing device memory")
}

// await waits for the stream. This is where a kernel's fault shows.
func (e *engine) await() error {
	if result := e.driver.AwaitStream(e.stream); result != driver.Success {
		return e.driver.Check(result, "running on "+e.name())
	}
	return nil
}

// Close waits for the stream and releases all that the engine still holds. It
// returns the first failure, and carries on past it.
func (e *engine) Close() error {
	err := e.do(e.stop)
	if errors.Is(err, backend.ErrClosed) {
		return nil
	}
	if e.ownsContext {
		contextWide.Lock()
		defer contextWide.Unlock()
		err = cmp.Or(err, e.driver.Check(e.driver.ReleaseContext(e.device), "releasing the context"))
	}
	return err
}

func (e *engine) stop() error {
	e.closed = true
	defer e.workspace.Store(0)
	err := e.await()
	for p := range e.programs {
		err = cmp.Or(err, p.release())
	}
	for address := range e.allocations {
		err = cmp.Or(err, e.free(address))
	}
	contextWide.Lock()
	defer contextWide.Unlock()
	if e.products != nil {
		err = cmp.Or(err, e.products.Close())
	}
	result := e.staging.close()
	for _, m := range e.modules {
		result = cmp.Or(result, e.driver.UnloadModule(m.handle))
	}
	if e.ownsContext && e.stream != 0 {
		result = cmp.Or(result, e.driver.DestroyStream(e.stream))
	}
	return cmp.Or(err, e.driver.Check(result, "closing "+e.name()))
}
