package data

import (
	"bytes"
	"fmt"
	"os"
	"unicode/utf8"
)

// Text is one or more documents.
type Text struct {
	// Name says where they came from, for messages.
	Name      string
	documents [][]byte
}

// Read returns the text of a file, of all the files in a folder, or of those that
// match a glob. It tells notify of files that do not look like text.
func Read(pattern string, notify func(format string, args ...any)) (Text, error) {
	files, err := findFiles(pattern)
	if err != nil {
		return Text{}, err
	}
	text := Text{Name: pattern}
	var odd []string
	for _, file := range files {
		document, err := readDocument(file)
		if err != nil {
			return Text{}, err
		}
		if !utf8.Valid(document) || bytes.IndexByte(document, 0) >= 0 {
			odd = append(odd, file)
		}
		if len(document) > 0 {
			text.documents = append(text.documents, document)
		}
	}
	if len(text.documents) == 0 {
		return Text{}, fmt.Errorf("%q is empty: give some text to learn from", pattern)
	}
	if len(odd) > 0 {
		notify("%q is not UTF-8 text, but is used anyway (such files: %d of %d)", odd[0], len(odd), len(files))
	}
	return text, nil
}

// readDocument returns the same bytes for a text whichever system's editor saved it.
func readDocument(path string) ([]byte, error) {
	document, err := os.ReadFile(path)
	starts := func(mark string) bool { return bytes.HasPrefix(document, []byte(mark)) }
	switch {
	case err != nil:
		return nil, err
	case starts("\xff\xfe") || starts("\xfe\xff"):
		return nil, fmt.Errorf("%q is UTF-16: convert it to UTF-8, as with iconv -f utf-16 -t utf-8", path)
	case starts("\x88\xd8\x34\x01"):
		return nil, fmt.Errorf("%q is an llm.c token file, which cannot be read: give the text that it was made from", path)
	}
	document = bytes.TrimPrefix(document, []byte("\ufeff"))
	if crlf := []byte("\r\n"); bytes.Contains(document, crlf) {
		document = bytes.ReplaceAll(document, crlf, []byte("\n"))
	}
	return document, nil
}

// Tokens returns the text as bytes for a vocabulary of 256, and as GPT-2's tokens
// for one that has room for them.
func (t Text) Tokens(vocabulary int) (Tokens, error) {
	switch {
	case vocabulary > endOfText:
		return encodeBPE(t.documents)
	case vocabulary != 256:
		return nil, fmt.Errorf("no tokenizer fits a vocabulary of %d: use a model with 256 (bytes) or at least %d (GPT-2)", vocabulary, endOfText+1)
	case len(t.documents) == 1:
		return inMemory[uint8](t.documents[0]), nil
	}
	return inMemory[uint8](bytes.Join(t.documents, nil)), nil
}
