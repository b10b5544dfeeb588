package plan

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
)

func (p *plan) estimate(k *backend.Estimate) {
	w := k.Weight
	settings := defines(
		"FORMAT", k.Quantized.Spec.Format, "WEIGHT", w.X.Format, "ROUND", w.Format, "FACTORS", optionalFormat(k.Quantized.BlockScales),
		"ALIGNED", aligned(k.Grad, w.X, k.Out.Tensor),
	)
	q := k.Quantized
	p.launchSized(variant{"optimizer/estimate.cu", "estimate", settings}, byRun(w.X.Rows, w.X.Cols), w.X.Rows, w.X.Cols, k.Grad, w.X, w.Scale,
		q.BlockScales, sideShift(q.Spec.Block.Rows), sideShift(q.Spec.Block.Cols), q.Scale,
		k.Estimator.K, k.Estimator.Cap, k.Out.Tensor, k.Out.Accumulate)
}
