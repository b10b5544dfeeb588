package reference

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func matMul(k *backend.MatMul) {
	out := product(k)
	addTo(out, k.Bias)
	addTo(out, k.Addend)
	store(k.Out, out)
}

func batchedMatMul(k *backend.BatchedMatMul) {
	alpha, beta := k.Coefficients()
	for i := range k.Batch {
		part := k.Part(i)
		out := product(part)
		for j, addend := range load(part.Addend) {
			out[j] = float64(alpha)*out[j] + float64(beta)*float64(addend)
		}
		store(part.Out, out)
	}
}

// product returns A Bᵀ.
func product(k *backend.MatMul) []float64 {
	a, b := factorValues(k.A), factorValues(k.B)
	_, inner := k.A.Shape()
	out := make([]float64, k.Out.Len())
	for i := range out {
		left, right := a[i/k.Out.Cols*inner:][:inner], b[i%k.Out.Cols*inner:][:inner]
		for j, value := range left {
			out[i] += value * right[j]
		}
	}
	return out
}

// factorValues returns a factor, scaled, as an outer x inner matrix.
func factorValues(f backend.Factor) []float64 {
	t := download(f.Packed)
	outer, inner := f.Shape()
	values := make([]float64, outer*inner)
	for i := range values {
		row, col := i/inner, i%inner
		if f.Transposed {
			row, col = col, row
		}
		values[i] = element(t, row, col)
	}
	return values
}

func element(t *quant.Tensor, row, col int) float64 {
	return float64(t.Spec.Format.Decode(t.Code(row, col))) * float64(t.BlockScale(row, col)) * float64(t.Scale)
}
