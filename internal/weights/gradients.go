package weights

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
)

// LeastLent is the bytes from which a gradient is worth lending to a step's activations. Only tests change it.
var LeastLent = 1 << 20

// GatherGrads allocates, in one slab, those of the large gradients that are not there yet. Without
// any, it returns the slab that an earlier call made for one of the parameters, or nil.
func GatherGrads(params []*Resident) (*program.Slab, error) {
	var fresh []*Resident
	var grads []backend.Packed
	var buffers []*backend.Buffer
	for _, r := range params {
		if grad := r.newGrad(); !r.Grad.Present() && grad.Codes.Size() >= LeastLent && !slices.Contains(fresh, r) {
			fresh, grads, buffers = append(fresh, r), append(grads, grad), append(buffers, grad.Codes.Buffer)
		}
	}
	if len(fresh) == 0 {
		if at := slices.IndexFunc(params, func(r *Resident) bool { return r.slab != nil }); at >= 0 {
			return params[at].slab, nil
		}
		return nil, nil
	}
	slab, err := program.NewSlab(fresh[0].Heap(), backend.ForGradients, buffers)
	if err != nil {
		return nil, err
	}
	for _, r := range fresh {
		r.scope.Defer(func() error { slab.Release(); return nil })
	}
	for i, r := range fresh {
		if err := r.placeGrad(grads[i]); err != nil {
			return nil, err
		}
		r.slab = slab
	}
	return slab, nil
}

// NeedGrad allocates the gradient, if it is not there yet.
func (r *Resident) NeedGrad() error {
	if r.Grad.Present() {
		return nil
	}
	return r.placeGrad(r.newGrad())
}

func (r *Resident) newGrad() backend.Packed {
	return backend.NewPacked(r.Storage.Grad, r.Master.Codes.Rows, r.Master.Codes.Cols)
}

// placeGrad gives a place to whatever of grad lacks one.
func (r *Resident) placeGrad(grad backend.Packed) error {
	scope := program.NewScope(r.Heap())
	r.scope.Defer(scope.Close)
	scope.PlacePacked(grad, backend.ForGradients)
	if scope.Err() == nil {
		r.Grad = grad
	}
	return scope.Err()
}

// GradSoFar returns the sum over the micro-batches that have run.
func (r *Resident) GradSoFar() backend.Packed {
	if r.Unrounded.Present() {
		return backend.Plain(r.Unrounded)
	}
	return r.Grad
}
