package folder

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	mostLineBytes = 1 << 20
	mostFileBytes = 64 << 20 // of a file that is read whole
)

// read gives use a file's text, without any byte-order mark.
func (f *Folder) read(name string, use func(text io.Reader) error) error {
	// To open a pipe would wait for ever.
	if info, err := os.Stat(f.pathOf(name)); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a file", f.pathOf(name))
	}
	file, err := os.Open(f.pathOf(name))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := use(transform.NewReader(file, unicode.BOMOverride(transform.Nop))); err != nil {
		return fmt.Errorf("%s cannot be read: %w", file.Name(), err)
	}
	return nil
}

func (f *Folder) readAll(name string, use func(text []byte) error) error {
	return f.read(name, func(in io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(in, mostFileBytes+1))
		if err != nil {
			return err
		} else if len(text) > mostFileBytes {
			return errors.New("it is over the limit of 64 MiB")
		}
		return use(text)
	})
}

func (f *Folder) readJSON(name string, value any) error {
	return f.readAll(name, func(text []byte) error { return json.Unmarshal(text, value) })
}

// readLines gives use each line that is not blank. A file that is missing has none.
// In one that grows, a last line that is no JSON is taken as torn by a crash.
func (f *Folder) readLines(name string, grows bool, use func(line []byte) error) error {
	err := f.read(name, func(in io.Reader) error {
		lines := bufio.NewScanner(in)
		lines.Buffer(nil, mostLineBytes)
		for number := 1; lines.Scan(); number++ {
			if len(bytes.TrimSpace(lines.Bytes())) == 0 {
				continue
			}
			if err := use(lines.Bytes()); err != nil && (!grows || json.Valid(lines.Bytes()) || lines.Scan()) {
				return fmt.Errorf("line %d: %w", number, err)
			}
		}
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			return errors.New("a line is over the limit of 1 MiB")
		}
		return lines.Err()
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// SaveJSON is Save for a value.
func (f *Folder) SaveJSON(name string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return f.Save(name, append(text, '\n'))
}

// appendLines adds a line for each value. Those of ours always have a JSON form.
func appendLines[T any](text []byte, values ...T) []byte {
	for _, value := range values {
		line, _ := json.Marshal(value)
		text = append(append(text, line...), '\n')
	}
	return text
}
