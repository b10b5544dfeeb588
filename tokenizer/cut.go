package tokenizer

import (
	"unicode/utf8"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/chars"
	"github.com/octocoral-ml/octocoral/tokenizer/internal/split"
)

// Cut returns the first place, at or after least, where it is certain that Append of the
// two parts gives the ids of the whole. That stays so whatever precedes or follows text,
// which may be a buffer's worth of a file. Cut returns 0 if there is no such place inside
// text, and always under a split pattern other than GPT-2's, Llama 3's or Qwen's.
func (t *Tokenizer) Cut(text []byte, least int) int {
	separates := t.separator()
	if separates == nil {
		return 0
	}
	for at := max(least, 1); at < len(text); at++ {
		if t.raw.binds(text[at-1], text[at]) || t.normalized.binds(text[at-1], text[at]) {
			continue
		}
		if separates(text[:at], text[at:]) {
			return at
		}
	}
	return 0
}

// separator returns a test for a place across which neither NFC, the steps nor the merges act, or nil.
func (t *Tokenizer) separator() func(left, right []byte) bool {
	if len(t.steps) == 0 && len(t.model.Merges) == 0 && t.model.Whole == nil && !t.model.FuseUnknown &&
		!t.nfc && t.raw.edges == nil && t.normalized.edges == nil {
		return func(_, _ []byte) bool { return true }
	}
	var scanner *split.Scanner
	needsSpace := false
	for _, step := range t.steps {
		switch step := step.(type) {
		case split.Digits: // it looks at one character on each side
		case split.PrefixSpace:
			needsSpace = true
		case *split.Scanner:
			if scanner == nil {
				scanner = step
			}
		default:
			if scanner == nil { // later steps see the same words either way
				return nil
			}
		}
	}
	if scanner == nil {
		return nil
	}
	return func(left, right []byte) bool {
		before, _ := utf8.DecodeLastRune(left)
		after, size := utf8.DecodeRune(right)
		// What looks broken may be a character that the buffer holds a part of.
		if before == utf8.RuneError || after == utf8.RuneError || needsSpace && after != ' ' || !scanner.Separates(before, after) {
			return false
		}
		if !t.nfc {
			return true
		}
		third, _ := utf8.DecodeRune(right[size:])
		return third != utf8.RuneError && chars.Settled(before) && chars.Settled(after) && chars.Settled(third)
	}
}
