package reference

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// Host memory cannot fail, so the helpers here drop the errors of backend.Memory.

// load returns a copy of a tensor's values, or nil for an absent one.
func load(t backend.Tensor) []float32 {
	if !t.Present() {
		return nil
	}
	values, _ := backend.ReadFloats(Engine{}, t)
	return values
}

// store rounds values into a tensor, if it is present.
func store[T float32 | float64](t backend.Tensor, values []T) {
	if !t.Present() {
		return
	}
	narrow := make([]float32, len(values))
	for i, value := range values {
		narrow[i] = float32(value)
	}
	_ = backend.WriteFloats(Engine{}, t, narrow)
}

// loadColumns returns a copy of the columns' values, as a dense matrix.
func loadColumns(c backend.Columns) (values []float32) {
	for row := range c.Rows {
		values = append(values, load(c.Row(row))...)
	}
	return values
}

// storeColumns rounds a dense matrix into the columns, and leaves the others alone.
func storeColumns(c backend.Columns, values []float64) {
	for row := range c.Rows {
		store(c.Row(row), values[row*c.Count:][:c.Count])
	}
}

// storeGradient overwrites or adds to a gradient, if it is present.
func storeGradient(g backend.Gradient, values []float64) {
	if g.Accumulate {
		addTo(values, g.Tensor)
	}
	store(g.Tensor, values)
}

// addTo adds an optional tensor to sums, repeating it if it is shorter.
func addTo(sums []float64, t backend.Tensor) {
	if values := load(t); values != nil {
		for i := range sums {
			sums[i] += float64(values[i%len(values)])
		}
	}
}

func download(p backend.Packed) *quant.Tensor {
	t, _ := p.Download(Engine{})
	return t
}

func upload(p backend.Packed, t *quant.Tensor) { _ = p.Upload(Engine{}, t) }
