package cuda

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

func (p *plan) estimate(k *backend.Estimate) {
	w := k.Weight
	settings := defines(
		"FORMAT", k.Quantized.Spec.Format, "WEIGHT", w.X.Format, "ROUND", w.Format, "ALIGNED", aligned(k.Grad, w.X, k.Out.Tensor),
	)
	p.launch(variant{"estimate.cu", "estimate", settings}, byRun(w.X.Rows, w.X.Cols), slices.Concat(
		[]any{w.X.Rows, w.X.Cols, k.Grad, w.X, w.Scale},
		blockScaleArgs(k.Quantized),
		[]any{k.Quantized.Scale, k.Estimator.K, k.Estimator.Cap, k.Out.Tensor, k.Out.Accumulate},
	)...)
}
