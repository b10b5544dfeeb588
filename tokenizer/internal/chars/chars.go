// Package chars classifies and normalizes characters as the tokenizers package does,
// whichever Unicode version Go has. That package's regular expressions follow Unicode 16,
// its Digits step Unicode 17, and its NFC Unicode 9.
package chars

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/rangetable"
)

// A Class is what the usual split patterns ask of a character.
type Class uint8

// A byte that is not UTF-8 is Other.
const (
	Other  Class = iota
	Letter       // \p{L}
	Number       // \p{N}
	Space        // \s
)

// Classes has the class of every code point.
type Classes [unicode.MaxRune + 1]Class

// Unicode15 and Unicode16 return the classes under those versions.
var (
	Unicode15 = sync.OnceValue(func() *Classes { return newClasses(visit15) })
	Unicode16 = sync.OnceValue(func() *Classes { return newClasses(visit16) })
)

func newClasses(visit func(string, func(rune))) *Classes {
	classes := new(Classes)
	visit("L", func(r rune) { classes[r] = Letter })
	visit("N", func(r rune) { classes[r] = Number })
	rangetable.Visit(unicode.White_Space, func(r rune) { classes[r] = Space })
	return classes
}

// At returns the class and the size of the character at text[i].
func (c *Classes) At(text string, i int) (Class, int) {
	if text[i] < utf8.RuneSelf {
		return c[text[i]], 1
	}
	r, size := utf8.DecodeRuneInString(text[i:])
	return c[r], size
}

// Skip returns the end of the run of class that starts at text[i].
func (c *Classes) Skip(text string, i int, class Class) int {
	for i < len(text) {
		r, size := rune(text[i]), 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRuneInString(text[i:])
		}
		if c[r] != class {
			break
		}
		i += size
	}
	return i
}

// visit15 calls do for each character of a general category, such as L or Lu, in Unicode 15.
func visit15(category string, do func(rune)) {
	assigned := rangetable.Assigned("15.0.0")
	rangetable.Visit(unicode.Categories[category], func(r rune) {
		if unicode.Is(assigned, r) {
			do(r)
		}
	})
}

// visit16 is visit15 for Unicode 16. It may visit a character twice.
func visit16(category string, do func(rune)) {
	const movedToMc = 0x1171E
	visit15(category, func(r rune) {
		if r != movedToMc || category != "Mn" {
			do(r)
		}
	})
	for name, pairs := range since15 {
		if strings.HasPrefix(name, category) {
			for pair := range slices.Chunk(pairs, 2) {
				for r := pair[0]; r <= pair[1]; r++ {
					do(r)
				}
			}
		}
	}
}

// Category returns a general category of Unicode 16, such as L or Lu. It returns nil for
// any other name, and for those of unassigned, private and surrogate code points.
func Category(name string) *unicode.RangeTable {
	if unicode.Categories[name] == nil || slices.Contains([]string{"C", "Cn", "Co", "Cs", "LC"}, name) {
		return nil
	}
	table, ok := categories.Load(name)
	if !ok {
		var runes []rune
		visit16(name, func(r rune) { runes = append(runes, r) })
		table, _ = categories.LoadOrStore(name, rangetable.New(runes...))
	}
	return table.(*unicode.RangeTable)
}

var categories sync.Map

// IsNumeric is Rust's char::is_numeric: \p{N} in Unicode 17.
func (c *Classes) IsNumeric(r rune) bool {
	return c[r] == Number || 0x11DE0 <= r && r <= 0x11DE9 || 0x16FF4 <= r && r <= 0x16FF6
}

// IsWord is \w of Rust's regex crate.
func IsWord(r rune) bool {
	return Unicode16()[r] == Letter || wordsButLetters()[r]
}

var wordsButLetters = sync.OnceValue(func() map[rune]bool {
	set := map[rune]bool{}
	add := func(r rune) { set[r] = true }
	rangetable.Visit(unicode.Other_Alphabetic, add)
	maps.DeleteFunc(set, func(r rune, _ bool) bool { return !unicode.Is(unicode.So, r) }) // the rest are marks
	rangetable.Visit(unicode.Join_Control, add)
	for _, category := range []string{"M", "Nd", "Nl", "Pc"} {
		visit16(category, add)
	}
	return set
})
