package program

import (
	"errors"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// Scope owns device resources that are released together. After a failure its
// methods do nothing, so that a recording needs one check, of Err, at its end.
type Scope struct {
	Heap      *backend.Heap
	err       error
	closed    bool
	releases  []func() error
	control   backend.Tensor
	constants map[any]backend.Tensor
}

// NewScope returns an empty scope on a device.
func NewScope(heap *backend.Heap) *Scope { return &Scope{Heap: heap} }

// Child returns a scope that can be closed before s, and whose programs share its control block.
func (s *Scope) Child() *Scope { return &Scope{Heap: s.Heap, control: s.Control()} }

// Err returns the first failure.
func (s *Scope) Err() error { return s.err }

// Fail records err, if it is the first failure.
func (s *Scope) Fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// Defer runs release at Close.
func (s *Scope) Defer(release func() error) { s.releases = append(s.releases, release) }

// Close releases everything, the newest first.
func (s *Scope) Close() (err error) {
	for _, release := range slices.Backward(s.releases) {
		err = errors.Join(err, release())
	}
	s.releases, s.closed = nil, true
	return err
}

// Closed reports whether Close was called.
func (s *Scope) Closed() bool { return s.closed }

func (s *Scope) alloc(b *backend.Buffer, use backend.Use) {
	if s.err == nil {
		s.err = s.Heap.Alloc(b, use)
		s.Defer(func() error { s.Heap.Free(b); return nil })
	}
}

// Place gives t persistent memory, filled with zeros, and returns it.
func (s *Scope) Place(t backend.Tensor, use backend.Use) backend.Tensor {
	s.alloc(t.Buffer, use)
	return t
}

// PlacePacked is Place for each part of p that has no place yet. All but its codes count as scales.
func (s *Scope) PlacePacked(p backend.Packed, use backend.Use) backend.Packed {
	for _, t := range p.Tensors() {
		switch {
		case !Temporary(t):
		case t == p.Codes || use == backend.ForActivations:
			s.Place(t, use)
		default:
			s.Place(t, backend.ForScales)
		}
	}
	return p
}

// Control returns the backend.Control that all the scope's programs share.
func (s *Scope) Control() backend.Tensor {
	if !s.control.Present() {
		s.control = s.Place(backend.NewControl(), backend.ForActivations)
	}
	return s.control
}

// Link compiles programs that never run at the same time, so that their
// temporaries share one arena.
func (s *Scope) Link(capture bool, builders ...*Builder) []*Program {
	return s.LinkIn(s.Arena, capture, builders...)
}

// Arena returns memory for temporaries.
func (s *Scope) Arena(size int) *backend.Buffer {
	arena := &backend.Buffer{Size: size}
	if size > 0 {
		s.alloc(arena, backend.ForActivations)
	}
	return arena
}

// LinkIn is Link with the caller's arena: provide returns at least size bytes, or
// fails the scope.
func (s *Scope) LinkIn(provide func(size int) *backend.Buffer, capture bool, builders ...*Builder) []*Program {
	control := s.Control()
	all := make([][]*temporary, len(builders))
	size, chained, single := 0, slices.Clone(builders), slices.Clone(builders)
	for i, b := range builders {
		if s.Heap.Info().FP8 {
			chained[i], single[i] = b.chained()
		}
		all[i] = chained[i].temporaries()
		size = max(size, arrange(all[i], chained[i].borrowedParts()...)-b.arenaStart())
	}
	arena := provide(size)
	programs := make([]*Program, len(builders))
	if s.err != nil {
		return programs
	}
	for i, b := range builders {
		for _, t := range all[i] {
			if t.offset < b.arenaStart() {
				t.placeIn(b.borrowed.memory, 0)
			} else {
				t.placeIn(arena, b.arenaStart())
			}
		}
	}
	for i, b := range builders {
		compiled, err := s.Heap.Compile(chained[i].kernels, backend.Options{Control: control, Capture: capture})
		if err != nil {
			s.err = err
			break
		}
		s.Defer(func() error { compiled.Close(); return nil })
		programs[i] = &Program{heap: s.Heap, control: control, compiled: compiled, kernels: single[i].kernels, sites: single[i].sites}
		for _, k := range b.Exchanges() {
			programs[i].link = k.Link
			programs[i].sends += k.Sent()
		}
	}
	return programs
}
