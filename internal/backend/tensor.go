package backend

import (
	"unsafe"

	"github.com/octocoral-ml/octocoral/quant"
)

// Element types that are not number formats.
const (
	Int32  quant.Format = 0x80 + iota // token ids, and positions in long groups
	Uint16                            // positions in groups of up to 65,536
)

// Alignment is the multiple of bytes at which every Buffer starts on a GPU. On
// the host, buffers are aligned to at least their element size.
const Alignment = 256

// Buffer is a range of one device's memory. A temporary's Buffer has no place
// until its program is planned.
type Buffer struct {
	Size    int
	Host    []byte  // on a CPU
	Address uintptr // on a GPU
}

// Tensor is a dense row-major matrix inside a Buffer. Each row starts on a byte.
// The zero Tensor stands for an optional one that is absent.
type Tensor struct {
	Buffer     *Buffer
	Offset     int // in bytes
	Rows, Cols int
	Format     quant.Format
}

// NewTensor returns a tensor in a Buffer of its own that has no place yet.
func NewTensor(format quant.Format, rows, cols int) Tensor {
	t := Tensor{Rows: rows, Cols: cols, Format: format}
	t.Buffer = &Buffer{Size: t.Size()}
	return t
}

// HostTensor wraps host memory, without copying it, for an engine on the CPU.
func HostTensor(values []float32, rows, cols int) Tensor {
	return Tensor{Buffer: &Buffer{Size: 4 * len(values), Host: Bytes(values)}, Rows: rows, Cols: cols}
}

// Bits returns the width of one element.
func Bits(format quant.Format) int {
	switch format {
	case Int32:
		return 32
	case Uint16:
		return 16
	default:
		return format.Bits()
	}
}

// Present reports whether an optional tensor was given.
func (t Tensor) Present() bool { return t.Buffer != nil }

// Len returns the number of elements.
func (t Tensor) Len() int { return t.Rows * t.Cols }

// RowSize returns the bytes of one row.
func (t Tensor) RowSize() int { return (t.Cols*Bits(t.Format) + 7) / 8 }

// Size returns the bytes of the whole tensor.
func (t Tensor) Size() int { return t.Rows * t.RowSize() }

// Slice returns a view of count rows, from first on.
func (t Tensor) Slice(first, count int) Tensor {
	t.Offset += first * t.RowSize()
	t.Rows = count
	return t
}

// Reshape returns a view of the same elements as a rows x cols matrix.
func (t Tensor) Reshape(rows, cols int) Tensor {
	t.Rows, t.Cols = rows, cols
	return t
}

// Elements returns the memory of a tensor on the CPU, or nil for an absent one.
func Elements[T any](t Tensor) []T {
	if !t.Present() {
		return nil
	}
	return As[T](t.Buffer.Host[t.Offset:][:t.Size()])
}

// As reinterprets suitably aligned bytes as a slice of T.
func As[T any](bytes []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(bytes))), len(bytes)/int(unsafe.Sizeof(element)))
}

// Bytes reinterprets a slice of pointer-free values as its bytes.
func Bytes[T any](values []T) []byte {
	var element T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(element)))
}
