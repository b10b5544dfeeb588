package cpu

import (
	"errors"
	"sync/atomic"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// program is a list of steps, with the memory that they work in.
type program struct {
	engine        *engine
	controlTensor backend.Tensor
	steps         []step
	scratch       scratch
	workers       []worker // none once closed
	bytes         int64
}

// step is tasks that may run at once, when all earlier steps are done. Tasks are
// numbered through the whole program: these are first to end-1.
type step struct {
	first, end int64
	task       func(w worker, i int)
}

// parallel adds a step of count tasks.
func (p *program) parallel(count int, task func(w worker, i int)) {
	var first int64
	if len(p.steps) > 0 {
		first = p.steps[len(p.steps)-1].end
	}
	p.steps = append(p.steps, step{first, first + int64(count), task})
}

// serial adds a step of one task.
func (p *program) serial(task func()) { p.parallel(1, func(worker, int) { task() }) }

// eachBand adds a step with a task for each band.
func (p *program) eachBand(b bands, task func(w worker, r band)) {
	p.parallel(b.count(), func(w worker, i int) { task(w, b.at(i)) })
}

func (p *program) control() *backend.Control {
	return &backend.Elements[backend.Control](p.controlTensor)[0]
}

// flagNonFinite may be called by several tasks of a step.
func (p *program) flagNonFinite() { atomic.StoreUint32(&p.control().NonFinite, 1) }

func (p *program) allocate() error {
	widest := 1
	for _, s := range p.steps {
		widest = max(widest, int(s.end-s.first))
	}
	threads := min(widest, p.engine.threads)
	p.bytes = p.scratch.bytes(threads)
	if err := p.engine.CheckMemory(p.bytes); err != nil {
		return err
	}
	p.workers = p.scratch.allocate(threads)
	p.engine.workspace.Add(p.bytes)
	return nil
}

// Run returns when the kernels are done.
func (p *program) Run() error {
	if p.workers == nil {
		return errors.New("cpu: the program is closed")
	}
	share := max(p.engine.threads/int(p.engine.running.Add(1)), 1)
	defer p.engine.running.Add(-1)
	return runSteps(p.steps, p.workers[:min(share, len(p.workers))])
}

// Close releases the scratch memory.
func (p *program) Close() {
	p.engine.workspace.Add(-p.bytes)
	*p = program{engine: p.engine}
}
