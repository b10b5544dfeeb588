package nvrtc

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// Compiler is a loaded NVRTC behind two caches, in memory and on disk. It is safe
// for concurrent use.
type Compiler struct {
	Version, Path string
	// Archs are the compute capabilities that it knows, such as 90.
	Archs []int32

	folder  string // empty for no disk cache
	compile func(Unit) ([]byte, error)
	slots   chan struct{} // one for each compilation that may run at a time
	cubins  sync.Map      // from key to func() ([]byte, error)
}

type key [sha256.Size]byte

func newCompiler(version, folder string, compile func(Unit) ([]byte, error)) *Compiler {
	return &Compiler{Version: version, folder: folder, compile: compile, slots: make(chan struct{}, runtime.GOMAXPROCS(0))}
}

func cacheFolder() string {
	if folder := os.Getenv("OCTOCORAL_CACHE"); folder != "" {
		return folder
	}
	folder, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(folder, "octocoral")
}

// Compile returns a unit's cubin, which the caller must not change. Each unit is
// compiled at most once, however many callers ask for it.
func (c *Compiler) Compile(unit Unit) ([]byte, error) {
	k := c.key(unit)
	once, _ := c.cubins.LoadOrStore(k, sync.OnceValues(func() ([]byte, error) { return c.readOrCompile(k, unit) }))
	return once.(func() ([]byte, error))()
}

func (c *Compiler) key(unit Unit) key {
	fields := []string{c.Version, unit.Source.Name, unit.Source.Text, strings.Join(unit.Options, "\x00")}
	for _, header := range unit.Headers {
		fields = append(fields, header.Name, header.Text)
	}
	hash := sha256.New()
	for _, field := range fields {
		hash.Write(fmt.Appendf(nil, "%d:%s", len(field), field))
	}
	return key(hash.Sum(nil))
}

// readOrCompile keeps each cubin in a file that ends in a checksum, which also
// covers the key: a torn, damaged or misnamed file is compiled anew.
func (c *Compiler) readOrCompile(k key, unit Unit) ([]byte, error) {
	checksum := func(cubin []byte) []byte {
		sum := sha256.Sum256(slices.Concat(k[:], cubin))
		return sum[:]
	}
	path := filepath.Join(c.folder, fmt.Sprintf("%s-%x.cubin", strings.TrimSuffix(filepath.Base(unit.Source.Name), ".cu"), k[:16]))
	if c.folder != "" {
		file, err := os.ReadFile(path)
		if end := len(file) - sha256.Size; err == nil && end > 0 && bytes.Equal(file[end:], checksum(file[:end])) {
			return file[:end], nil
		}
	}
	c.slots <- struct{}{}
	cubin, err := c.compile(unit)
	<-c.slots
	if err == nil && c.folder != "" {
		_ = replaceFile(path, slices.Concat(cubin, checksum(cubin))) // an unwritable cache only costs time
	}
	return cubin, err
}

// replaceFile writes a file in such a way that readers see all of it or none.
func replaceFile(path string, contents []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "partial-*")
	if err != nil {
		return err
	}
	_, err = file.Write(contents)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}
