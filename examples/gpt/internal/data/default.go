package data

import (
	"bytes"
	"context"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed reef.txt
var builtIn []byte

// Default returns the source of Go's standard library, which anyone who can build
// this program has. Without a toolchain it gives a notice, and returns a small text.
func Default(ctx context.Context, options Options) (*Corpus, error) {
	c, documents := &Corpus{Name: "the Go standard library", notify: options.Notify}, goSource(options.LeaveOut)
	if len(documents) == 0 {
		options.Notify("found no Go toolchain to take the default text from, so this run uses %d built-in bytes, which a model soon memorizes: pass --data", len(builtIn))
		c.Name, documents = "the built-in text", [][]byte{builtIn}
	}
	e, err := newEncoder(options)
	if err != nil {
		return nil, err
	}
	from, size := place{source: &source{path: c.Name}}, 0
	for _, document := range documents {
		size += len(document)
	}
	return c, c.holdInMemory(ctx, e, int64(size), mostTextBytes, func(emit func(item) error) error {
		for _, document := range documents {
			if err := emit(item{place: from, text: string(document), startsDocument: true}); err != nil {
				return err
			}
		}
		return nil
	})
}

// goSource returns the library's hand-written Go files, or none if any cannot be read.
func goSource(leaveOut func(path string) bool) [][]byte {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil
	}
	files, err := filesUnder(filepath.Join(strings.TrimSpace(string(root)), "src"), func(name string) bool {
		return name == "cmd" || name == "vendor" || name == "testdata" || strings.HasSuffix(name, "_test.go")
	})
	if err != nil {
		return nil
	}
	var documents [][]byte
	for _, file := range files {
		if filepath.Ext(file) != ".go" || leaveOut != nil && leaveOut(file) {
			continue
		}
		source, err := os.ReadFile(file)
		if err != nil {
			return nil
		}
		// A generated file says so above its package clause.
		if header, _, _ := bytes.Cut(source, []byte("\npackage ")); !bytes.Contains(header, []byte("DO NOT EDIT")) {
			documents = append(documents, source)
		}
	}
	return documents
}
