package decode

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/quant"
)

// Logits are a pass's results for the known tokens, a row for each sequence. They stay on the device until
// they are asked for. To fetch and search a row takes a good part of a GPU's time for a token, so a GPU
// also picks out the largest, which come back with every run.
type Logits struct {
	heap      *backend.Heap
	all       backend.Columns
	largest   []backend.Entry
	readbacks []backend.Readback
	row       []float32
	codes     []uint16
}

func newLogits(r *lower.Recorder, all backend.Columns) *Logits {
	l := &Logits{heap: r.Scope.Heap, all: all, row: make([]float32, all.Count)}
	if all.Format == quant.BF16 {
		l.codes = make([]uint16, all.Count)
	}
	if l.heap.Info().Name != "cpu" {
		count := min(backend.MostLargest, all.Count)
		out := backend.NewTensor(backend.Int32, all.Rows, 2*count)
		r.Emit(&backend.Largest{In: all, Out: out})
		r.Pin(out)
		l.largest = make([]backend.Entry, all.Rows*count)
		l.readbacks = []backend.Readback{{Dst: backend.Bytes(l.largest), Src: out}}
	}
	return l
}

// Largest returns as many of a row's largest as are at hand, in order: perhaps none.
func (l *Logits) Largest(row int) []backend.Entry {
	count := len(l.largest) / l.all.Rows
	return l.largest[row*count:][:count]
}

// Row fetches a whole row, which lasts until the next call.
func (l *Logits) Row(row int) ([]float32, error) {
	if l.codes == nil {
		return l.row, l.heap.Read(backend.Bytes(l.row), l.all.Row(row))
	}
	err := l.heap.Read(backend.Bytes(l.codes), l.all.Row(row))
	simd.Load(simd.Matrix{Data: l.row}, simd.Stored{Bytes: backend.Bytes(l.codes), BF16: true}, 1, len(l.row))
	return l.row, err
}
