package chat

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// A tag is a {{ }} or a {% %}, or the text between two.
type tag struct {
	kind   byte // '{', '%', or 0 for text
	tokens []string
	line   int
}

var (
	opener   = regexp.MustCompile(`\{[{%#][-+]?`)
	newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	token    = regexp.MustCompile(`^(?s:[A-Za-z_]\w*|\d+(?:\.\d+)?|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\*\*|//|[=!<>]=|[-+*/%~|.,:=<>()\[\]{}])`)
	closers  = map[byte]*regexp.Regexp{'{': regexp.MustCompile(`^-?\}\}`), '%': regexp.MustCompile(`^[-+]?%\}`)}
)

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || 0x1C <= r && r <= 0x1F }

// lex cuts a template into tags. It drops comments, and the white space that Jinja drops
// under trim_blocks and lstrip_blocks.
func lex(source string) (tags []tag, err error) {
	source = strings.TrimSuffix(newlines.Replace(source), "\n")
	line, counted := 1, 0
	for at := 0; at < len(source); {
		found := opener.FindStringIndex(source[at:])
		if found == nil {
			return append(tags, tag{tokens: []string{quote(source[at:])}}), nil
		}
		start, inside := at+found[0], at+found[1]
		line, counted = line+strings.Count(source[counted:start], "\n"), start
		t := tag{kind: source[start+1], line: line}
		if text := trimBefore(source[at:start], source[start:inside], at == 0 || source[at-1] == '\n'); text != "" {
			tags = append(tags, tag{tokens: []string{quote(text)}})
		}
		rest, sign, err := t.read(source[inside:])
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		if t.kind != '#' {
			tags = append(tags, t)
		}
		if sign == '-' {
			rest = strings.TrimLeftFunc(rest, isSpace)
		} else if sign != '+' && t.kind != '{' {
			rest = strings.TrimPrefix(rest, "\n")
		}
		at = len(source) - len(rest)
	}
	return tags, nil
}

func trimBefore(text, opener string, startsLine bool) string {
	switch opener[len(opener)-1] {
	case '-':
		return strings.TrimRightFunc(text, isSpace)
	case '%', '#':
		if line := strings.LastIndexByte(text, '\n') + 1; (line > 0 || startsLine) && strings.TrimFunc(text[line:], isSpace) == "" {
			return text[:line]
		}
	}
	return text
}

// read takes the tag's tokens. It returns what follows the tag, and its closer's first byte, which may be a sign.
func (t *tag) read(source string) (rest string, sign byte, err error) {
	if t.kind == '#' {
		comment, rest, ok := strings.Cut(source, "#}")
		if !ok {
			return "", 0, errors.New("a comment is not closed")
		}
		return rest, ("#" + comment)[len(comment)], nil
	}
	for depth := 0; len(t.tokens) <= maxTagTokens; {
		source = strings.TrimLeftFunc(source, isSpace)
		if closer := closers[t.kind].FindString(source); closer != "" && depth == 0 {
			if len(t.tokens) == 0 {
				return "", 0, errors.New("a tag is empty")
			}
			return source[len(closer):], closer[0], nil
		}
		next := token.FindString(source)
		if next == "" {
			return "", 0, fmt.Errorf("a tag or a bracket is not closed before %.10q", source)
		}
		if depth += nesting(next); depth < 0 {
			return "", 0, fmt.Errorf("a %s closes nothing", next)
		}
		source = source[len(next):]
		if err := t.add(next); err != nil {
			return "", 0, err
		}
	}
	return "", 0, fmt.Errorf("a tag has over %d tokens", maxTagTokens)
}

func nesting(token string) int {
	switch token {
	case "(", "[", "{":
		return 1
	case ")", "]", "}":
		return -1
	}
	return 0
}

// add appends a token. A string is respelled, and joins one just before it.
func (t *tag) add(token string) error {
	if token[0] != '\'' && token[0] != '"' {
		t.tokens = append(t.tokens, token)
		return nil
	}
	text, err := unescape(token[1 : len(token)-1])
	if last := len(t.tokens) - 1; last >= 0 && isString(t.tokens[last]) {
		t.tokens[last] = strings.TrimSuffix(t.tokens[last], "'") + quote(text)[1:]
	} else {
		t.tokens = append(t.tokens, quote(text))
	}
	return err
}

// unescape reads the inside of a Python string.
func unescape(source string) (string, error) {
	var text strings.Builder
	for {
		before, after, found := strings.Cut(source, `\`)
		if text.WriteString(before); !found {
			return text.String(), nil
		}
		switch r, _, tail, err := strconv.UnquoteChar(source[len(before):], after[0]); {
		case after[0] == '\n':
			source = after[1:]
		case err == nil:
			text.WriteRune(r)
			source = tail
		case strings.ContainsAny(after[:1], "xuUN01234567"):
			return "", fmt.Errorf(`the escape \%.5s is not supported`, after)
		default:
			text.WriteByte('\\')
			source = after
		}
	}
}

var escapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`)

// quote spells text on one line, with only the escapes that the engine knows.
func quote(text string) string { return "'" + escapes.Replace(text) + "'" }

func isString(token string) bool { return strings.HasPrefix(token, "'") }

func isName(token string) bool {
	return token != "" && (token[0] == '_' || unicode.IsLetter(rune(token[0])))
}
