package plan

import (
	"errors"
	"slices"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func (p *plan) exchange(k *backend.Exchange) {
	p.steps = append(p.steps, Step{Kernel: p.kernels, Exchange: k})
}

// shareAmaxes has the ranks agree on each amax that a cast has just measured.
func (p *plan) shareAmaxes(t *targets) {
	k := &backend.Exchange{Op: backend.Max}
	for _, out := range []target{t.rows, t.cols} {
		if out.Ranks != nil && !slices.Contains(k.Tensors, out.amax) {
			k.Link, k.Tensors = out.Ranks, append(k.Tensors, out.amax)
		}
	}
	if k.Link != nil {
		p.exchange(k)
	}
}

func (p *plan) aside(k *backend.Aside) {
	first, waiting := len(p.steps), p.waitingMemory.next
	if p.add(k.Kernel); p.scratches.next > 0 || p.waitingMemory.next != waiting {
		p.fail(errors.New("it needs scratch memory, so it cannot run beside other kernels"))
	}
	for i, step := range p.steps[first:] {
		if p.steps[first+i].Aside, p.forked = true, true; step.Product != nil {
			p.asides.next = 0 // the second stream's products run in turn
			step.Product.workspace = p.asides.take(backend.NewTensor(quant.E8M0, 1, cublaslt.WorkspaceSize), nil)
		}
	}
}

// join does nothing unless the second stream has work: a capture may not wait for a stream outside it.
func (p *plan) join(kernel int) {
	if p.forked {
		p.steps, p.forked = append(p.steps, Step{Kernel: kernel, Join: true}), false
	}
}
