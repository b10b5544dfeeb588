package program

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
)

// FuseAdds hands each stored sum of two tensors to the product, or the norm's gradient, that
// makes one of them for it alone. That kernel waits for the other tensor, if it must. The sum
// is then rounded once, not twice. marks are indices of kernels, which it keeps true.
func (b *Builder) FuseAdds(marks []int) {
	usages, dropped := b.usages(), []int{}
	for i, k := range b.kernels {
		terms, sum := termsOf(k)
		if len(terms) > 0 && firstFrom(usages[terms[0].Buffer].writers, 0) < firstFrom(usages[terms[1].Buffer].writers, 0) {
			slices.Reverse(terms) // the later one need not wait
		}
		for own, term := range terms {
			u, other := usages[term.Buffer], terms[1-own]
			if !u.private || len(u.readers) != 1 || len(u.writers) != 1 {
				continue
			}
			at, gone := u.writers[0], i
			fused := withAddend(b.kernels[at], term, other, sum)
			if within(usages[other.Buffer].writers, at, i) {
				if at, gone = gone, at; !canWait(b.kernels[gone], usages, gone, at) {
					continue
				}
			}
			if fused != nil {
				b.kernels[at], b.sites[at] = fused, b.sites[u.writers[0]]
				b.kernels[gone], dropped = nil, append(dropped, gone)
				usages[sum.Buffer].writers[0] = at
				break
			}
		}
	}
	slices.Sort(dropped)
	for i, mark := range marks {
		before, _ := slices.BinarySearch(dropped, mark)
		marks[i] -= before
	}
	b.splice(nil)
}

// canWait reports whether the kernel at from gives the same results, and leaves the others theirs, if it runs at to.
func canWait(k backend.Kernel, usages map[*backend.Buffer]usage, from, to int) bool {
	can := true
	backend.Visit(k, func(t backend.Tensor, access backend.Access) {
		u := usages[t.Buffer]
		can = can && !within(u.writers, from+1, to) && (access&backend.Writes == 0 || !within(u.readers, from+1, to))
	})
	return can
}

// termsOf returns a, b and their sum, if all that k does is store a + b in a temporary of their format.
func termsOf(k backend.Kernel) (terms []backend.Tensor, sum backend.Tensor) {
	cast, ok := k.(*backend.Cast)
	if !ok || cast.Rows.Present() || cast.Cols.Present() || cast.ColumnSums.Present() || !Temporary(cast.Dense) {
		return nil, sum
	}
	s := cast.Source
	if s.Expr.Op != expr.Add || len(s.Inputs) != 2 || s.Format != cast.Dense.Format {
		return nil, sum
	}
	for i, v := range s.Inputs {
		if s.Expr.Args[i].Op != expr.Input || !v.Whole() || v.Tensor.Format != s.Format {
			return nil, sum
		}
		terms = append(terms, v.Tensor)
	}
	return terms, cast.Dense
}

// withAddend returns a kernel that writes sum = term + addend where k writes term, or nil.
func withAddend(k backend.Kernel, term, addend, sum backend.Tensor) backend.Kernel {
	addend, sum = addend.Reshape(term.Rows, term.Cols), sum.Reshape(term.Rows, term.Cols)
	switch k := k.(type) {
	case *backend.MatMul:
		if fused := *k; k.Out == term && !k.Addend.Present() {
			fused.Out, fused.Addend = sum, addend
			return &fused
		}
	case *backend.NormBackward:
		if fused := *k; k.DX == term && !k.Addend.Present() {
			fused.DX, fused.Addend = sum, addend
			return &fused
		}
	}
	return nil
}
