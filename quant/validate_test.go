package quant_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/quant"
)

func TestSpecValidateRefusesByName(t *testing.T) {
	var (
		row     = quant.Block{Rows: 1}
		strip   = quant.Block{Rows: 1, Cols: 32}
		history = quant.History{Length: 4}
		clamp   = quant.Outliers{Quantile: 0.99}
	)
	for want, specs := range map[string][]quant.Spec{
		"is not scaled":                 {{Block: row}, {Format: quant.BF16, Hadamard: true}},
		"cannot quantize to FP16":       {{Format: quant.FP16}},
		"cannot quantize to E8M0":       {{Format: quant.E8M0}},
		"cannot quantize to Format(99)": {{Format: 99}},
		"fitted scales": {
			{Format: quant.E2M1, Block: quant.Block{Rows: 1, Cols: 16}, FitScales: true},
			{Format: quant.E2M1, Block: quant.Block{Rows: 1, Cols: 32}, Scale: quant.ScaleTwoLevel, FitScales: true},
			{Format: quant.E4M3, Block: quant.Block{Rows: 1, Cols: 8}, Scale: quant.ScaleTwoLevel, FitScales: true},
		},
		"block side":              {{Format: quant.E4M3, Block: quant.Block{Cols: 4}}, {Format: quant.E2M1, Block: quant.Block{Rows: -1}}},
		"block 1x1":               {{Format: quant.E4M3, Block: quant.Block{Rows: 1, Cols: 1}}},
		"unknown scale rule":      {{Format: quant.E4M3, Scale: 99}},
		"finite and not negative": {{Format: quant.E4M3, Epsilon: -1}, {Format: quant.E4M3, Epsilon: nan}, {Format: quant.E4M3, Epsilon: inf}},
		"an amax epsilon needs":   {{Format: quant.E4M3, Block: strip, Scale: quant.ScaleMXUp, Epsilon: 1}},
		"blocks of a fixed size":  {{Format: quant.E4M3, Scale: quant.ScaleMXUp}, {Format: quant.E2M1, Block: row, Scale: quant.ScaleTwoLevel}},
		"needs quantile scaling":  {{Format: quant.E4M3, Quantile: 0.9}},
		"outside (0, 1]": {
			{Format: quant.E4M3, Scale: quant.ScaleQuantile},
			{Format: quant.E4M3, Scale: quant.ScaleQuantile, Quantile: 1.1},
			{Format: quant.E4M3, Scale: quant.ScaleQuantile, Quantile: math.NaN()},
		},
		"quantile scaling is per tensor": {
			{Format: quant.E4M3, Scale: quant.ScaleQuantile, Quantile: 1, Block: row},
			{Format: quant.E4M3, Scale: quant.ScaleQuantile, Quantile: 1, Hadamard: true},
			{Format: quant.E4M3, Scale: quant.ScaleQuantile, Quantile: 1, Outliers: clamp},
		},
		"amax history length": {{Format: quant.E4M3, History: quant.History{Margin: 1}}, {Format: quant.E4M3, History: quant.History{Length: 1<<16 + 1}}},
		"scale margin": {
			{Format: quant.E4M3, History: quant.History{Length: 1, Margin: -1}},
			{Format: quant.E4M3, History: quant.History{Length: 1, Margin: 31}},
		},
		"the first scale's exponent": {{Format: quant.E4M3, History: quant.History{Length: 1, FirstExponent: -1}}},
		"delayed scaling needs FP8": {
			{Format: quant.E2M1, History: history},
			{Format: quant.E4M3, History: history, Block: row},
			{Format: quant.E4M3, History: history, Scale: quant.ScaleQuantile, Quantile: 1},
		},
		"compensation without clamping": {{Format: quant.E2M1, Outliers: quant.Outliers{Compensate: true}}},
		"outside (0.5, 1)": {
			{Format: quant.E2M1, Outliers: quant.Outliers{Quantile: 0.5}},
			{Format: quant.E2M1, Outliers: quant.Outliers{Quantile: 1}},
			{Format: quant.E2M1, Outliers: quant.Outliers{Quantile: math.NaN()}},
		},
		"does not combine":    {{Format: quant.E2M1, Outliers: clamp, Hadamard: true}, {Format: quant.E4M3, Outliers: clamp, History: history}},
		"random signs need":   {{Format: quant.E2M1, RandomSigns: true}},
		"unknown rounding":    {{Format: quant.E2M1, Rounding: 99}},
		"need E2M1, not E4M3": {{Format: quant.E4M3, Rounding: quant.RoundStochastic}},
		"need E2M1, not E1M2": {{Format: quant.E1M2, Rounding: quant.RoundNearestUp}},
	} {
		for _, spec := range specs {
			assert.ErrorContains(t, spec.Validate(), want, "%+v", spec)
		}
	}
}

