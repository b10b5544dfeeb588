package cuda

import (
	"errors"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// add plans one kernel.
func (p *plan) add(k backend.Kernel) {
	switch k := k.(type) {
	case *backend.MatMul:
		p.matMul(k)
	default:
		p.fail(errors.New("it has no CUDA implementation"))
	}
}
