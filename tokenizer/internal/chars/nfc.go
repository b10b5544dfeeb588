package chars

import (
	"cmp"
	"slices"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

var unicode9 = rangetable.Assigned("9.0.0")

// NFC composes text as Unicode 9 does: newer characters, and bytes that are not UTF-8,
// stay where they are. norm.NFC alone would move those characters, and would put U+034F
// into a run of over 30 marks, so it only finds the places that need work.
func NFC(text string) string {
	var out []byte
	var marks []mark
	copied := 0
	for start, at := 0, 0; at < len(text); {
		r, size := utf8.DecodeRuneInString(text[at:])
		if Settled(r) {
			start, at = at, at+size
			continue
		}
		for at < len(text) && !Settled(r) {
			at += size
			r, size = utf8.DecodeRuneInString(text[at:])
		}
		if first, size := utf8.DecodeRuneInString(text[start:]); first == utf8.RuneError {
			start += size
		}
		marks = decompose(marks[:0], text[start:at])
		out = append(out, text[copied:start]...)
		for _, m := range compose(marks) {
			out = utf8.AppendRune(out, m.r)
		}
		copied = at
	}
	if copied == 0 {
		return text
	}
	return string(append(out, text[copied:]...))
}

// Settled reports whether r is in NFC, and neither joins nor passes what is before it.
func Settled(r rune) bool {
	if r < 0x300 {
		return true
	}
	var buffer [utf8.UTFMax]byte
	text := utf8.AppendRune(buffer[:0], r)
	return norm.NFC.Properties(text).BoundaryBefore() && norm.NFC.QuickSpan(text) == len(text) || !unicode.Is(unicode9, r)
}

// A mark is a character with its canonical combining class, which is 0 for a starter.
type mark struct {
	r     rune
	class uint8
}

func decompose(marks []mark, text string) []mark {
	for _, r := range text {
		if !unicode.Is(unicode9, r) {
			marks = append(marks, mark{r, 0})
			continue
		}
		parts := norm.NFD.String(string(r))
		for i, part := range parts {
			marks = append(marks, mark{part, norm.NFD.PropertiesString(parts[i:]).CCC()})
		}
	}
	for start := 0; start < len(marks); {
		end := start
		for end < len(marks) && marks[end].class != 0 {
			end++
		}
		slices.SortStableFunc(marks[start:end], func(a, b mark) int { return cmp.Compare(a.class, b.class) })
		start = end + 1
	}
	return marks
}

// compose joins each character to the last starter, unless one of its class or higher is between.
func compose(marks []mark) []mark {
	out, starter := marks[:0], -1
	for _, m := range marks {
		if last := len(out) - 1; starter >= 0 && (starter == last || out[last].class < m.class) {
			if joined, ok := join(out[starter].r, m.r); ok {
				out[starter].r = joined
				continue
			}
		}
		if m.class == 0 {
			starter = len(out)
		}
		out = append(out, m)
	}
	return out
}

func join(a, b rune) (rune, bool) {
	pair := string([]rune{a, b})
	joined := norm.NFC.String(pair)
	r, size := utf8.DecodeRuneInString(joined)
	// norm looks pairs up by their low 16 bits, and so joins some that it should not.
	return r, size == len(joined) && unicode.Is(unicode9, r) && norm.NFD.String(joined) == norm.NFD.String(pair)
}
