//go:build cu

package autograd

import (
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/cuda"
	"github.com/octocoral-ml/octocoral/internal/backend"
)

// FromMemory returns a matrix that its caller allocated as a Value, with no copy.
func FromMemory(memory *cuda.Memory) *Value {
	device, t := backend.Unwrap(memory)
	return newValue(device, nil, backend.Plain(t), tensor.Shape{t.Rows, t.Cols})
}
