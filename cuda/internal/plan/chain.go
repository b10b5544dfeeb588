package plan

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// chain plans as much of k in one pass as there is a template for, and the rest in turn.
func (p *plan) chain(k *backend.Chain) {
	rest := backend.Unchained(k)
	switch first := k.First.(type) {
	case *backend.MatMul:
		rest = rest[p.productThen(first, k.Then):]
	case *backend.Attention, *backend.AttentionBackward:
		if p.attentionThen(first, k.Then[0]) {
			rest = nil
		}
	case *backend.Cast:
		if product, ok := k.Then[0].Kernel.(*backend.MatMul); !ok {
			rest = p.castThen(first, k.Then)
		} else if p.productAfter(first, product, k.Then[0].Discard) {
			rest = nil
		}
	}
	for _, kernel := range rest {
		p.scratches.next = 0
		p.add(kernel)
	}
}

// productThen returns how many kernels it has planned, from k on: none, if it cannot join a follower to k.
func (p *plan) productThen(k *backend.MatMul, followers []backend.Follower) int {
	if loss, ok := followers[0].Kernel.(*backend.CrossEntropy); !ok {
		return p.productCast(k, followers)
	} else if p.productLoss(k, loss) {
		return 2
	}
	return 0
}

// castThen plans k with the widenings that it can write itself, and returns the others.
func (p *plan) castThen(k *backend.Cast, followers []backend.Follower) (rest []backend.Kernel) {
	t := p.newTargets(k.Rows, k.Cols)
	for _, f := range followers {
		widen, out := f.Kernel.(*backend.Widen), &t.rows
		if widen.In != out.Packed {
			out = &t.cols
		}
		if widen.Out.Format == quant.BF16 && !t.mirror() && !out.selects() && out.Spec.Block.Cols != 1 {
			out.widen, out.discard = *widen, f.Discard
		} else {
			rest = append(rest, widen)
		}
	}
	p.castInPasses(k, t)
	return rest
}
