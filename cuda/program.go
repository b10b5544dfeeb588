package cuda

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
)

// program is a schedule whose memory and code are on the device.
type program struct {
	engine *engine
	// memory is the program's own allocation, whose first zeroed bytes each run clears.
	memory       uintptr
	size, zeroed int
	// kernels holds, for each backend kernel, the calls that start it on a stream.
	kernels  [][]func(stream uintptr) error
	products []*cublaslt.Product
	graph    uintptr // 0 unless captured
	side     sideStream
	host     []byte // for exchanges that pass through the host
}

var errProgramClosed = errors.New("the program is closed")

// Compile plans kernels, compiles and loads their code, and captures them if asked.
func (e *engine) Compile(kernels []backend.Kernel, options backend.Options) (backend.Program, error) {
	if !options.Control.Present() || !placed(options.Control) {
		return nil, fmt.Errorf("the control block: %w", errNoPlace)
	}
	for i, k := range kernels {
		all := true
		if backend.Visit(k, func(t backend.Tensor, _ backend.Access) { all = all && placed(t) }); !all {
			return nil, fmt.Errorf("kernel %d (%T): %w", i, k, errNoPlace)
		}
	}
	schedule, err := plan.For(e.describe(), options.Control, kernels)
	if err != nil {
		return nil, err
	}
	return e.link(schedule, options.Capture)
}

func (e *engine) describe() plan.GPU {
	return plan.GPU{Arch: e.arch(), Multiprocessors: e.multiprocessors, Info: e.Info(), Supports: e.supports}
}

func (e *engine) supports(problem cublaslt.Problem) (supported bool) {
	_ = e.do(func() error { // linking reports a closed engine
		supported = e.products.Supports(problem)
		return nil
	})
	return supported
}

// link makes a program of a schedule.
func (e *engine) link(s *plan.Schedule, capture bool) (backend.Program, error) {
	if err := e.loadModules(s.Modules()); err != nil {
		return nil, err
	}
	linked := &program{engine: e, zeroed: s.Zeroed, kernels: make([][]func(uintptr) error, s.Kernels)}
	err := e.do(func() error {
		e.programs[linked] = true
		err := linked.prepare(s)
		if err == nil && capture && !s.WaitsForHost() {
			linked.graph, err = e.capture(linked.enqueue)
		}
		if err != nil {
			return cmp.Or(err, linked.release())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return linked, nil
}

func (p *program) prepare(from *plan.Schedule) (err error) {
	e := p.engine
	if from.Size > 0 {
		if p.memory, err = e.allocate(from.Size); err != nil {
			return err
		}
		p.size = from.Size
		e.workspace.Add(int64(p.size))
	}
	tables, err := from.Place(p.memory)
	if err != nil {
		return err
	}
	if err := e.upload(p.memory+uintptr(p.zeroed), tables); err != nil {
		return err
	}
	oneStream := from.WaitsForHost()
	for _, s := range from.Steps {
		if oneStream && s.Join {
			continue
		}
		start, err := p.bind(s)
		if err == nil && s.Aside && !oneStream {
			start, err = p.side.fork(start), p.side.open(e.driver)
		}
		if err != nil {
			return fmt.Errorf("kernel %d: %w", s.Kernel, err)
		}
		p.kernels[s.Kernel] = append(p.kernels[s.Kernel], start)
	}
	return nil
}

func (p *program) bind(s plan.Step) (func(stream uintptr) error, error) {
	switch {
	case s.Launch != nil:
		return p.engine.bind(s.Launch)
	case s.Exchange != nil:
		return p.bindExchange(s.Exchange), nil
	case s.Join:
		return p.side.join, nil
	}
	prepared, err := p.engine.products.Prepare(s.Product.Problem, s.Product.Addresses())
	if err != nil {
		return nil, err
	}
	p.products = append(p.products, prepared)
	return prepared.Run, nil
}

// enqueue starts one run on a stream.
func (p *program) enqueue(stream uintptr) error {
	err := p.engine.clear(p.memory, p.zeroed, stream)
	for i := 0; i < len(p.kernels) && err == nil; i++ {
		err = p.enqueueKernel(i, stream)
	}
	return err
}

func (p *program) enqueueKernel(index int, stream uintptr) error {
	for _, start := range p.kernels[index] {
		if err := start(stream); err != nil {
			return fmt.Errorf("kernel %d: %w", index, err)
		}
	}
	return nil
}

// do is the engine's do, for as long as the program is open.
func (p *program) do(f func() error) error {
	return p.engine.do(func() error {
		if !p.engine.programs[p] {
			return errProgramClosed
		}
		return f()
	})
}

// Run starts the kernels and does not wait for them.
func (p *program) Run() error {
	return p.do(func() error {
		if p.graph != 0 {
			return p.engine.replay(p.graph)
		}
		return p.enqueue(p.engine.stream)
	})
}

// Close releases the program, once its runs have ended.
func (p *program) Close() {
	_ = p.do(p.release) // it is gone already, or the next Read reports the device's fault
}

func (p *program) release() error {
	e := p.engine
	delete(e.programs, p)
	e.workspace.Add(-int64(p.size))
	for _, prepared := range p.products {
		prepared.Close()
	}
	return cmp.Or(e.destroyGraph(p.graph), p.side.close(), e.free(p.memory))
}
