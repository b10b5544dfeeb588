package program

import (
	"errors"
	"reflect"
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

// uses lists, for each temporary that is not pinned, the kernels that name it. The
// first of them is the one that writes it.
func (b *Builder) uses() map[*backend.Buffer][]int {
	all := map[*backend.Buffer][]int{}
	for i, k := range b.kernels {
		backend.Visit(k, func(t *backend.Tensor) {
			if t.Buffer.Host == nil && t.Buffer.Address == 0 && !slices.Contains(b.pinned, t.Buffer) {
				all[t.Buffer] = append(all[t.Buffer], i)
			}
		})
	}
	return all
}

// firstFrom returns the first of the sorted uses that is at least start, or -1.
func firstFrom(uses []int, start int) int {
	if at, _ := slices.BinarySearch(uses, start); at < len(uses) {
		return uses[at]
	}
	return -1
}

// RecomputeSegment saves nothing of what the kernels [start, end) make for their
// own use. Those that backward depends on run again just before it needs them.
func (b *Builder) RecomputeSegment(start, end, backward int) error {
	uses := b.uses()
	fresh := map[*backend.Buffer]*backend.Buffer{}
	needed, at := map[int]bool{}, len(b.kernels)
	for buffer, named := range uses {
		later := firstFrom(named, end)
		if named[0] < start || named[0] >= end || later >= 0 && later < backward {
			continue
		}
		fresh[buffer] = &backend.Buffer{Size: buffer.Size}
		if later >= 0 {
			needed[named[0]], at = true, min(at, later)
		}
	}
	var again []backend.Kernel
	var sites []string
	for i := end - 1; i >= start; i-- {
		if _, loss := b.kernels[i].(*backend.CrossEntropy); loss {
			return errors.New("a loss cannot be recomputed: end the recomputed part before it")
		}
		if !needed[i] {
			continue
		}
		backend.Visit(b.kernels[i], func(t *backend.Tensor) {
			if fresh[t.Buffer] != nil {
				needed[uses[t.Buffer][0]] = true
			}
		})
		again, sites = slices.Insert(again, 0, clone(b.kernels[i])), slices.Insert(sites, 0, b.sites[i])
	}
	b.kernels, b.sites = slices.Insert(b.kernels, at, again...), slices.Insert(b.sites, at, sites...)
	for _, k := range b.kernels[at:] {
		backend.Visit(k, func(t *backend.Tensor) {
			if buffer := fresh[t.Buffer]; buffer != nil {
				t.Buffer = buffer
			}
		})
	}
	return nil
}

// clone copies a kernel of a forward pass, none of which holds a slice.
func clone(k backend.Kernel) backend.Kernel {
	duplicate := reflect.New(reflect.TypeOf(k).Elem())
	duplicate.Elem().Set(reflect.ValueOf(k).Elem())
	return duplicate.Interface().(backend.Kernel)
}

// DeferTransposedCasts drops forward's transposed casts that nothing reads. If the
// others exceed CastBudget, it moves to backward those whose source is kept anyway.
func (b *Builder) DeferTransposedCasts(backward int) {
	type move struct{ from, to int }
	var moves []move
	uses, bytes := b.uses(), 0
	for i, k := range b.kernels[:backward] {
		cast, ok := k.(*backend.Cast)
		if !ok || !cast.Rows.Present() || uses[cast.Cols.Codes.Buffer] == nil {
			continue
		}
		reader, source := firstFrom(uses[cast.Cols.Codes.Buffer], i+1), uses[cast.Source.X.Buffer]
		switch {
		case reader < 0:
			cast.Cols = backend.Target{}
		case reader >= backward && !cast.Source.Y.Present() && (source == nil || firstFrom(source, reader) >= 0):
			moves, bytes = append(moves, move{i, reader}), bytes+cast.Cols.Codes.Size()
		}
	}
	if bytes <= CastBudget {
		return
	}
	slices.SortStableFunc(moves, func(a, b move) int { return b.to - a.to })
	for _, m := range moves {
		cast := b.kernels[m.from].(*backend.Cast)
		b.kernels = slices.Insert(b.kernels, m.to, backend.Kernel(&backend.Cast{Source: cast.Source, Cols: cast.Cols}))
		b.sites = slices.Insert(b.sites, m.to, b.sites[m.from])
		cast.Cols = backend.Target{}
	}
}
