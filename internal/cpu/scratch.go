package cpu

import (
	"unsafe"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/hostmem"
	"github.com/octocoral-ml/octocoral/quant"
)

const cacheLine = 64

// scratch lays out a program's own memory: temporaries that all threads share, and
// a stretch for each worker. Each kernel lays out both from the start again, and
// finds in them whatever the one before left.
type scratch struct {
	shared              backend.Buffer
	sharedEnd, localEnd int // of the kernel being planned, in bytes
	localSize           int
	slopes              map[quant.Estimator]*slopeTable
	constants           map[expr.Node][]float32
}

// span is a place in each worker's memory, in bytes.
type span struct{ offset, size int }

// worker is one thread's memory.
type worker []byte

func (w worker) bytes(s span) []byte     { return w[s.offset:][:s.size:s.size] }
func (w worker) floats(s span) []float32 { return backend.As[float32](w.bytes(s)) }

func (w worker) matrix(s span, stride int) simd.Matrix {
	return simd.Matrix{Data: w.floats(s), Stride: stride}
}

func (s *scratch) restart() { s.sharedEnd, s.localEnd = 0, 0 }

// temporary reserves a shared tensor.
func (s *scratch) temporary(format quant.Format, rows, cols int) backend.Tensor {
	t := backend.Tensor{Buffer: &s.shared, Offset: s.sharedEnd, Rows: rows, Cols: cols, Format: format}
	s.sharedEnd += backend.RoundUp(t.Size(), cacheLine)
	s.shared.Size = max(s.shared.Size, s.sharedEnd)
	return t
}

// local reserves count 32-bit values in each worker's memory.
func (s *scratch) local(count int) span {
	reserved := span{s.localEnd, 4 * count}
	s.localEnd += backend.RoundUp(reserved.size, cacheLine)
	s.localSize = max(s.localSize, s.localEnd)
	return reserved
}

// constant returns a strip of one number, which all workers share.
func (s *scratch) constant(number expr.Node) []float32 {
	if s.constants == nil {
		s.constants = map[expr.Node][]float32{}
	}
	if s.constants[number] == nil {
		s.constants[number] = backend.As[float32](alignedBytes(4 * strip))
		simd.Spread(s.constants[number], []float32{number.Value()}, strip)
	}
	return s.constants[number]
}

// bytes returns the size of all the scratch memory, for that many workers.
func (s *scratch) bytes(threads int) int64 {
	return int64(s.shared.Size + threads*s.localSize + 4*strip*len(s.constants) + len(s.slopes)*int(unsafe.Sizeof(slopeTable{})))
}

// allocate returns that many workers.
func (s *scratch) allocate(threads int) (workers []worker) {
	s.shared.Host = alignedBytes(s.shared.Size)
	for range threads {
		workers = append(workers, alignedBytes(s.localSize))
	}
	return workers
}

// alignedBytes starts on a cache line, so that no vector straddles two.
func alignedBytes(size int) []byte {
	bytes := make([]byte, size+cacheLine)
	skip := -uintptr(unsafe.Pointer(&bytes[0])) % cacheLine
	hostmem.PreferHugePages(bytes)
	return bytes[skip:][:size:size]
}
