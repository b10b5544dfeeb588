package report

import (
	"strconv"
	"strings"
	"unicode"
)

// printable spells out, as \x01, the characters that XML and HTML do not allow. A
// recipe's pattern or a file's name may hold any.
func printable(text string) string {
	var spelled strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) && r != '\n' && r != '\t' || unicode.Is(unicode.Noncharacter_Code_Point, r) {
			spelled.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			spelled.WriteRune(r)
		}
	}
	return spelled.String()
}

// wrapped breaks a text at spaces, into lines of about so many bytes.
func wrapped(text string, columns int) string {
	var lines []string
	for _, word := range strings.Split(text, " ") {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+len(word) < columns {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n")
}
