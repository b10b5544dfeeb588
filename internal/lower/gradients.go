package lower

import (
	"cmp"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

func (r *Recorder) sumsInFP32(p *weights.Resident) bool {
	return p.Storage.Grad == quant.Spec{} || r.Sums[p].Present()
}

// Trains reports whether the kernels so far write a parameter's gradient.
func (r *Recorder) Trains(p *weights.Resident) bool { return r.isTrained[p] }

// touch notes that a parameter's gradient is about to be written. It returns where
// that is summed, and whether part of this step's is there already.
func (r *Recorder) touch(p *weights.Resident) backend.Gradient {
	again := r.isTrained[p]
	if !again {
		r.Trained, r.isTrained[p] = append(r.Trained, p), true
		r.Scope.Fail(p.NeedGrad())
	}
	return backend.Gradient{Tensor: cmp.Or(r.Sums[p], p.Grad.Codes), Accumulate: again || r.Accumulate}
}

func (r *Recorder) addGradient(p *weights.Resident, grad *Operand) {
	grad = grad.reshaped(p.Master.Codes.Rows, p.Master.Codes.Cols)
	switch sum, wide := r.touch(p), r.sumsInFP32(p); {
	case !wide && sum.Accumulate:
		r.Emit(&backend.AddFP8{Sum: p.Grad, Addend: r.tensor(grad)})
	case !wide:
		r.Emit(&backend.Cast{Source: grad.source(), Rows: backend.Target{Packed: p.Grad}})
	case sum.Accumulate:
		r.Emit(&backend.Cast{Source: r.apply(expr.Of(expr.Add, first, second), FP32, grad, written(sum.Tensor)).source(), Dense: sum.Tensor})
	default:
		r.Emit(&backend.Cast{Source: grad.source(), Dense: sum.Tensor})
	}
}

// addendOf returns what a kernel must add to its result to fill g.
func addendOf(g backend.Gradient) backend.Tensor {
	if g.Accumulate {
		return g.Tensor
	}
	return backend.Tensor{}
}
