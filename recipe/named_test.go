package recipe_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func named(t *testing.T, name string) quant.Recipe {
	t.Helper()
	r, err := recipe.Named(name)
	require.NoError(t, err)
	return r
}

func TestEveryRecipeIsValidAndDistinct(t *testing.T) {
	assert.Subset(t, recipe.Names(), []string{
		"fp32", "bf16", "fp8", "fp8-delayed", "fp8-rowwise", "fp8-blockwise", "mxfp8", "fp8-quantile",
		"fp4", "fp4-ste", "fp4-tuned", "fp4-msamp", "nvfp4", "mxfp4",
	})
	seen := map[quant.Recipe]string{}
	for _, name := range recipe.Names() {
		r, plan := named(t, name), parse(t, name)
		require.NoError(t, r.Validate(), name)
		require.NoError(t, plan.For("qkv", 0, 10).Validate(), name)
		require.Empty(t, seen[r], "is the same as %s", name)
		seen[r] = name
		assert.Equal(t, r, plan.For("any", 0, 10))
	}
}

func TestRecipesAsPublished(t *testing.T) {
	type operands = [6]quant.Operand // X, W; G, Wᵀ; Gᵀ, Xᵀ
	cast := func(format quant.Format, rows, cols int, scale quant.ScaleRule) quant.Operand {
		return quant.Operand{Spec: quant.Spec{Format: format, Block: quant.Block{Rows: rows, Cols: cols}, Scale: scale}}
	}
	with := func(o quant.Operand, edits ...func(*quant.Spec)) quant.Operand {
		for _, edit := range edits {
			edit(&o.Spec)
		}
		return o
	}
	var (
		delay    = func(s *quant.Spec) { s.History.Length = 1024 }
		brief    = func(s *quant.Spec) { s.History = quant.History{Length: 64, FirstExponent: 16} }
		window   = func(s *quant.Spec) { s.History = quant.History{Length: 16, WarmUp: true} }
		rotate   = func(s *quant.Spec) { s.Hadamard = true }
		signs    = func(s *quant.Spec) { s.Hadamard, s.RandomSigns = true, true }
		dither   = func(s *quant.Spec) { s.Rounding = quant.RoundStochastic }
		tiesUp   = func(s *quant.Spec) { s.Rounding = quant.RoundNearestUp }
		clamp    = func(s *quant.Spec) { s.Outliers.Quantile = 0.99 }
		residual = func(s *quant.Spec) { s.Outliers.Compensate = true }

		reuse      = quant.Operand{Reuse: true}
		bf16       = cast(quant.BF16, 0, 0, quant.ScaleExact)
		e4m3, e5m2 = cast(quant.E4M3, 0, 0, quant.ScaleExact), cast(quant.E5M2, 0, 0, quant.ScaleExact)
		row        = with(cast(quant.E4M3, 1, 0, quant.ScalePowerOfTwo), func(s *quant.Spec) { s.Epsilon = 1e-12 })
		strip      = cast(quant.E4M3, 1, 128, quant.ScalePowerOfTwo)
		mx8, mx4   = cast(quant.E4M3, 1, 32, quant.ScaleMXUp), cast(quant.E2M1, 1, 32, quant.ScaleMXDown)
		clipped    = with(cast(quant.E4M3, 0, 0, quant.ScaleQuantile), func(s *quant.Spec) { s.Quantile = 0.999 })
		vector     = cast(quant.E2M1, 1, 0, quant.ScaleExact)
		nv         = cast(quant.E2M1, 1, 16, quant.ScaleTwoLevel)
		fitted     = with(cast(quant.E2M1, 1, 8, quant.ScaleTwoLevel), func(s *quant.Spec) { s.FitScales = true })
		nvFitted   = with(nv, func(s *quant.Spec) { s.FitScales = true })
		again      = quant.Operand{Spec: with(nvFitted, signs).Spec, Requantize: true}
		carrier    = cast(quant.E4M3, 0, 0, quant.ScalePowerOfTwo)
		msampX     = quant.Operand{Spec: with(carrier, window).Spec, Simulate: with(cast(quant.E2M1, 1, 0, quant.ScalePowerOfTwo), tiesUp, clamp).Spec}
		msampW     = quant.Operand{Spec: carrier.Spec, Simulate: with(cast(quant.E2M1, 0, 1, quant.ScalePowerOfTwo), tiesUp).Spec}
		paper      = operands{with(vector, clamp, residual), vector, e5m2, reuse, reuse, reuse}
		dge        = quant.Estimator{K: 5, Cap: 3}
	)
	for name, c := range map[string]struct {
		operands
		fast      bool
		estimator quant.Estimator
	}{
		"fp32":          {operands: operands{3: reuse, reuse, reuse}},
		"bf16":          {operands: operands{bf16, bf16, bf16, reuse, reuse, reuse}},
		"fp8":           {operands: operands{e4m3, e4m3, e5m2, reuse, reuse, reuse}, fast: true},
		"fp8-delayed":   {operands: operands{with(e4m3, delay), with(e4m3, delay), with(e5m2, delay), reuse, reuse, reuse}, fast: true},
		"fp8-tuned":     {operands: operands{with(e4m3, delay), with(e4m3, delay), with(e4m3, brief), reuse, reuse, reuse}},
		"fp8-rowwise":   {operands: operands{row, row, row, row, row, row}, fast: true},
		"fp8-blockwise": {operands: operands{strip, cast(quant.E4M3, 128, 128, quant.ScalePowerOfTwo), strip, reuse, strip, strip}},
		"mxfp8":         {operands: operands{mx8, mx8, mx8, mx8, mx8, mx8}, fast: true},
		"fp8-quantile":  {operands: operands{clipped, clipped, e5m2, e4m3, reuse, e4m3}, fast: true},
		"fp4":           {operands: paper, estimator: dge},
		"fp4-tuned":     {operands: operands{fitted, fitted, e5m2, reuse, reuse, reuse}, estimator: quant.Estimator{K: 1.25, Cap: 3}},
		"fp4-ste":       {operands: paper},
		"fp4-msamp":     {operands{msampX, msampW, with(cast(quant.E5M2, 0, 0, quant.ScalePowerOfTwo), window), reuse, reuse, reuse}, true, dge},
		"nvfp4": {operands: operands{
			nv, cast(quant.E2M1, 16, 16, quant.ScaleTwoLevel), with(nv, dither), reuse, with(nv, dither, rotate), with(nv, rotate),
		}},
		"nvfp4-tuned": {estimator: quant.Estimator{K: 1.25, Cap: 3}, operands: operands{
			nvFitted, nvFitted, with(nv, signs), again, with(nv, signs), again,
		}},
		"mxfp4": {operands: operands{mx4, mx4, with(mx4, dither), mx4, with(mx4, dither, rotate), with(mx4, rotate)}},
	} {
		o := c.operands
		assert.Equal(t, quant.Recipe{
			Forward:    quant.GEMM{A: o[0], B: o[1], FastAccumulation: c.fast},
			InputGrad:  quant.GEMM{A: o[2], B: o[3]},
			WeightGrad: quant.GEMM{A: o[4], B: o[5]},
			Estimator:  c.estimator,
			ReduceAmax: o[2].Spec.History.Length > 0,
		}, named(t, name), name)
	}
}
