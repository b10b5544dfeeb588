package plan

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
)

func (p *plan) estimate(k *backend.Estimate) {
	w := k.Weight
	settings := defines(
		"FORMAT", k.Quantized.Spec.Format, "WEIGHT", w.Codes.Format, "ROUND", k.Format, "FACTORS", optionalFormat(k.Quantized.BlockScales),
		"ALIGNED", aligned(k.Grad, w.Codes, k.Out.Tensor), "PULL", k.Pull != 0,
	)
	q := k.Quantized
	p.launchSized(variant{"optimizer/estimate.cu", "estimate", settings}, byRun(w.Codes.Rows, w.Codes.Cols), w.Codes.Rows, w.Codes.Cols, k.Grad, w.Codes, w.Scale,
		q.BlockScales, sideShift(q.Spec.Block.Rows), sideShift(q.Spec.Block.Cols), q.Scale,
		k.Estimator.K, k.Estimator.Cap, k.Pull, k.Out.Tensor, k.Out.Accumulate)
}
