package pattern

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/chars"
)

// A set of characters is a union of parts, or what that leaves out.
type set struct {
	ascii   [utf8.RuneSelf]bool
	parts   []part
	negated bool
}

// A part is a table, or what that leaves out, or else a range.
type part struct {
	table       *unicode.RangeTable
	negated     bool
	first, last rune
}

var notNewline = newSet([]part{{first: '\n', last: '\n'}}, true)

func newSet(parts []part, negated bool) *set {
	s := &set{parts: parts, negated: negated}
	for r := range s.ascii {
		s.ascii[r] = s.search(rune(r))
	}
	return s
}

func (s *set) has(r rune) bool {
	if r < utf8.RuneSelf {
		return s.ascii[r]
	}
	return s.search(r)
}

func (s *set) search(r rune) bool {
	for _, p := range s.parts {
		if p.table == nil && p.first <= r && r <= p.last || p.table != nil && unicode.Is(p.table, r) != p.negated {
			return !s.negated
		}
	}
	return s.negated
}

// ligatures are the pairs of letters that Oniguruma's (?i) also finds as one, such as ß.
var ligatures = regexp.MustCompile(`^(?i:s[st]|f[fil])`)

// set reads a character, an escape or a class in brackets.
func (c *compiler) set() *set {
	if c.anyCase && ligatures.MatchString(c.rest) {
		c.refuse(fmt.Sprintf("%.2q under (?i:)", c.rest))
	}
	if !c.skip("[") {
		return newSet(c.fold([]part{c.part()}), false)
	}
	negated := c.skip("^")
	var parts []part
	for len(parts) == 0 || !c.skip("]") {
		if c.rest == "" || c.rest[0] == '[' || c.rest[0] == ']' || strings.HasPrefix(c.rest, "&&") {
			c.refuse("a class that is empty, unclosed, nested or an intersection")
			break
		}
		p := c.part()
		if !strings.HasPrefix(c.rest, "-]") && c.skip("-") {
			end := c.part()
			if p.last = end.last; p.table != nil || end.table != nil || p.last < p.first {
				c.refuse("a range that does not go up from one character to another")
			}
		}
		parts = append(parts, p)
	}
	return newSet(c.fold(parts), negated)
}

// fold adds the other cases of each character under (?i:).
func (c *compiler) fold(parts []part) []part {
	if !c.anyCase {
		return parts
	}
	for _, p := range parts {
		if p.table != nil || p.last >= utf8.RuneSelf {
			c.refuse("(?i:) on other than ASCII characters")
			break
		}
		for r := p.first; r <= p.last; r++ {
			for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
				parts = append(parts, part{first: other, last: other})
			}
		}
	}
	return parts
}

var (
	property  = regexp.MustCompile(`^([pP])\{(\w+)\}`)
	codePoint = regexp.MustCompile(`^(?:x\{([[:xdigit:]]{1,6})\}|u([[:xdigit:]]{4})|x([0-7][[:xdigit:]]))`)
	controls  = map[rune]rune{'t': '\t', 'n': '\n', 'v': '\v', 'f': '\f', 'r': '\r'}
)

// part reads a character or an escape.
func (c *compiler) part() part {
	escaped := c.skip(`\`)
	if found := property.FindStringSubmatch(c.rest); escaped && found != nil {
		c.skip(found[0])
		table := chars.Category(found[2])
		if table == nil {
			c.refuse(`\` + found[0])
		}
		return part{table: table, negated: found[1] == "P"}
	}
	if found := codePoint.FindStringSubmatch(c.rest); escaped && found != nil {
		c.skip(found[0])
		r, _ := strconv.ParseInt(found[1]+found[2]+found[3], 16, 32)
		return part{first: rune(r), last: rune(r)}
	}
	r, size := utf8.DecodeRuneInString(c.rest)
	c.rest = c.rest[size:]
	switch {
	case size == 0:
		c.refuse("a pattern that ends inside a class or an escape")
	case !escaped:
	case r == 's' || r == 'S':
		return part{table: unicode.White_Space, negated: r == 'S'}
	case r == 'd' || r == 'D':
		return part{table: chars.Category("Nd"), negated: r == 'D'}
	case controls[r] != 0:
		r = controls[r]
	case r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r)):
		c.refuse(`\` + string(r))
	}
	return part{first: r, last: r}
}
