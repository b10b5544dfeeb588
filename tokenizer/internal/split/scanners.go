package split

import (
	"strings"
	"unicode/utf8"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/chars"
)

// The patterns that have a Scanner.
const (
	GPT2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	Llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	QwenPattern   = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// A Scanner is one of the usual patterns written out. Its matches cover the whole text.
type Scanner struct {
	classes *chars.Classes
	digits  int // the most in a word; 0 for GPT-2's pattern, which differs in other ways too
}

// NewScanner returns nil for a pattern that has no scanner.
func NewScanner(pattern string, classes *chars.Classes) *Scanner {
	digits, ok := map[string]int{GPT2Pattern: 0, Llama3Pattern: 3, QwenPattern: 1}[pattern]
	if !ok {
		return nil
	}
	return &Scanner{classes, digits}
}

// Split implements Step.
func (s *Scanner) Split(text string, yield func(string)) {
	for text != "" {
		var end int
		if s.digits == 0 {
			end = s.gpt2(text)
		} else {
			end = s.llama(text)
		}
		yield(text[:end])
		text = text[end:]
	}
}

// gpt2 returns the length of the first word.
func (s *Scanner) gpt2(text string) int {
	if text[0] == '\'' {
		if end := contraction(text, false); end > 0 {
			return end
		}
	}
	start := 0
	if text[0] == ' ' && len(text) > 1 {
		start = 1
	}
	if class, size := s.classes.At(text, start); class != chars.Space {
		return s.classes.Skip(text, start+size, class)
	}
	return spaces(text, s.classes.Skip(text, 0, chars.Space))
}

// llama is gpt2 for Llama 3's and Qwen's patterns.
func (s *Scanner) llama(text string) int {
	if text[0] == '\'' {
		if end := contraction(text, true); end > 0 {
			return end
		}
	}
	class, end := s.classes.At(text, 0)
	next := chars.Space
	if end < len(text) {
		next, _ = s.classes.At(text, end)
	}
	switch {
	case class == chars.Number:
		for count := 1; count < s.digits && end < len(text); count++ {
			next, size := s.classes.At(text, end)
			if next != chars.Number {
				break
			}
			end += size
		}
		return end
	case class == chars.Letter, next == chars.Letter && !isNewline(rune(text[0])):
		return s.classes.Skip(text, end, chars.Letter)
	case class == chars.Other, next == chars.Other && text[0] == ' ':
		end = s.classes.Skip(text, end, chars.Other)
		for end < len(text) && isNewline(rune(text[end])) {
			end++
		}
		return end
	}
	end = s.classes.Skip(text, end, chars.Space)
	if last := strings.LastIndexAny(text[:end], "\r\n"); last >= 0 {
		return last + 1
	}
	return spaces(text, end)
}

func isNewline(r rune) bool { return r == '\n' || r == '\r' }

// spaces is \s+(?!\S)|\s+ on a run that stops at end: the next word gets the last of several.
func spaces(text string, end int) int {
	if _, size := utf8.DecodeLastRuneInString(text[:end]); end < len(text) && size < end {
		return end - size
	}
	return end
}

// contraction returns the length of the 's, 'll or the like that starts text, or 0.
func contraction(text string, anyCase bool) int {
	for _, ending := range [...]string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"} {
		if start := text[:min(len(ending), len(text))]; start == ending || anyCase && strings.EqualFold(start, ending) {
			return len(ending)
		}
	}
	if anyCase && strings.HasPrefix(text, "'ſ") { // the long s folds to s
		return len("'ſ")
	}
	return 0
}

// Separates reports whether a word ends between two characters, whatever is around them,
// and the words on each side do not depend on the other side.
func (s *Scanner) Separates(before, after rune) bool {
	left, right := s.classes[before], s.classes[after]
	switch left {
	case chars.Letter, chars.Number:
		return right != left
	case chars.Other:
		return right == chars.Space && (s.digits == 0 || !isNewline(after))
	default:
		return s.digits != 0 && isNewline(before) && right != chars.Space
	}
}
