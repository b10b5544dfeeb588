package cuda

import "github.com/octocoral-ml/octocoral/internal/backend"

// product is one call of cuBLASLt.
type product struct{ backend.MatMul }

func (p *plan) matMul(k *backend.MatMul) {
	p.steps = append(p.steps, step{kernel: p.kernels, product: &product{*k}})
}
