package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/hostmem"
	"github.com/octocoral-ml/octocoral/quant"
)

// File is an open safetensors file. It holds only the header in memory, and
// reads a tensor each time it is asked for one. Goroutines may share it.
type File struct {
	file *os.File
	header
}

// Open opens a safetensors file and checks its header. If that has a [ChecksumKey],
// it reads the whole file once, and checks that too.
func Open(path string) (*File, error) {
	// Opening a pipe would wait for its writer.
	if err := checkRegular(path); err != nil {
		return nil, fmt.Errorf("checkpoint: %w", err)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("checkpoint: %w", err)
	}
	f := &File{file: file}
	info, err := file.Stat()
	if err == nil {
		f.header, err = readHeader(file, info.Size())
	}
	if err == nil {
		err = f.verify(file, info.Size())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("checkpoint: %s: %w", path, err), file.Close())
	}
	return f, nil
}

func checkRegular(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: name a .safetensors file", path)
	}
	return err
}

// Close closes the file. Slices that were read from it stay valid.
func (f *File) Close() error { return f.file.Close() }

// Names returns the tensors' names, sorted.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.entries)) }

// Metadata returns a copy of the metadata; it is empty, not nil, if there is none.
func (f *File) Metadata() map[string]string { return maps.Clone(f.metadata) }

// Info returns a tensor's type and shape, and whether the file has that tensor.
func (f *File) Info(name string) (info Info, ok bool) {
	e, ok := f.entries[name]
	return Info{DType: e.DType, Shape: slices.Clone(e.Shape)}, ok
}

// Bytes returns a tensor as it is stored.
func (f *File) Bytes(name string) ([]byte, error) {
	e, err := f.find(name)
	if err != nil {
		return nil, err
	}
	if err := e.checkMemory(e.end - e.begin); err != nil {
		return nil, err
	}
	data := make([]byte, e.end-e.begin)
	if err := f.read(data, e, 0); err != nil {
		return nil, err
	}
	return data, nil
}

// Reader returns the bytes of [File.Bytes], to be read in pieces while the file is open.
func (f *File) Reader(name string) (io.Reader, error) {
	e, err := f.find(name)
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(f.file, f.dataStart+e.begin, e.end-e.begin), nil
}

// Float32 returns a tensor's elements in row-major order, decoded exactly. It
// applies no scale: those are tensors of their own.
func (f *File) Float32(name string) ([]float32, error) {
	e, err := f.find(name)
	if err != nil {
		return nil, err
	}
	format, ok := e.DType.Format()
	if !ok {
		return nil, fmt.Errorf("checkpoint: %s: tensor %q is %s, which does not decode to float32: read its bytes",
			f.file.Name(), name, e.DType)
	}
	// Decoding in pieces avoids holding the bytes and the values at once.
	const pieceBytes = 1 << 18
	size, bits := e.end-e.begin, int64(format.Bits())
	if err := e.checkMemory(size * 8 / bits * 4); err != nil {
		return nil, err
	}
	values := make([]float32, size*8/bits)
	buffer := make([]byte, min(size, pieceBytes))
	for at := int64(0); at < size; at += pieceBytes {
		piece := buffer[:min(size-at, pieceBytes)]
		if err := f.read(piece, e, at); err != nil {
			return nil, err
		}
		decode(values[at*8/bits:][:int64(len(piece))*8/bits], piece, format)
	}
	return values, nil
}

func (e entry) checkMemory(bytes int64) error {
	if err := hostmem.Check(bytes); err != nil {
		return fmt.Errorf("checkpoint: tensor %q: %w", e.name, err)
	}
	return nil
}

func (f *File) find(name string) (entry, error) {
	e, ok := f.entries[name]
	if !ok {
		return e, fmt.Errorf("checkpoint: %s has no tensor %q", f.file.Name(), name)
	}
	return e, nil
}

func (f *File) read(into []byte, e entry, at int64) error {
	_, err := f.file.ReadAt(into, f.dataStart+e.begin+at)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s was truncated after it was opened", f.file.Name())
	}
	if err != nil {
		return fmt.Errorf("checkpoint: tensor %q: %w", e.name, err)
	}
	return nil
}

func decode(values []float32, data []byte, format quant.Format) {
	bits := format.Bits()
	for i := range values {
		var code uint32
		switch bits {
		case 4:
			code = uint32(data[i/2]) >> (i % 2 * 4) & 15
		case 8:
			code = uint32(data[i])
		case 16:
			code = uint32(binary.LittleEndian.Uint16(data[2*i:]))
		default:
			code = binary.LittleEndian.Uint32(data[4*i:])
		}
		values[i] = format.Decode(code)
	}
}
