// Package pattern matches the regular expressions of Split pre-tokenizers as Oniguruma
// does, but in time linear in the text, so that no pattern can hang an encoder. Go's
// regexp cannot look ahead, and a backtracking library can only time out.
//
// A pattern compiles to a graph of instructions, which is searched depth first. Whether a
// fork succeeds at a place does not depend on where the match began, so each fork is
// tried once at each place of the text.
package pattern

import (
	"slices"
	"sync"
	"unicode/utf8"
)

type operation uint8

const (
	accept operation = iota
	take             // a character of the set
	demand           // that the next character is in the set
	forbid           // that it is; the end of the text passes
	fork             // try next, and then other
)

type instruction struct {
	operation   operation
	set         *set
	next, other int
	fork        int // its number among the forks
}

// A Pattern is a compiled regular expression. It is safe for concurrent use.
type Pattern struct {
	code         []instruction
	start, forks int
	searches     sync.Pool
}

type search struct {
	tried   []uint64 // a bit for each place and fork
	pending []choice
}

type choice struct{ instruction, at int }

// Matches calls yield with the bounds of each match in turn. A byte that is not UTF-8 is
// taken for U+FFFD.
func (p *Pattern) Matches(text string, yield func(start, end int)) {
	s, _ := p.searches.Get().(*search)
	if s == nil {
		s = new(search)
	}
	words := (len(text)+1)*p.forks/64 + 1
	s.tried = slices.Grow(s.tried[:0], words)[:words]
	clear(s.tried)
	for start := 0; start < len(text); {
		end, ok := p.matchAt(s, text, start)
		if !ok {
			_, size := utf8.DecodeRuneInString(text[start:])
			start += size
			continue
		}
		yield(start, end)
		for bit := end * p.forks; bit < (end+1)*p.forks; bit++ { // these may not have failed
			s.tried[bit/64] &^= 1 << (bit % 64)
		}
		start = end
	}
	p.searches.Put(s)
}

func (p *Pattern) matchAt(s *search, text string, at int) (end int, ok bool) {
	s.pending = s.pending[:0]
	for i := p.start; ; {
		var passed bool
		in := &p.code[i]
		switch in.operation {
		case accept:
			return at, true
		case fork:
			bit := uint(at*p.forks + in.fork)
			if passed = s.tried[bit/64]&(1<<(bit%64)) == 0; passed {
				s.tried[bit/64] |= 1 << (bit % 64)
				s.pending = append(s.pending, choice{in.other, at})
			}
		default:
			r, size := utf8.DecodeRuneInString(text[at:])
			passed = (size > 0 && in.set.has(r)) != (in.operation == forbid)
			if in.operation == take {
				at += size
			}
		}
		if i = in.next; !passed {
			last := len(s.pending) - 1
			if last < 0 {
				return 0, false
			}
			i, at, s.pending = s.pending[last].instruction, s.pending[last].at, s.pending[:last]
		}
	}
}
