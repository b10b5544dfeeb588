package cuda

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/octocoral-ml/octocoral/cuda/internal/driver"
	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
)

// loadedModule is a module in an engine's context, where it stays until Close.
type loadedModule struct {
	handle    uintptr
	functions map[string]*loadedFunction
}

type loadedFunction struct {
	handle uintptr
	shared int // the most dynamic shared memory that it has been allowed
}

// loadModules compiles and loads those of modules that the engine lacks. Others
// may use the engine during the compilation.
func (e *engine) loadModules(modules []plan.Module) error {
	e.mutex.Lock()
	missing := slices.DeleteFunc(modules, func(m plan.Module) bool { return e.modules[m] != nil })
	e.mutex.Unlock()
	if len(missing) == 0 {
		return nil
	}
	cubins, err := plan.Compile(e.compiler, e.target(), missing)
	if err != nil {
		return err
	}
	return e.do(func() error {
		contextWide.Lock()
		defer contextWide.Unlock()
		for _, m := range missing {
			if e.modules[m] != nil {
				continue
			}
			loaded := &loadedModule{functions: map[string]*loadedFunction{}}
			if err := e.driver.Check(e.driver.LoadModule(&loaded.handle, cubins[m]), "loading "+m.File); err != nil {
				return err
			}
			e.modules[m] = loaded
		}
		return nil
	})
}

// function returns what l calls in a loaded module, allowed its dynamic shared memory.
func (e *engine) function(l *plan.Launch) (uintptr, error) {
	m, shared := e.modules[l.Module], l.Shared
	f := m.functions[l.Entry]
	if f != nil && shared <= f.shared {
		return f.handle, nil
	}
	contextWide.Lock() // the driver loads a function's code when it is first asked for
	defer contextWide.Unlock()
	if f == nil {
		f = new(loadedFunction)
		if err := e.driver.Check(e.driver.Function(&f.handle, m.handle, l.Entry), "finding "+l.Entry+" in "+l.Module.File); err != nil {
			return 0, err
		}
		m.functions[l.Entry] = f
	}
	if shared > f.shared {
		result := e.driver.SetFunctionAttribute(f.handle, driver.MaxDynamicShared, int32(shared))
		if err := e.driver.Check(result, fmt.Sprintf("giving %s %d bytes of shared memory", l.Entry, shared)); err != nil {
			return 0, err
		}
		f.shared = shared
	}
	return f.handle, nil
}

// bind returns a function that starts l on a stream.
func (e *engine) bind(l *plan.Launch) (func(stream uintptr) error, error) {
	function, err := e.function(l)
	if err != nil {
		return nil, err
	}
	call := &driver.Launch{Function: function, Grid: l.Grid, Block: l.Block, Shared: l.Shared, Overlaps: l.Overlaps}
	slots := make([]uint64, len(l.Args))
	for i, a := range l.Args {
		slots[i] = a.Slot()
		call.Arguments = append(call.Arguments, unsafe.Pointer(&slots[i]))
	}
	doing := "launching " + l.Entry
	return func(stream uintptr) error { return e.driver.Check(e.driver.Launch(call, stream), doing) }, nil
}
