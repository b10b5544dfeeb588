package data

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	marked "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// asUTF8 drops a byte-order mark, and converts the UTF-16 that one announces. head is
// the first bytes of in, by which it refuses what is not text at all.
func asUTF8(in io.Reader, head []byte) (io.Reader, error) {
	starts := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	switch {
	case starts("\xff\xfe\x00\x00") || starts("\x00\x00\xfe\xff"):
		return nil, errors.New("is UTF-32: convert it to UTF-8, as with iconv -f utf-32 -t utf-8")
	case starts("\xff\xfe") || starts("\xfe\xff"):
		return transform.NewReader(in, marked.BOMOverride(encoding.Nop.NewDecoder())), nil
	case starts("\ufeff"):
		_, err := io.CopyN(io.Discard, in, int64(len("\ufeff")))
		return in, err
	case starts("\x1f\x8b") || starts("PK\x03\x04") || starts("\x28\xb5\x2f\xfd") || starts("\xfd7zXZ"):
		return nil, errors.New("is compressed: unpack it first")
	case starts("version https://git-lfs"):
		return nil, errors.New("is a Git LFS pointer: fetch the real file with git lfs pull")
	case bytes.IndexByte(head, 0) >= 0:
		return nil, errors.New("has zero bytes, so it is not UTF-8 text, and it does not start as an llm.c token file does: " +
			"if it is UTF-16 without a byte-order mark, convert it to UTF-8; if it is a corrupt token file, make it again; or else leave it out")
	}
	return in, nil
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

// newPassages cuts a text into stretches that encode the same alone as in their
// place, so that no more than one need be in memory.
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

// passageEnd cuts where white space follows a printed character: no token spans that.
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
