package program

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// LastUses returns, for each buffer, the index of the last kernel that names it.
func (b *Builder) LastUses() map[*backend.Buffer]int {
	last := map[*backend.Buffer]int{}
	for i, k := range b.kernels {
		backend.Visit(k, func(t backend.Tensor, _ backend.Access) { last[t.Buffer] = i })
	}
	return last
}

// InsertAfter puts kernels of the current Site behind the ones at their indices.
func (b *Builder) InsertAfter(additions map[int][]backend.Kernel) {
	before := map[int]*Builder{}
	for i, kernels := range additions {
		before[i+1] = &Builder{kernels: kernels, sites: slices.Repeat([]string{b.Site}, len(kernels))}
	}
	b.splice(before)
}

// splice puts other builders' kernels in front of the ones at their indices, and drops
// those that are nil, in one pass.
func (b *Builder) splice(before map[int]*Builder) {
	kernels, sites := b.kernels, b.sites
	b.kernels, b.sites = nil, nil
	for i := range len(kernels) + 1 {
		if added := before[i]; added != nil {
			b.kernels, b.sites = append(b.kernels, added.kernels...), append(b.sites, added.sites...)
		}
		if i < len(kernels) && kernels[i] != nil {
			b.kernels, b.sites = append(b.kernels, kernels[i]), append(b.sites, sites[i])
		}
	}
}

// Exchanges returns the program's collectives, in order. A cast that shares its
// amax counts as an exchange of that one value.
func (b *Builder) Exchanges() (all []*backend.Exchange) {
	for _, kernel := range b.kernels {
		if aside, ok := kernel.(*backend.Aside); ok {
			kernel = aside.Kernel
		}
		switch k := kernel.(type) {
		case *backend.Exchange:
			all = append(all, k)
		case *backend.Cast:
			for _, t := range []backend.Target{k.Rows, k.Cols} {
				if t.Ranks != nil {
					all = append(all, &backend.Exchange{Link: t.Ranks, Op: backend.Max, Tensors: []backend.Tensor{backend.Word(t.Scale, 1)}})
				}
			}
		}
	}
	return all
}
