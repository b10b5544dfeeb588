package recipe_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func TestAProductTakesItsOwnRecipe(t *testing.T) {
	cast := func(format quant.Format) quant.Operand { return quant.Operand{Spec: quant.Spec{Format: format}} }
	bf16, e4m3, e5m2, reuse := cast(quant.BF16), cast(quant.E4M3), cast(quant.E5M2), quant.Operand{Reuse: true}
	byChannel := quant.Operand{Spec: quant.Spec{Format: quant.E2M1, Block: quant.Block{Cols: 1}}}
	fitted := named(t, "fp4-tuned").Forward.B
	for text, want := range map[string][6]quant.Operand{ // X, W; G, Wᵀ; Gᵀ, Xᵀ
		"fp8:dgrad=bf16:wgrad=bf16":       {e4m3, e4m3, bf16, bf16, reuse, bf16},
		"fp8:dgrad=bf16":                  {e4m3, e4m3, bf16, bf16, e5m2, reuse},
		"fp8:fprop=bf16":                  {bf16, bf16, e5m2, e4m3, reuse, e4m3},
		"bf16:wgrad=fp8":                  {bf16, bf16, bf16, reuse, e5m2, e4m3},
		"fp8:format=e4m3:dgrad=fp8":       {e4m3, e4m3, e5m2, reuse, e4m3, reuse},
		"bf16:dgrad=fp4":                  {bf16, bf16, e5m2, byChannel, bf16, reuse},
		"bf16:dgrad=fp4-tuned:wgrad=bf16": {bf16, bf16, e5m2, fitted, bf16, reuse},
	} {
		r := parse(t, text).For("any", 0, 1)
		assert.Equal(t, want, [6]quant.Operand{r.Forward.A, r.Forward.B, r.InputGrad.A, r.InputGrad.B, r.WeightGrad.A, r.WeightGrad.B}, text)
	}
}

func TestThreeProductsMakeTheirRecipe(t *testing.T) {
	for _, name := range recipe.Names() {
		assert.Equal(t, named(t, name), parse(t, "bf16:fprop="+name+":dgrad="+name+":wgrad="+name).For("any", 0, 1), name)
	}
}

func TestTheEstimatorComesWithFprop(t *testing.T) {
	paper := named(t, "fp4").Estimator
	for text, want := range map[string]quant.Estimator{"fp4:wgrad=bf16": paper, "bf16:fprop=fp4": paper, "fp4:fprop=bf16": {}, "bf16:wgrad=fp4": {}} {
		assert.Equal(t, want, parse(t, text).For("any", 0, 1).Estimator, text)
	}
}

func TestAnyTwoRecipesCombine(t *testing.T) {
	for _, leading := range recipe.Names() {
		for _, other := range recipe.Names() {
			for _, product := range []string{"fprop", "dgrad", "wgrad"} {
				text := leading + ":" + product + "=" + other
				if _, err := recipe.Parse(text); err != nil && strings.Contains(text, "msamp") {
					assert.ErrorContains(t, err, "simulated FP4", text)
				} else {
					assert.NoError(t, err)
				}
			}
		}
	}
}
