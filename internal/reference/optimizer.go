package reference

import (
	"math"
	"slices"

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
		slope := fp4.Slope(y, quantized.Spec.Format, k.Estimator)
		if out[i] = float64(grad * slope); k.Pull != 0 {
			out[i] = float64(numeric.Pulled(grad, slope, k.Pull, numeric.Offset(quantized.Spec.Format, y)))
		}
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
		m, v, direction := download(t.M).Dequantize(), download(t.V).Dequantize(), download(t.Grad).Dequantize()
		for i, g := range direction {
			g *= control.GradFactor
			m[i] = float32(k.Beta1*m[i]) + float32((1-k.Beta1)*g)
			v[i] = float32(k.Beta2*v[i]) + float32((1-k.Beta2)*(g*g))
			denominator := float32(float32(math.Sqrt(float64(v[i])))*control.Correct2) + k.Epsilon
			direction[i] = m[i] / denominator
		}
		keep(t.M, m)
		keep(t.V, v)
		updateWeight(t.WeightUpdate, direction, slices.Repeat([]float32{control.Correct1}, t.Weight.Codes.Rows), k.Seed, *control)
	}
}

func momentum(k *backend.Momentum, control *backend.Control) {
	if control.NonFinite != 0 {
		return
	}
	for _, t := range k.Tensors {
		m, u, cols := download(t.M).Dequantize(), download(t.Grad).Dequantize(), t.M.Codes.Cols
		for i, g := range u {
			fresh := float32((1 - k.Beta) * (g * control.GradFactor))
			m[i] = float32(k.Beta*m[i]) + fresh
			u[i] = quant.BF16.Round(float32(k.Beta*m[i]) + fresh)
		}
		keep(t.M, m)
		for _, part := range t.Parts {
			own, x := u[part.First*cols:][:part.Rows*cols], make([]float32, part.X.Len())
			norm := MuonNorm(dot(own, own))
			for i, value := range own {
				x[i/cols*part.X.Cols+i%cols] = value / norm
			}
			store(part.X, x)
		}
	}
}

// MuonNorm returns what backend.Momentum divides by, given the sum of squares.
func MuonNorm(squares float64) float32 {
	return quant.BF16.Round(max(float32(math.Sqrt(squares)), backend.LeastMuonNorm))
}

func muon(k *backend.Muon, control *backend.Control) {
	if control.NonFinite != 0 {
		return
	}
	for _, t := range k.Tensors {
		var direction, gains []float32
		for _, part := range t.Parts {
			direction = append(direction, loadColumns(backend.Columns{Tensor: part.X.Slice(0, part.Rows), Count: t.Weight.Codes.Cols})...)
			gains = append(gains, slices.Repeat([]float32{part.Gain}, part.Rows)...)
		}
		updateWeight(t.WeightUpdate, direction, gains, k.Seed, *control)
	}
}

// updateWeight moves a weight against direction times each row's gain, and writes its copies. The step
// is already taken, so their cast must not report it as skipped: control is a copy.
func updateWeight(t backend.WeightUpdate, direction, gains []float32, seed uint64, control backend.Control) {
	w, cols := download(t.Weight).Dequantize(), t.Weight.Codes.Cols
	rate := control.Rate * t.RateScale
	shrink := 1 - float32(rate*t.Decay)
	for i := range w {
		w[i] = float32(w[i]*shrink) - float32(rate*gains[i/cols]*direction[i])
		if t.Weight.Spec.Format == quant.FP16 {
			random := numeric.RandomBits(seed, t.Stream, control.Draw, i/cols, i%cols)
			w[i] = numeric.RoundToFP16Precision(w[i], random[i%cols%8])
		}
	}
	keep(t.Weight, w)
	cast(t.Copies(), &control)
}

// keep stores a weight or a moment.
func keep(p backend.Packed, values []float32) {
	upload(p, numeric.Quantize(values, p.Codes.Rows, p.Codes.Cols, p.Spec, numeric.State{}))
}
