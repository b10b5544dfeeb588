package program

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// Constant returns an FP32 matrix that no kernel writes. The scope makes one for each
// comparable key, and calls fill only then.
func (s *Scope) Constant(key any, rows, cols int, fill func(values []float32)) backend.Tensor {
	if t, made := s.constants[key]; made {
		return t
	}
	t := s.Place(backend.NewTensor(quant.FP32, rows, cols), backend.ForActivations)
	if s.err == nil {
		values := make([]float32, t.Len())
		fill(values)
		s.err = s.Heap.Write(t, backend.Bytes(values))
	}
	if s.constants == nil {
		s.constants = map[any]backend.Tensor{}
	}
	s.constants[key] = t
	return t
}
