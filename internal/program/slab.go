package program

import "github.com/octocoral-ml/octocoral/internal/backend"

// Slab is persistent buffers in one allocation. A program that overwrites them can keep temporaries
// there until it does. That is how a step's activations wait in the place of its gradients.
type Slab struct {
	heap    *backend.Heap
	memory  *backend.Buffer
	parts   []*temporary
	holders int
}

// NewSlab places buffers, filled with zeros. Each is held until one call of Release.
func NewSlab(heap *backend.Heap, use backend.Use, buffers []*backend.Buffer) (*Slab, error) {
	s := &Slab{heap: heap, memory: new(backend.Buffer), holders: len(buffers)}
	for _, b := range buffers {
		part := &temporary{buffer: b, offset: s.memory.Size, size: backend.RoundUp(b.Size, backend.Alignment)}
		s.parts, s.memory.Size = append(s.parts, part), part.offset+part.size
	}
	if err := heap.Alloc(s.memory, use); err != nil {
		return nil, err
	}
	for _, part := range s.parts {
		part.placeIn(s.memory, 0)
	}
	return s, nil
}

// Release frees the memory, once it has been called for each buffer.
func (s *Slab) Release() {
	if s.holders--; s.holders == 0 {
		s.heap.Free(s.memory)
	}
}

// Borrow lets temporaries lie in a slab, wherever b has yet to overwrite it.
func (b *Builder) Borrow(s *Slab) { b.borrowed = s }

// borrowedParts returns each part of the slab as a temporary that has its place. It lives from the
// kernel that overwrites it, or else from the start, to beyond the end.
func (b *Builder) borrowedParts() (parts []*temporary) {
	if b.borrowed == nil {
		return nil
	}
	usages := b.usages()
	for _, part := range b.borrowed.parts {
		u, held := usages[part.buffer], *part
		held.last = len(b.kernels)
		if first := firstFrom(u.writers, 0); first >= 0 && !within(u.readers, 0, first+1) {
			backend.Visit(b.kernels[first], func(t backend.Tensor, _ backend.Access) {
				if t.Buffer == part.buffer && t.Size() == t.Buffer.Size {
					held.first = first
				}
			})
		}
		parts = append(parts, &held)
	}
	// Nothing may lie across the border between the slab and the arena.
	return append(parts, &temporary{last: len(b.kernels), offset: b.borrowed.memory.Size, size: backend.Alignment})
}

// arenaStart returns the offset that stands for the arena's first byte. The slab lies below it.
func (b *Builder) arenaStart() int {
	if b.borrowed == nil {
		return 0
	}
	return b.borrowed.memory.Size + backend.Alignment
}
