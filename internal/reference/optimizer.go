package reference

import (
	"math"

	"github.com/octocoral-ml/octocoral/fp4"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

func estimate(k *backend.Estimate) {
	weight, quantized := evaluate(k.Source(), nil), download(k.Quantized)
	out := make([]float64, len(weight))
	for i, grad := range load(k.Grad) {
		y := weight[i] / (quantized.BlockScale(i/quantized.Cols, i%quantized.Cols) * quantized.Scale)
		out[i] = float64(grad * fp4.Slope(y, quantized.Spec.Format, k.Estimator))
	}
	storeGradient(k.Out, out)
}

func gradNorm(k *backend.GradNorm, control *backend.Control) {
	var squares float64
	for _, grad := range k.Grads {
		values := download(grad).Dequantize()
		squares += dot(values, values)
	}
	FinishGradNorm(k, squares, control)
}

// FinishGradNorm fills in control from the gradients' sum of squares. A sum
// beyond float32 counts as non-finite, as Adam's second moment would be too.
func FinishGradNorm(k *backend.GradNorm, squares float64, control *backend.Control) {
	control.GradNorm = float32(math.Sqrt(float64(float32(squares)))) * k.Scale
	control.GradFactor = k.Scale
	if k.Clip > 0 {
		control.GradFactor *= min(1, k.Clip/(control.GradNorm+1e-6))
	}
	if !numeric.Finite(control.GradNorm) {
		control.NonFinite = 1
	}
}

func adamW(k *backend.AdamW, control *backend.Control) {
	if control.NonFinite != 0 {
		return
	}
	for _, t := range k.Tensors {
		rows, cols := t.Weight.Codes.Rows, t.Weight.Codes.Cols
		w, m, v := download(t.Weight).Dequantize(), download(t.M).Dequantize(), download(t.V).Dequantize()
		rate := control.Rate * t.RateScale
		shrink, step := 1-float32(rate*t.Decay), rate*control.Correct1
		for i, g := range download(t.Grad).Dequantize() {
			g *= control.GradFactor
			m[i] = float32(k.Beta1*m[i]) + float32((1-k.Beta1)*g)
			v[i] = float32(k.Beta2*v[i]) + float32((1-k.Beta2)*(g*g))
			denominator := float32(float32(math.Sqrt(float64(v[i])))*control.Correct2) + k.Epsilon
			w[i] = float32(w[i]*shrink) - float32(step*(m[i]/denominator))
			if t.Weight.Spec.Format == quant.FP16 {
				random := numeric.RandomBits(k.Seed, t.Stream, control.Draw, i/cols, i%cols)
				w[i] = numeric.RoundToFP16Precision(w[i], random[i%cols%8])
			}
		}
		keep := func(p backend.Packed, values []float32) {
			upload(p, numeric.Quantize(values, rows, cols, p.Spec, numeric.State{}))
		}
		keep(t.Weight, w)
		keep(t.M, m)
		keep(t.V, v)
		// The step is already taken, so the copies' cast must not report it as skipped.
		scratch := *control
		cast(&backend.Cast{Source: backend.ReadScaled(t.Weight), Dense: t.Dense, Rows: t.Rows, Cols: t.Cols}, &scratch)
	}
}
