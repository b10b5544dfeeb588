// Package tests checks the layers, the machines and the solver together.
//
// A test's subtests are its devices, so -run '.*/cuda' picks the GPU's. -short
// keeps a few tests and recipes, and OCTOCORAL_LONG=1 adds the cases that take minutes.
package tests

import (
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

// The devices. hopper is the reference engine, given the kernels that an H100 gets.
const (
	onCPU    = "cpu"
	onHopper = "hopper"
	onGPU    = "cuda"
)

// env is a test with a device of its own, whose engine it may share with others.
type env struct {
	*testing.T
	kind   string
	device *autograd.Device
	spy    *spy
}

// onDevices runs body on the CPU and the GPU.
func onDevices(t *testing.T, body func(*env)) {
	skipIfShort(t)
	t.Parallel()
	on(t, body, onCPU, onGPU)
}

// onLowerings adds the device that takes a GPU's kernels without being one.
func onLowerings(t *testing.T, body func(*env)) {
	skipIfShort(t)
	evenIfShort(t, body)
}

// evenIfShort is onLowerings for the few tests that between them run every kernel.
func evenIfShort(t *testing.T, body func(*env)) {
	t.Parallel()
	on(t, body, onCPU, onHopper, onGPU)
}

func on(t *testing.T, body func(*env), kinds ...string) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			enter(t, kind, openEngine(t, kind), body)
		})
	}
}

// inTurn is on, for one kind at a time, while no other test runs.
func inTurn(t *testing.T, body func(*env), kinds ...string) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) { enter(t, kind, openEngine(t, kind), body) })
	}
}

// alone runs body on the CPU and then the GPU, while no other test runs.
func alone(t *testing.T, body func(*env)) {
	skipIfShort(t)
	inTurn(t, body, onCPU, onGPU)
}

func openEngine(t *testing.T, kind string) backend.Engine {
	switch kind {
	case onGPU:
		return backend.EngineOf(gputest.Open(t))
	case onHopper:
		return reference.Engine{Capabilities: backend.Info{Name: kind, FP8: true, ScaledFP8: true, BF16: true}}
	}
	engine := cpu.New()
	t.Cleanup(func() { assert.NoError(t, engine.Close()) })
	return engine
}

// enter turns a panic into this test's failure, so that the others still run.
func enter(t *testing.T, kind string, engine backend.Engine, body func(*env)) {
	defer func() {
		if cause := recover(); cause != nil {
			t.Errorf("%v\n%s", cause, debug.Stack())
		}
	}()
	body(newEnv(t, kind, engine))
}

func newEnv(t *testing.T, kind string, engine backend.Engine) *env {
	e := &env{T: t, kind: kind, spy: &spy{Engine: engine}}
	e.device = backend.NewDevice(e.spy)
	device := e.device
	t.Cleanup(func() { assert.NoError(t, device.Close()) })
	return e
}

// must stands for a check of err in the tests that enter runs.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// run starts a parallel subtest.
func (e *env) run(name string, body func(*env)) {
	e.Run(name, func(t *testing.T) {
		t.Parallel()
		enter(t, e.kind, e.spy.Engine, body)
	})
}

// eachRecipe starts a subtest for each of names, or else for every recipe.
func (e *env) eachRecipe(body func(*env, quant.Recipe), names ...string) {
	switch {
	case names == nil && testing.Short():
		names = []string{"fp8-fast", "fp4"}
	case names == nil:
		names = recipe.Names()
	}
	for _, name := range names {
		e.run(name, func(e *env) { body(e, parse(name)) })
	}
}

// parse returns the recipe of a name with keys.
func parse(text string) quant.Recipe { return must(recipe.Parse(text)).For("layer", 0, 1) }

func long() bool { return os.Getenv("OCTOCORAL_LONG") == "1" }

func skipUnlessLong(t *testing.T) {
	if !long() {
		t.Skip("this takes minutes: set OCTOCORAL_LONG=1")
	}
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("other tests run the same kernels")
	}
}

// spy is an engine that can list the kernels that it runs, and rewrite them.
type spy struct {
	backend.Engine
	rewrite func(backend.Kernel) []backend.Kernel

	// bytes is what is allocated now.
	bytes atomic.Int64
	// room, if set, is the most that CheckMemory grants.
	room int64

	mutex sync.Mutex
	ran   *[]backend.Kernel
}

func (s *spy) Alloc(b *backend.Buffer) error {
	err := s.Engine.Alloc(b)
	if err == nil {
		s.bytes.Add(int64(b.Size))
	}
	return err
}

func (s *spy) CheckMemory(bytes int64) error {
	if s.room > 0 && bytes > s.room {
		return fmt.Errorf("%d bytes do not fit", bytes)
	}
	return s.Engine.CheckMemory(bytes)
}

func (s *spy) Free(b *backend.Buffer) {
	s.bytes.Add(-int64(b.Size))
	s.Engine.Free(b)
}

// Close leaves the engine to the test that opened it.
func (*spy) Close() error { return nil }

func (s *spy) Compile(kernels []backend.Kernel, options backend.Options) (backend.Program, error) {
	if s.rewrite != nil {
		var rewritten []backend.Kernel
		for _, k := range kernels {
			rewritten = append(rewritten, s.rewrite(k)...)
		}
		kernels = rewritten
	}
	program, err := s.Engine.Compile(kernels, options)
	return spiedProgram{program, s, kernels}, err
}

type spiedProgram struct {
	backend.Program
	spy     *spy
	kernels []backend.Kernel
}

func (p spiedProgram) Run() error {
	p.spy.mutex.Lock()
	if p.spy.ran != nil {
		*p.spy.ran = append(*p.spy.ran, p.kernels...)
	}
	p.spy.mutex.Unlock()
	return p.Program.Run()
}

// watch returns the kernels that run during work.
func (e *env) watch(work func()) (ran []backend.Kernel) {
	record := func(into *[]backend.Kernel) {
		e.spy.mutex.Lock()
		defer e.spy.mutex.Unlock()
		e.spy.ran = into
	}
	record(&ran)
	work()
	record(nil)
	return ran
}

// only returns the kernels of one type, with chains taken apart.
func only[K backend.Kernel](kernels []backend.Kernel) (found []K) {
	for _, kernel := range kernels {
		for _, part := range backend.Unchained(kernel) {
			if k, ok := part.(K); ok {
				found = append(found, k)
			}
		}
	}
	return found
}
