// Package split has the pre-tokenizers: the steps that cut a text into the words within
// which tokens merge.
package split

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/chars"
)

// A Step cuts a text that is not empty into pieces that are not empty. It is safe for concurrent use.
type Step interface {
	Split(text string, yield func(piece string))
}

// PrefixSpace puts a space before a text that starts with none.
type PrefixSpace struct{}

// Split implements Step.
func (PrefixSpace) Split(text string, yield func(string)) {
	if !strings.HasPrefix(text, " ") {
		text = " " + text
	}
	yield(text)
}

// Digits sets runs of digits apart, or each digit.
type Digits struct{ Individual bool }

// Split implements Step.
func (d Digits) Split(text string, yield func(string)) {
	classes := chars.Unicode16()
	start, inDigits := 0, false
	for at, r := range text {
		digit := '0' <= r && r <= '9' || r >= utf8.RuneSelf && classes.IsNumeric(r)
		if at > 0 && (digit != inDigits || digit && d.Individual) {
			yield(text[start:at])
			start = at
		}
		inDigits = digit
	}
	yield(text[start:])
}

// A Matcher calls yield with the bounds of each match in turn. None is empty.
type Matcher func(text string, yield func(start, end int))

// Literal matches a string that is not empty.
func Literal(pattern string) Matcher {
	return func(text string, yield func(start, end int)) {
		for at := 0; ; {
			i := strings.Index(text[at:], pattern)
			if i < 0 {
				return
			}
			at += i + len(pattern)
			yield(at-len(pattern), at)
		}
	}
}

// delimited cuts a text into matches and the gaps between them. One kind are delimiters.
type delimited struct {
	matcher Matcher
	invert  bool // the gaps are the delimiters
	remove  bool
	joins   func(previous, next bool) bool // from whether each of two parts is a delimiter
}

// Delimited is tokenizer.json's Split, whose behavior says what becomes of the delimiters.
func Delimited(matcher Matcher, behavior string, invert bool) (Step, error) {
	d := delimited{matcher: matcher, invert: invert, remove: behavior == "Removed"}
	switch behavior {
	case "Isolated", "Removed":
		d.joins = func(_, _ bool) bool { return false }
	case "MergedWithPrevious":
		d.joins = func(previous, next bool) bool { return next && !previous }
	case "MergedWithNext":
		d.joins = func(previous, next bool) bool { return previous && !next }
	case "Contiguous":
		d.joins = func(previous, next bool) bool { return previous == next }
	default:
		return nil, fmt.Errorf("the Split behavior %q is not supported", behavior)
	}
	return d, nil
}

func (d delimited) Split(text string, yield func(string)) {
	start, end, previous := 0, 0, false // the piece so far, and whether its last part is a delimiter
	flush := func() {
		if end > start && (!previous || !d.remove) {
			yield(text[start:end])
		}
		start = end
	}
	part := func(to int, delimiter bool) {
		if to == end {
			return
		}
		if !d.joins(previous, delimiter) {
			flush()
		}
		end, previous = to, delimiter
	}
	d.matcher(text, func(from, to int) {
		part(from, d.invert)
		part(to, !d.invert)
	})
	part(len(text), d.invert)
	flush()
}
