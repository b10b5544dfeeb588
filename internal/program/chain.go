package program

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// chained returns a copy of b in which each FP8 product is joined to the cast or the loss of its result,
// attention to the cast of its result, and each cast to the widenings of its codes or to a product of few rows. An
// engine can then make a product's operand in the same pass. This comes last before the arena, so no other pass needs to know of chains.
//
// single has the same kernels in their new order, one by one, which the arena then suits too.
func (b *Builder) chained() (joined, single *Builder) {
	usages, taken := b.usages(), map[int]bool{}
	joined, single = &Builder{pinned: b.pinned, borrowed: b.borrowed}, new(Builder)
	for i, k := range b.kernels {
		if taken[i] {
			continue
		}
		chain := &backend.Chain{First: k}
		single.Site = b.sites[i]
		single.Emit(k)
		for _, at := range b.followers(i, usages) {
			single.Site = b.sites[at]
			single.Emit(b.kernels[at])
			u := usages[backend.ChainInput(k, b.kernels[at]).Buffer]
			others := slices.ContainsFunc(u.readers, func(reader int) bool { return reader != at })
			chain.Then, taken[at] = append(chain.Then, backend.Follower{Kernel: b.kernels[at], Discard: u.private && !others}), true
		}
		if chain.Then != nil {
			k = chain
		}
		joined.Emit(k)
	}
	return joined, single
}

// followers returns the indices of the kernels that can join the one at first.
func (b *Builder) followers(first int, usages map[*backend.Buffer]usage) (all []int) {
	switch k := b.kernels[first].(type) {
	case *backend.MatMul:
		if !b.hasEpilogue(first) {
			break
		}
		if all = append(all, first+1); first+2 < len(b.kernels) && isSecondCast(b.kernels[first+2], b.kernels[first+1], k) {
			all = append(all, first+2)
		}
	case *backend.Attention, *backend.AttentionBackward:
		if first+1 == len(b.kernels) {
			break
		}
		cast, ok := b.kernels[first+1].(*backend.Cast)
		if ok && cast.Source.Copies(backend.ChainInput(k, cast)) && leavesAlone(cast, k) && b.followers(first+1, usages) == nil {
			all = append(all, first+1)
		}
	case *backend.Cast:
		if b.Prologues && first+1 < len(b.kernels) && isPrologue(k, b.kernels[first+1]) {
			return []int{first + 1}
		}
		// A layer widens its gradient twice within its two products. Anything later would hold BF16 for too long.
		const reach = 4
		for _, t := range []backend.Target{k.Rows, k.Cols} {
			at := firstFrom(usages[t.Codes.Buffer].readers, first+1)
			if at < 0 || at > first+reach {
				continue
			}
			widen, ok := b.kernels[at].(*backend.Widen)
			if ok && widen.In == t.Packed && len(usages[t.Codes.Buffer].writers) == 1 && isFresh(usages[widen.Out.Buffer], at) {
				all = append(all, at)
			}
		}
	}
	return all
}

// isPrologue reports whether all that a cast does is make the input of a product of few rows.
func isPrologue(cast *backend.Cast, next backend.Kernel) bool {
	product, ok := next.(*backend.MatMul)
	return ok && product.HasFewRows() && product.A.Codes == cast.Dense && leavesAlone(product, cast) &&
		!cast.Rows.Present() && !cast.Cols.Present() && !cast.ColumnSums.Present()
}

// isFresh reports whether no kernel before the one at an index names a temporary.
func isFresh(u usage, at int) bool {
	return u.private && !within(u.readers, 0, at) && !within(u.writers, 0, at)
}

// hasEpilogue reports whether the kernel at an index is an FP8 product that the loss or a cast of its result can join.
func (b *Builder) hasEpilogue(at int) bool {
	product, ok := b.kernels[at].(*backend.MatMul)
	if !ok || !product.FastAccumulation || product.Addend.Present() || at+1 == len(b.kernels) {
		return false
	}
	switch k := b.kernels[at+1].(type) {
	case *backend.CrossEntropy:
		return k.Logits == product.Out
	case *backend.Cast:
		reads := slices.ContainsFunc(k.Source.Inputs, func(v backend.View) bool { return v.Tensor.Buffer == product.Out.Buffer })
		return reads && leavesAlone(k, product)
	default:
		return false
	}
}

// isSecondCast reports whether k is a cast that needs no more than a product's epilogue has at hand.
func isSecondCast(k, epilogue, product backend.Kernel) bool {
	second, ok := k.(*backend.Cast)
	first, casts := epilogue.(*backend.Cast)
	if !ok || !casts || second.Rows.Present() || !second.Cols.Present() {
		return false
	}
	_, shared := second.Source.Within(first.Source)
	return shared && leavesAlone(second, product) && leavesAlone(second, first) && leavesAlone(first, second)
}

// leavesAlone reports whether k writes nothing that other names.
func leavesAlone(k, other backend.Kernel) bool {
	named, alone := map[*backend.Buffer]bool{}, true
	backend.Visit(other, func(t backend.Tensor, _ backend.Access) { named[t.Buffer] = true })
	backend.Visit(k, func(t backend.Tensor, access backend.Access) {
		alone = alone && (!named[t.Buffer] || access&backend.Writes == 0)
	})
	return alone
}
