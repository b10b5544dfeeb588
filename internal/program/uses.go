package program

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// usage has the indices, in order, of the kernels that read a buffer and of those that write it.
type usage struct {
	readers, writers []int
	// private says that the buffer is a temporary that is not pinned: only kernels see it.
	private bool
}

func (b *Builder) usages() map[*backend.Buffer]usage {
	all := map[*backend.Buffer]usage{}
	for i, k := range b.kernels {
		backend.Visit(k, func(t backend.Tensor, access backend.Access) {
			u := all[t.Buffer]
			if u.private = Temporary(t); access&backend.Reads != 0 {
				u.readers = append(u.readers, i)
			}
			if access&backend.Writes != 0 {
				u.writers = append(u.writers, i)
			}
			all[t.Buffer] = u
		})
	}
	for _, buffer := range b.pinned {
		all[buffer] = usage{readers: all[buffer].readers, writers: all[buffer].writers}
	}
	return all
}

// firstFrom returns the first of the sorted indices that is at least start, or -1.
func firstFrom(indices []int, start int) int {
	if at, _ := slices.BinarySearch(indices, start); at < len(indices) {
		return indices[at]
	}
	return -1
}

// within reports whether any of the sorted indices is in [start, end).
func within(indices []int, start, end int) bool {
	first := firstFrom(indices, start)
	return first >= 0 && first < end
}
