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
		if p.productThen(first, k.Then[0]) {
			rest = rest[2:]
		}
	case *backend.Cast:
		rest = p.castThen(first, k.Then)
	}
	for _, kernel := range rest {
		p.scratches.next = 0
		p.add(kernel)
	}
}

func (p *plan) productThen(k *backend.MatMul, f backend.Follower) bool {
	switch then := f.Kernel.(type) {
	case *backend.CrossEntropy:
		return p.productLoss(k, then)
	case *backend.Cast:
		return p.productCast(k, then, !f.Discard)
	default:
		return false
	}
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
