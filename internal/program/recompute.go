package program

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// Backward can run forward's kernels again instead of keeping their results. Every
// kernel is deterministic, and noting an amax twice changes nothing, so the bits
// stay the same. Below, backward is the index of the backward pass's first kernel.

// CastBudget is the most bytes of transposed casts that wait for backward. Beyond
// it they are cast again there, which costs about 2% of a step's time. Only tests
// change it.
var CastBudget = 4 << 30

// Recompute saves nothing of what the kernels between two boundaries make for their
// own use. Those that backward depends on run again just before it needs them.
func (b *Builder) Recompute(boundaries []int, backward int) error {
	if len(boundaries) < 2 {
		return nil
	}
	r := recomputation{Builder: b, usages: b.usages(), backward: backward, fresh: map[*backend.Buffer]*backend.Buffer{}}
	before := map[int]*Builder{}
	for i := 1; i < len(boundaries); i++ {
		again, at, err := r.segment(boundaries[i-1], boundaries[i])
		if err != nil {
			return err
		}
		before[at] = cmp.Or(before[at], new(Builder))
		for _, k := range again {
			before[at].Site = b.sites[k]
			before[at].Emit(b.kernels[k])
		}
	}
	b.splice(before)
	for i := backward; i < len(b.kernels); i++ {
		b.kernels[i] = backend.Rebind(b.kernels[i], func(t backend.Tensor, _ backend.Access) backend.Tensor {
			t.Buffer = cmp.Or(r.fresh[t.Buffer], t.Buffer)
			return t
		})
	}
	return nil
}

type recomputation struct {
	*Builder
	usages   map[*backend.Buffer]usage
	backward int
	// fresh has the buffer that backward uses in place of each of a segment's own.
	fresh map[*backend.Buffer]*backend.Buffer
}

// segment returns, in order, those of the kernels [start, end) that must run again, and where.
func (r recomputation) segment(start, end int) (again []int, at int, err error) {
	own, needed, at := map[*backend.Buffer]bool{}, map[int]bool{}, len(r.kernels)
	need := func(buffer *backend.Buffer) {
		for _, writer := range r.usages[buffer].writers {
			needed[writer] = true
		}
	}
	for i := start; i < end; i++ {
		if _, loss := r.kernels[i].(*backend.CrossEntropy); loss {
			return nil, 0, errors.New("a loss cannot be recomputed: end the recomputed part before it")
		}
		backend.Visit(r.kernels[i], func(t backend.Tensor, _ backend.Access) {
			u := r.usages[t.Buffer]
			if !u.private || firstFrom(u.writers, 0) != i || firstFrom(u.writers, end) >= 0 || within(u.readers, end, r.backward) {
				return
			}
			own[t.Buffer], r.fresh[t.Buffer] = true, &backend.Buffer{Size: t.Buffer.Size}
			if later := firstFrom(u.readers, end); later >= 0 {
				at = min(at, later)
				need(t.Buffer)
			}
		})
	}
	for i := end - 1; i >= start; i-- {
		if !needed[i] {
			continue
		}
		again = append(again, i)
		backend.Visit(r.kernels[i], func(t backend.Tensor, access backend.Access) {
			if own[t.Buffer] && access&backend.Reads != 0 {
				need(t.Buffer)
			}
		})
	}
	slices.Reverse(again)
	return again, at, nil
}

// DeferTransposedCasts drops forward's transposed casts that nothing reads. If the
// others exceed CastBudget, it moves to backward those whose inputs are kept anyway.
func (b *Builder) DeferTransposedCasts(backward int) {
	usages, moves, bytes := b.usages(), map[int]int{}, 0
	dropCols := func(i int) {
		rest := *b.kernels[i].(*backend.Cast)
		rest.Cols, b.kernels[i] = backend.Target{}, &rest
	}
	for i, k := range b.kernels[:backward] {
		cast, ok := k.(*backend.Cast)
		if !ok || !cast.Rows.Present() || !usages[cast.Cols.Codes.Buffer].private {
			continue
		}
		reader := firstFrom(usages[cast.Cols.Codes.Buffer].readers, i+1)
		freed := func(v backend.View) bool {
			return usages[v.Tensor.Buffer].private && firstFrom(usages[v.Tensor.Buffer].readers, reader) < 0
		}
		if reader < 0 {
			dropCols(i)
		} else if reader >= backward && !slices.ContainsFunc(cast.Source.Inputs, freed) {
			moves[i], bytes = reader, bytes+cast.Cols.Codes.Size()
		}
	}
	if bytes <= CastBudget {
		return
	}
	before := map[int]*Builder{}
	for _, from := range slices.Sorted(maps.Keys(moves)) {
		cast, to := b.kernels[from].(*backend.Cast), moves[from]
		again := &backend.Cast{Source: cast.Source, Cols: cast.Cols}
		again.Source.Norm.Known = true
		before[to] = cmp.Or(before[to], new(Builder))
		before[to].Site = b.sites[from]
		before[to].Emit(again)
		dropCols(from)
	}
	b.splice(before)
	b.awaitEpilogues(backward)
}

// awaitEpilogues moves each transposed cast and its reader, a layer's wgrad, behind that layer's dgrad and its
// epilogue, if the cast can join those. An activation's gradient reads what the activation did.
func (b *Builder) awaitEpilogues(backward int) {
	const reach = 4 // dgrad may have to cast its weight first
	usages, before := b.usages(), map[int]*Builder{}
	for i := backward; i < len(b.kernels); i++ {
		for dgrad := i + 2; dgrad < min(i+reach, len(b.kernels)); dgrad++ {
			end := dgrad + 2
			if !b.hasEpilogue(dgrad) || !isSecondCast(b.kernels[i], b.kernels[dgrad+1], b.kernels[dgrad]) ||
				!canWait(b.kernels[i], usages, i+1, end) || !canWait(b.kernels[i+1], usages, i+1, end) {
				continue
			}
			before[end] = &Builder{kernels: slices.Clone(b.kernels[i : i+2]), sites: b.sites[i : i+2]}
			b.kernels[i], b.kernels[i+1], i = nil, nil, end-1
			break
		}
	}
	b.splice(before)
}
