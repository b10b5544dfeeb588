package data

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/edsrzf/mmap-go"
)

// mostOpenFiles is how many token files stay open, and so may move while they are in
// use. A process may open only so many: the others are opened each time they are mapped.
const mostOpenFiles = 16

// tokenFile is tokens that are mapped from a file. It belongs to one goroutine.
type tokenFile struct {
	layout
	path       string
	info       os.FileInfo
	file       *os.File // nil unless it stays open
	vocabulary int
	flags      int32     // the bits of a token that are no part of its id
	mapped     mmap.MMap // nil until it is read, and again after mappings.release
	maps       *mappings
}

func (f *tokenFile) open() (*os.File, error) {
	file, err := os.Open(f.path)
	if err != nil {
		return nil, fmt.Errorf("%w: leave the token files in place while they are in use", err)
	}
	if now, _ := file.Stat(); !os.SameFile(now, f.info) || !now.ModTime().Equal(f.info.ModTime()) {
		file.Close()
		return nil, fmt.Errorf("%q was changed while it was in use: put the first file back", f.path)
	}
	return file, nil
}

func (f *tokenFile) mapAll() (err error) {
	file := f.file
	if file == nil {
		if file, err = f.open(); err != nil {
			return err
		}
		defer file.Close() // the map outlives it
	}
	if f.mapped, err = mmap.MapRegion(file, f.offset+f.width*f.count, mmap.RDONLY, 0, 0); err != nil {
		return fmt.Errorf("%q cannot be mapped into memory (%w): copy it to a local disk", f.path, err)
	}
	return nil
}

// mappings is the files that are mapped now. A page that was read counts as the process's
// memory for as long as it is mapped, so every so many reads they are all let go.
type mappings struct {
	files []*tokenFile
	reads int
}

const readsBetweenReleases = 64

// bytesOf returns a file's content, which is valid until the next call.
func (m *mappings) bytesOf(f *tokenFile) (content []byte, err error) {
	if m.reads++; m.reads%readsBetweenReleases == 0 {
		err = m.release()
	}
	if err == nil && f.mapped == nil {
		if err = f.mapAll(); err == nil {
			m.files = append(m.files, f)
		}
	}
	return f.mapped, err
}

func (m *mappings) release() (err error) {
	for _, f := range m.files {
		err = errors.Join(err, f.mapped.Unmap())
		f.mapped = nil
	}
	m.files = m.files[:0]
	return err
}

func (f *tokenFile) Len() int { return f.count }

func (f *tokenFile) Copy(dst []int32, from int) (err error) {
	content, err := f.maps.bytesOf(f)
	if err != nil {
		return err
	}
	// Reading a map past the end of its file is a fault, not an error.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("%q was cut short, or its disk failed, while it was in use: copy the file again", f.path)
		}
	}()
	unpack(dst, content[f.offset+f.width*from:], f.width)
	for i, token := range dst {
		if id := uint32(token &^ f.flags); int(id) >= f.vocabulary {
			return fmt.Errorf("%q has the token %d at position %d, beyond the model's vocabulary of %d: %s", f.path, id, from+i, f.vocabulary, f.mend)
		}
	}
	return nil
}
