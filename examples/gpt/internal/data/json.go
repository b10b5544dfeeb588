package data

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// mostRecordBytes is over ten times the longest book.
const mostRecordBytes = 64 << 20

var errLongRecord = errors.New("is over 64 MiB, which is the limit for a record: split it, with one JSON object or row for each document")

// readJSON gives emit the text of each record, for the cores to parse.
func (s *source) readJSON(in io.Reader, emit func(item) error) error {
	split := jsonSplitter{line: 1}
	scanner := bufio.NewScanner(in)
	scanner.Buffer(make([]byte, 1<<16), mostRecordBytes+1)
	scanner.Split(split.next)
	// After an error in reading, the scanner still offers the half record that it has.
	for scanner.Scan() && scanner.Err() == nil {
		if err := emit(item{place: place{s, split.line}, text: scanner.Text()}); err != nil {
			return err
		}
	}
	if err := scanner.Err(); err != nil {
		return s.named(err)
	}
	if split.inArray {
		return s.named(errors.New("ends before its JSON array does: copy the file again"))
	}
	return nil
}

// jsonSplitter finds records, whether they are one to a line, spread over many, or the
// elements of an array. It only matches brackets, and leaves all checks to the parser:
// that runs on every core, and json.Decoder could not.
type jsonSplitter struct {
	// line is where the last record began, and lineEnds how many it holds.
	line, lineEnds int
	inArray        bool
	afterCR        bool
	// The state within a record, of which scanned bytes have been seen.
	scanned, depth    int
	inString, escaped bool
}

func (j *jsonSplitter) next(data []byte, atEOF bool) (advance int, record []byte, err error) {
	if j.scanned == 0 {
		advance = j.skipBetween(data)
	}
	data = data[advance:]
	if len(data) == 0 || !j.scan(data) && !atEOF && len(data) <= mostRecordBytes {
		return advance, nil, nil
	}
	record = data[:j.scanned]
	*j = jsonSplitter{line: j.line, lineEnds: bytes.Count(record, []byte{'\n'}), inArray: j.inArray}
	return advance + len(record), record, nil
}

// skipBetween returns the count of bytes before the next record.
func (j *jsonSplitter) skipBetween(data []byte) int {
	j.line, j.lineEnds = j.line+j.lineEnds, 0
	for i, b := range data {
		switch {
		case b == '\r' || b == '\n' && !j.afterCR:
			j.line++
		case b == '[' && !j.inArray, b == ']' && j.inArray:
			j.inArray = !j.inArray
		case strings.IndexByte("\n \t,\xef\xbb\xbf", b) < 0: // files that were joined have a byte-order mark each
			return i
		}
		j.afterCR = b == '\r'
	}
	return len(data)
}

// scan goes on through a record, and reports whether it has met the end.
func (j *jsonSplitter) scan(data []byte) bool {
	for i := j.scanned; i < len(data); i++ {
		switch b := data[i]; {
		case b == '\n' && (j.inString || j.depth <= 0): // a broken line, which must not take in the next
			j.scanned = i
			return true
		case j.escaped:
			j.escaped = false
		case b == '"':
			j.inString = !j.inString
		case j.inString:
			j.escaped = b == '\\'
		case b == '{' || b == '[':
			j.depth++
		case b == '}' || b == ']':
			if j.depth--; j.depth == 0 {
				j.scanned = i + 1
				return true
			}
		}
	}
	j.scanned = len(data)
	return false
}

// parseJSON returns a record's columns.
func parseJSON(text string) (map[string]any, error) {
	var value any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber() // no number in another column can then be out of range
	err := decoder.Decode(&value)
	columns, isObject := value.(map[string]any)
	switch cutShort := errors.Is(err, io.ErrUnexpectedEOF); {
	case len(text) > mostRecordBytes && (err == nil || cutShort):
		return nil, errLongRecord
	case cutShort:
		return nil, errors.New(`is not JSON, as it ends before it is complete: mend or remove it, and write a line break within a string as \n`)
	case err != nil:
		return nil, fmt.Errorf("is not JSON (%w): mend or remove it", err)
	case !isObject:
		return nil, fmt.Errorf(`is %s, not a JSON object: write each record as in {"text": "..."}`, describe(value))
	case !utf8.ValidString(text):
		return nil, errNotUTF8
	}
	return columns, nil
}

var errNotUTF8 = errors.New("is not UTF-8: convert the file, as with iconv -f windows-1252 -t utf-8")
