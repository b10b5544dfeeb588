package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"
)

const (
	maxHeaderBytes = 16 << 20
	maxEntries     = 1 << 17
	maxAxes        = 16

	lengthBytes = 8
	metadataKey = "__metadata__"
)

// header is a file's table of contents.
type header struct {
	entries  map[string]entry
	metadata map[string]string
	// dataStart is the place in the file from which entries' offsets count.
	dataStart int64
}

type entry struct {
	Info
	name       string
	begin, end int64
}

// readHeader reads and checks the header of a file of the given size.
func readHeader(file io.ReaderAt, size int64) (header, error) {
	if size < lengthBytes {
		return header{}, fmt.Errorf("truncated: %d bytes cannot hold a safetensors header", size)
	}
	prefix := make([]byte, lengthBytes)
	if _, err := file.ReadAt(prefix, 0); err != nil {
		return header{}, err
	}
	length := binary.LittleEndian.Uint64(prefix)
	if err := checkLength(prefix, length, size); err != nil {
		return header{}, err
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(io.NewSectionReader(file, lengthBytes, int64(length)), text); err != nil {
		return header{}, err
	}
	h, err := parseHeader(text)
	if err != nil {
		return header{}, fmt.Errorf("corrupt header: %w", err)
	}
	h.dataStart = lengthBytes + int64(length)
	return h, h.checkLayout(size - h.dataStart)
}

func checkLength(prefix []byte, length uint64, size int64) error {
	switch {
	case length <= maxHeaderBytes && int64(length) <= size-lengthBytes:
		return nil
	case length <= maxHeaderBytes:
		return fmt.Errorf("truncated: the header needs %d bytes and %d are there: copy the file again", length, size-lengthBytes)
	case bytes.Equal(prefix, []byte("version ")):
		return errors.New("this looks like a Git LFS pointer: fetch the real file with git lfs pull")
	case bytes.HasPrefix(prefix, []byte("PK\x03\x04")):
		return errors.New("this is a zip archive, such as torch.save writes: convert it to safetensors")
	}
	return fmt.Errorf("not a safetensors file, or oversized: its header claims %d bytes, over the limit of %d",
		length, maxHeaderBytes)
}

func parseHeader(text []byte) (header, error) {
	if !utf8.Valid(text) {
		return header{}, errors.New("it is not UTF-8")
	}
	h := header{entries: map[string]entry{}, metadata: map[string]string{}}
	s := newScanner(text)
	err := s.object(maxEntries+1, func(name string) error {
		if name == metadataKey {
			return h.parseMetadata(s)
		}
		e, err := parseEntry(s)
		if err != nil {
			return fmt.Errorf("tensor %.100q: %w", name, err)
		}
		e.name = name
		h.entries[name] = e
		return nil
	})
	switch {
	case err != nil:
		return header{}, err
	case len(h.entries) > maxEntries:
		return header{}, fmt.Errorf("more entries than the limit of %d", maxEntries)
	}
	return h, s.end()
}

func (h header) parseMetadata(s scanner) error {
	var raw json.RawMessage
	if err := s.Decode(&raw); err != nil || string(raw) == "null" {
		return err
	}
	s = newScanner(raw)
	err := s.object(maxEntries, func(key string) (err error) {
		h.metadata[key], err = s.text()
		return err
	})
	if err != nil {
		return fmt.Errorf("metadata: %w", err)
	}
	return nil
}

func parseEntry(s scanner) (entry, error) {
	const mostFields = 16
	var (
		e       entry
		dtype   string
		offsets []int64
	)
	err := s.object(mostFields, func(field string) (err error) {
		switch field {
		case "dtype":
			dtype, err = s.text()
		case "shape":
			e.Shape, err = naturals[int](s, maxAxes)
		case "data_offsets":
			offsets, err = naturals[int64](s, 2)
		default:
			err = s.Decode(new(json.RawMessage))
		}
		if err != nil {
			return fmt.Errorf("%.40q: %w", field, err)
		}
		return nil
	})
	if err != nil {
		return entry{}, err
	}
	if dtype == "" || e.Shape == nil || len(offsets) != 2 {
		return entry{}, errors.New("it needs a dtype, a shape and two data_offsets")
	}
	e.DType, e.begin, e.end = DType(dtype), offsets[0], offsets[1]
	size, err := e.size()
	if err == nil && size != e.end-e.begin {
		err = fmt.Errorf("%s of shape %v takes %d bytes, but its offsets are %v", dtype, e.Shape, size, offsets)
	}
	return e, err
}

// checkLayout requires that the tensors tile the bytes after the header.
func (h header) checkLayout(available int64) error {
	entries := make([]entry, 0, len(h.entries))
	for _, e := range h.entries {
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.begin, b.begin), cmp.Compare(a.end, b.end), cmp.Compare(a.name, b.name))
	})
	var last entry
	for _, e := range entries {
		switch {
		case e.begin < last.end:
			return fmt.Errorf("corrupt header: tensors %.100q and %.100q overlap", last.name, e.name)
		case e.begin > last.end:
			return fmt.Errorf("corrupt header: %d bytes before tensor %.100q belong to no tensor", e.begin-last.end, e.name)
		}
		last = e
	}
	switch {
	case last.end > available:
		return fmt.Errorf("truncated: the tensors need %d bytes and %d are there: copy the file again", last.end, available)
	case last.end < available:
		return fmt.Errorf("corrupt: the last %d bytes belong to no tensor", available-last.end)
	}
	return nil
}
