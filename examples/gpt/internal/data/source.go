package data

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// kind is what a file holds.
type kind int

const (
	plainText kind = iota
	jsonRecords
	parquetRecords
	tokenIDs
)

// source is a file whose first bytes have been looked at.
type source struct {
	path    string
	info    os.FileInfo
	kind    kind
	layout  layout // of tokenIDs
	headSum uint32
	// hasRecords marks plain text with a line that looks like a record.
	hasRecords bool
	// problem is why it cannot be read, which matters unless it is left out.
	problem error
	// A pipe can be read only once, so it stays open. Other files are opened again.
	pipe     *os.File
	pipeText io.Reader
}

var (
	startsAsJSON = regexp.MustCompile(`^\s*((\[\s*)*\{\s*"|\[\s*")`)
	recordLine   = regexp.MustCompile(`(?m)^\s*\{.*"(text|messages|completion)"\s*:`)
)

// inspect tells a file's kind by its first bytes, and by its name where those leave a doubt.
func inspect(path string, options Options) *source {
	s := &source{path: path}
	file, err := os.Open(path)
	if err != nil {
		s.problem = err
		return s
	}
	if s.info, s.problem = file.Stat(); s.problem == nil {
		s.problem = s.named(s.sniff(bufio.NewReader(file), options))
	}
	if s.problem == nil && !s.info.Mode().IsRegular() {
		s.pipe = file
	} else {
		s.pipeText = nil
		file.Close()
	}
	return s
}

func (s *source) sniff(in *bufio.Reader, options Options) error {
	head, err := peek(in)
	if err != nil {
		return err
	}
	s.headSum = crc32.ChecksumIEEE(head)
	switch {
	case isTokenFile(head), isNumPy(head), !options.Version1 && s.isBare(head, options.TokenFormat):
		if s.kind = tokenIDs; !s.info.Mode().IsRegular() {
			return errors.New("gives a token file through a pipe or a device, which cannot be mapped: name the file itself")
		}
		s.layout, err = findLayout(head, s.info.Size(), options)
		return err
	case isParquet(head) || s.hasExtension(".parquet") && !isPointer(head) && !options.Version1:
		if s.kind = parquetRecords; !s.info.Mode().IsRegular() {
			return errors.New("gives Parquet through a pipe or a device, but Parquet is read from its end: name the file itself")
		}
		return nil
	}
	text, err := s.decode(in)
	if err != nil {
		return err
	}
	if s.pipeText = text; options.Version1 {
		return nil
	}
	if head, err = peek(text); startsAsJSON.Match(head) || s.hasExtension(".json", ".jsonl", ".ndjson") {
		s.kind = jsonRecords
	} else {
		s.hasRecords = bytes.IndexByte(head, '{') >= 0 && recordLine.Match(head)
	}
	return err
}

// peek returns the first bytes, without using them up.
func peek(in *bufio.Reader) ([]byte, error) {
	head, err := in.Peek(headerBytes)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head, err
}

// hasExtension looks past a final .gz.
func (s *source) hasExtension(extensions ...string) bool {
	return slices.Contains(extensions, filepath.Ext(strings.TrimSuffix(strings.ToLower(s.path), ".gz")))
}

func (s *source) namedAsText() bool {
	return s.hasExtension(".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".ndjson")
}

// named puts the file's name before an error that lacks it.
func (s *source) named(err error) error {
	var hasName *os.PathError
	if err == nil || errors.As(err, &hasName) {
		return err
	}
	return fmt.Errorf("%q %w", s.path, err)
}

func (s *source) close() {
	if s.pipe != nil {
		s.pipe.Close()
	}
}

// read gives emit the file's passages or records. It adds to done the bytes of the file
// that are behind it. An error of emit's is returned as it is.
func (s *source) read(e *encoder, done *int64, emit func(item) error) error {
	text := s.pipeText
	if s.pipe == nil {
		file, err := os.Open(s.path)
		if err != nil {
			return err
		}
		defer file.Close()
		if s.kind == parquetRecords {
			return s.readParquet(file, done, emit)
		}
		if text, err = s.decode(bufio.NewReader(counted{file, done})); err != nil {
			return s.named(err)
		}
	}
	if s.kind == jsonRecords {
		return s.readJSON(text, emit)
	}
	return s.readText(text, e, emit)
}

// counted adds up the bytes that are read through it.
type counted struct {
	io.Reader
	count *int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	*c.count += int64(n)
	return n, err
}