func TestRecipeValidateRefusesByName(t *testing.T) {
	require.NoError(t, quant.Recipe{}.Validate())
	var (
		e4m3  = quant.Operand{Spec: quant.Spec{Format: quant.E4M3}}
		e2m1  = quant.Spec{Format: quant.E2M1}
		reuse = quant.Operand{Reuse: true}
		valid = quant.Recipe{
			Forward:    quant.GEMM{A: e4m3, B: e4m3},
			InputGrad:  quant.GEMM{A: quant.Operand{Spec: quant.Spec{Format: quant.E5M2}}, B: reuse},
			WeightGrad: quant.GEMM{A: reuse, B: reuse},
		}
	)
	require.NoError(t, valid.Validate())
	estimate := func(k, limit float32) func(*quant.Recipe) {
		return func(r *quant.Recipe) { r.Forward.B.Simulate, r.Estimator = e2m1, quant.Estimator{K: k, Cap: limit} }
	}
	rotate := func(r *quant.Recipe) { r.Forward.A.Spec.Hadamard, r.Forward.B.Spec.Hadamard = true, true }
	for want, spoil := range map[string]func(r *quant.Recipe){
		"forward product, input: there is no earlier cast":           func(r *quant.Recipe) { r.Forward.A = reuse },
		"input gradient product, gradient: there is no earlier cast": func(r *quant.Recipe) { r.InputGrad.A = reuse },

		"takes no spec of its own":               func(r *quant.Recipe) { r.WeightGrad.B.Spec = e2m1 },
		"cannot be reused along its other axis":  rotate,
		"only forward operands can be simulated": func(r *quant.Recipe) { r.InputGrad.A.Simulate = e2m1 },
		"input: the simulated format must be":    func(r *quant.Recipe) { r.Forward.A.Simulate = e4m3.Spec },
		"weight: the simulated format must be":   func(r *quant.Recipe) { r.Forward.B.Simulate = quant.Spec{Format: quant.E2M1, Hadamard: true} },
		"input: cannot quantize to Format(99)":   func(r *quant.Recipe) { r.Forward.A.Simulate.Format = 99 },
		"weight: cannot quantize to Format(99)":  func(r *quant.Recipe) { r.Forward.B.Spec.Format = 99 },
		"input gradient product: E5M2 by E5M2":   func(r *quant.Recipe) { r.Forward.B.Spec.Format = quant.E5M2 },
		"weight gradient product: E5M2 by E5M2":  func(r *quant.Recipe) { r.Forward.A.Spec.Format = quant.E5M2 },
		"FP32 by E4M3":                           func(r *quant.Recipe) { r.Forward.A = quant.Operand{} },
		"only when both operands have it":        func(r *quant.Recipe) { r.Forward.A.Spec.Hadamard = true },
		"fast accumulation is not available": func(r *quant.Recipe) {
			r.InputGrad.A.Spec.Block, r.Forward.B.Spec.Block = quant.Block{Rows: 1, Cols: 128}, quant.Block{Rows: 128, Cols: 1}
			r.InputGrad.FastAccumulation = true
		},
		"only backward operands can have random signs": func(r *quant.Recipe) { r.Forward.A.Spec.Hadamard, r.Forward.A.Spec.RandomSigns = true, true },
		"with one seed": func(r *quant.Recipe) {
			r.WeightGrad.A = quant.Operand{Spec: quant.Spec{Format: quant.E2M1, Hadamard: true, RandomSigns: true}}
			r.WeightGrad.B = r.WeightGrad.A
			r.WeightGrad.B.Spec.Seed++
		},
		"weight: there is no earlier cast": func(r *quant.Recipe) { r.Forward.B.Requantize = true },
		"requantizing needs FP8 or FP4, not BF16": func(r *quant.Recipe) {
			r.InputGrad.B = quant.Operand{Spec: quant.Spec{Format: quant.BF16}, Requantize: true}
		},
		"the pull needs FP4 weights, not E4M3": func(r *quant.Recipe) { r.Pull = 0.1 },
		"the pull is NaN":                      func(r *quant.Recipe) { r.Forward.B.Simulate, r.Pull = e2m1, float32(math.NaN()) },
		"(DGE) needs FP4 weights, not E4M3":    func(r *quant.Recipe) { r.Estimator = quant.Estimator{K: 5, Cap: 3} },
		"(DGE) needs weights with no Hadamard": func(r *quant.Recipe) {
			r.Forward.B.Spec, r.InputGrad.B, r.WeightGrad.B, r.Estimator = e2m1, e4m3, e4m3, quant.Estimator{K: 5, Cap: 3}
			rotate(r)
		},
		"k is 0.5":    estimate(0.5, 3),
		"k is NaN":    estimate(nan, 3),
		"cap is 0":    estimate(5, 0),
		"cap is +Inf": estimate(5, inf),
	} {
		r := valid
		spoil(&r)
		assert.ErrorContains(t, r.Validate(), want)
	}
}
