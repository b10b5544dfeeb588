package data

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// layout is where a file keeps its tokens: count of them, of width bytes, from offset on.
type layout struct {
	offset, width, count int
	// mend is the advice for a token beyond the vocabulary.
	mend string
}

var tokenWidths = map[string]int{"uint16": 2, "uint32": 4}

const otherModel = "use the model that the file was made for"

// findLayout reads the first bytes of a token file of that size.
func findLayout(head []byte, size int64, options Options) (layout, error) {
	switch {
	case isTokenFile(head):
		return parseHeader(head, size)
	case isNumPy(head):
		return parseNumPy(head, size, options.TokenFormat)
	}
	return bareLayout(head, size, options)
}

// An llm.c token file is 256 little-endian int32 (the magic number, the version, the
// count of tokens, then zeros), and then the tokens.
const (
	headerBytes = 1024
	gpt2Magic   = 20240520 // version 1, uint16
	llama3Magic = 20240801 // version 7, uint32
)

func isTokenFile(head []byte) bool {
	return len(head) >= 4 && (binary.LittleEndian.Uint32(head) == gpt2Magic || binary.LittleEndian.Uint32(head) == llama3Magic)
}

func parseHeader(head []byte, size int64) (layout, error) {
	if len(head) < headerBytes {
		return layout{}, fmt.Errorf("is truncated: %d bytes cannot hold a token file's header: copy the file again", len(head))
	}
	field := func(i int) int { return int(int32(binary.LittleEndian.Uint32(head[4*i:]))) }
	l, version := layout{offset: headerBytes, width: 2, count: field(2), mend: otherModel}, 1
	if field(0) == llama3Magic {
		l.width, version = 4, 7
	}
	switch {
	case field(1) != version:
		return l, fmt.Errorf("is a token file of version %d, and with its magic number only version %d can be read: make the file again", field(1), version)
	case l.count < 0 || len(bytes.Trim(head[12:headerBytes], "\x00")) > 0:
		return l, errors.New("is corrupt: a token file's header ends in a count of 0 or more, and then zeros: make the file again")
	}
	return l, l.fills(size)
}

func (l layout) fills(size int64) error {
	switch want := int64(l.offset) + int64(l.width)*int64(l.count); {
	case size < want:
		return fmt.Errorf("is truncated: its header counts %d tokens, which take %d bytes, and %d are there: copy the file again", l.count, want, size)
	case size > want:
		return fmt.Errorf("is oversized: its header counts %d tokens, which take %d bytes, and %d are there: make the file again", l.count, want, size)
	}
	return nil
}

// isBare reports whether a file is tokens without a header. Those may start with any
// bytes, so the name counts for more than a mark of gzip or UTF-16.
func (s *source) isBare(head []byte, format string) bool {
	marked := isArchive(head) || isParquet(head) || startsWith(head, "\xff\xfe", "\xfe\xff")
	switch {
	case s.namedAsText() || isPointer(head):
		return false
	case s.hasExtension(".bin"):
		return !strings.HasSuffix(s.path, ".gz") && (format != "" || !looksLikeText(head))
	}
	return format != "" && !marked && bytes.IndexByte(head, 0) >= 0
}

// looksLikeText allows for a last character that the head's end cuts in two.
func looksLikeText(head []byte) bool {
	return bytes.IndexByte(head, 0) < 0 && len(head)-len(bytes.ToValidUTF8(head, nil)) < utf8.UTFMax
}

var errNoHeader = errors.New("is not UTF-8 text, and has no llm.c header: if it holds bare tokens, as nanoGPT writes them, " +
	"pass --token-format uint16 or --token-format uint32; if it is a corrupt token file, make it again")

func bareLayout(head []byte, size int64, options Options) (layout, error) {
	width := tokenWidths[options.TokenFormat]
	switch {
	case width == 0:
		return layout{}, errNoHeader
	case size%int64(width) != 0:
		return layout{}, fmt.Errorf("has %d bytes, which is no whole number of %s tokens: check --token-format, or copy the file again", size, options.TokenFormat)
	case width == 2 && size%4 == 0 && looksLikeUint32(head, options.Vocabulary):
		return layout{}, errors.New("has zero, or nearly, for every second token when read as uint16: pass --token-format uint32")
	}
	return layout{width: width, count: int(size) / width, mend: "check --token-format, or " + otherModel}, nil
}

// looksLikeUint32 catches the one wrong format that no token's size would betray.
func looksLikeUint32(head []byte, vocabulary int) bool {
	words, largest := make([]int32, len(head)/4), uint32(0)
	unpack(words, head, 4)
	for _, word := range words {
		largest = max(largest, uint32(word))
	}
	return len(words) >= 32 && largest > 0 && int(largest) < vocabulary
}

// A .npy file is a magic string, a version, the length of a Python dictionary that
// describes the array, that dictionary, and the array.
func isNumPy(head []byte) bool { return startsWith(head, "\x93NUMPY") }

var numPyHeader = regexp.MustCompile(`^\{'descr': '([<>|]\w+)', 'fortran_order': False, 'shape': \((\d{1,12}),(?: (\d{1,6}))?\)`)

func parseNumPy(head []byte, size int64, format string) (layout, error) {
	const lengthAt, textAt = 8, 10 // in version 1, which NumPy writes for any array of numbers
	match := numPyHeader.FindStringSubmatch(string(head[min(textAt, len(head)):]))
	const convert = "write its tokens with array.astype('uint32').tofile(path), and pass --token-format uint32"
	if match == nil {
		return layout{}, errors.New("is a NumPy file, but not of a plain array of one or two axes: " + convert)
	}
	stored := map[string]string{"<u2": "uint16", "<u4": "uint32", "<i4": "uint32"}[match[1]]
	switch {
	case stored == "":
		return layout{}, fmt.Errorf("is a NumPy array of type %s: %s", match[1], convert)
	case stored != format:
		return layout{}, fmt.Errorf("is a NumPy array of %s: if those are tokens, pass --token-format %[1]s", stored)
	}
	l := layout{offset: textAt + int(binary.LittleEndian.Uint16(head[lengthAt:])), width: tokenWidths[stored], mend: otherModel}
	l.count, _ = strconv.Atoi(match[2])
	if columns, err := strconv.Atoi(match[3]); err == nil {
		l.count *= columns
	}
	return l, l.fills(size)
}
