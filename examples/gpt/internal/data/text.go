package data

import (
	"bufio"
	"bytes"
	"io"
	"slices"
	"unicode"
	"unicode/utf8"
)

// readText gives emit one document, in stretches that encode the same alone as in their place.
func (s *source) readText(in io.Reader, e *encoder, emit func(item) error) error {
	var pending []byte
	next := item{place: place{source: s}, startsDocument: true}
	give := func(n int) error {
		if n == 0 {
			return nil
		}
		stretch := next
		stretch.text = string(pending[:n])
		pending, next.startsDocument = slices.Delete(pending, 0, n), false
		return emit(stretch)
	}
	passages := newPassages(in)
	for passages.Scan() {
		unbroken, least := len(passages.Bytes()) >= mostPassageBytes-utf8.UTFMax, len(pending)
		next.odd = next.odd || !isText(passages.Bytes())
		pending = append(pending, withUnixLines(passages.Bytes())...)
		// A passage's end suits GPT-2, but Llama 3 has tokens such as ".\n".
		end := len(pending)
		if !e.Version1 && !unbroken && end < 2*mostPassageBytes {
			end = e.tokenizer.Cut(pending, max(least, end-leastPassageBytes/4, 1))
		}
		if err := give(end); err != nil {
			return err
		}
	}
	if err := passages.Err(); err != nil {
		return s.named(err)
	}
	return give(len(pending))
}

// withUnixLines returns the same bytes for a text whichever system's editor saved it.
// It works in place.
func withUnixLines(text []byte) []byte {
	if bytes.IndexByte(text, '\r') < 0 {
		return text
	}
	oldMac := bytes.IndexByte(text, '\n') < 0
	kept := text[:0]
	for i, b := range text {
		switch {
		case b != '\r':
		case oldMac:
			b = '\n'
		case i+1 < len(text) && text[i+1] == '\n':
			continue
		}
		kept = append(kept, b)
	}
	return kept
}

func isText(text []byte) bool { return utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 }

// A text is read in passages of about the first size, and never over the second.
const (
	leastPassageBytes = 1 << 16
	mostPassageBytes  = 1 << 20
)

// newPassages cuts a text, so that little of it need be in memory. The cuts decide
// which line ends are converted, and so are part of what a checkpoint relies on.
func newPassages(in io.Reader) *bufio.Scanner {
	scanner := bufio.NewScanner(in)
	scanner.Buffer(nil, mostPassageBytes)
	scanner.Split(func(text []byte, atEOF bool) (int, []byte, error) {
		end := passageEnd(text)
		if end == 0 && atEOF {
			end = len(text)
		}
		if end == 0 {
			return 0, nil, nil
		}
		return end, text[:end], nil
	})
	return scanner
}

// passageEnd cuts where white space follows a printed character.
// It returns 0 if it needs more text.
func passageEnd(text []byte) int {
	for i := leastPassageBytes; i < len(text); i++ {
		if text[i] != ' ' && text[i] != '\n' && text[i] != '\r' {
			continue
		}
		if last, _ := utf8.DecodeLastRune(text[:i]); !unicode.IsSpace(last) {
			return i
		}
	}
	if len(text) < mostPassageBytes {
		return 0
	}
	// A mebibyte with no such place is cut between characters, and not within CRLF.
	end := len(text) - 1
	for end > len(text)-utf8.UTFMax && (!utf8.RuneStart(text[end]) || text[end] == '\n') {
		end--
	}
	return end
}
