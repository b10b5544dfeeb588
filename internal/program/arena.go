package program

import (
	"cmp"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// temporary is a buffer's span of kernels, both ends included, and its place.
type temporary struct {
	buffer       *backend.Buffer
	first, last  int
	offset, size int
}

// Temporary reports whether t has no place yet, so that Link will give it one.
func Temporary(t backend.Tensor) bool { return t.Buffer.Host == nil && t.Buffer.Address == 0 }

func (b *Builder) temporaries() []*temporary {
	var all []*temporary
	index := map[*backend.Buffer]*temporary{}
	for i, k := range b.kernels {
		backend.Visit(k, func(t backend.Tensor, _ backend.Access) {
			if !Temporary(t) {
				return
			}
			if index[t.Buffer] == nil {
				index[t.Buffer] = &temporary{buffer: t.Buffer, first: i, size: backend.RoundUp(t.Buffer.Size, backend.Alignment)}
				all = append(all, index[t.Buffer])
			}
			index[t.Buffer].last = i
		})
	}
	for _, buffer := range b.pinned {
		if t := index[buffer]; t != nil {
			t.last = len(b.kernels)
		}
	}
	return all
}

// arrange gives each temporary an offset at which it meets no other that is
// alive with it, those that are placed included, and returns the bytes needed. The largest go first, each into
// the lowest gap that fits, which leaves the small ones to fill the holes.
func arrange(all []*temporary, placed ...*temporary) (size int) {
	slices.SortStableFunc(all, func(a, b *temporary) int { return cmp.Compare(b.size, a.size) })
	end := 0
	for _, t := range slices.Concat(all, placed) {
		end = max(end, t.last+1)
	}
	taken := &occupancy{end: end}
	for _, t := range placed {
		taken.add(t.first, t.last+1, extent{t.offset, t.offset + t.size})
	}
	for _, t := range all {
		t.offset = lowestGap(taken.during(t.first, t.last+1, nil), t.size)
		taken.add(t.first, t.last+1, extent{t.offset, t.offset + t.size})
		size = max(size, t.offset+t.size)
	}
	return size
}

// placeIn gives t its place in memory, whose first byte has the offset start.
func (t *temporary) placeIn(memory *backend.Buffer, start int) {
	if memory.Host != nil {
		t.buffer.Host = memory.Host[t.offset-start:][:t.buffer.Size]
	} else {
		t.buffer.Address = memory.Address + uintptr(t.offset-start)
	}
}
