package recipe_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

var layers = []string{"h.0.attn.c_attn", "h.0.mlp.c_fc", "h.1.attn.c_attn", "h.1.MLP.c_fc"}

func TestFirstMatchingPatternWins(t *testing.T) {
	plan := parse(t, "fp4:dge=off:layer.h.0.*=bf16:layer.*.mlp.*=fp8:fp32-from=8")
	require.NoError(t, plan.CheckLayers(layers))
	for i, want := range []string{"bf16", "bf16", "fp4-ste", "fp8"} {
		assert.Equal(t, named(t, want), plan.For(layers[i], 7, 10), layers[i])
		assert.Equal(t, named(t, "fp32"), plan.For(layers[i], 8, 10), layers[i])
	}
}

func TestCheckLayersRefusesAnIdlePattern(t *testing.T) {
	require.ErrorContains(t, parse(t, "fp8:layer.h.9.*=bf16").CheckLayers(layers), `pattern "h.9.*" matches no layer`)
	require.ErrorContains(t, parse(t, "fp8:layer.h.*=fp4:layer.h.0.*=bf16").CheckLayers(layers), `every layer that "h.0.*" matches`)
}

func TestSwitchesAreWhereForChanges(t *testing.T) {
	const steps = 100
	for text, want := range map[string][]int{
		"fp4":                                {},
		"fp4:bf16-from=0.9":                  {90},
		"fp4:bf16-from=0.29":                 {29}, // 0.29 * 100 is just under 29
		"fp4:bf16-from=1":                    {1},
		"fp4:bf16-from=1.0":                  {},
		"fp4:bf16-from=0":                    {},
		"fp4:bf16-from=500":                  {},
		"fp4:bf16-from=80:fp8-from=.5":       {50, 80},
		"fp4:bf16-from=50:fp8-from=0.5":      {50},
		"fp4:bf16-from=0:fp4-from=10":        {10},
		"nvfp4-tuned":                        {90},
		"nvfp4-tuned:pull=off":               {},
		"nvfp4-tuned:pull-start=40":          {40},
		"nvfp4-tuned:bf16-from=50":           {50},
		"nvfp4-tuned:fprop=bf16":             {},
		"bf16:nvfp4-tuned-from=10":           {10, 90},
		"bf16:bf16-from=10":                  {},
		"bf16:layer.h.0.*=fp8:bf16-from=0.1": {10},
	} {
		plan, changes := parse(t, text), []int{}
		for step := 1; step < steps; step++ {
			if plan.For(layers[0], step, steps) != plan.For(layers[0], step-1, steps) {
				changes = append(changes, step)
			}
		}
		assert.Equal(t, want, changes, text)
		assert.Equal(t, want, append([]int{}, plan.Switches(steps)...), text)
	}
	assert.Equal(t, named(t, "bf16"), parse(t, "fp4:bf16-from=80:fp8-from=.5").For("any", 99, steps))
}

func TestWithSeedKeysOnlyStochasticRounding(t *testing.T) {
	plan := parse(t, "fp8:layer.a=nvfp4")
	seeded := plan.WithSeed(7)
	want := named(t, "nvfp4")
	assert.Equal(t, want, plan.For("a", 0, 1), "the original is unchanged")
	want.InputGrad.A.Spec.Seed, want.WeightGrad.A.Spec.Seed = 7, 7
	assert.Equal(t, want, seeded.For("a", 0, 1))
	assert.Equal(t, named(t, "fp8"), seeded.For("b", 0, 1))
}

func TestWithSeedKeysRandomSigns(t *testing.T) {
	r := parse(t, "nvfp4-tuned").WithSeed(7).For("a", 0, 10)
	assert.Equal(t, []uint64{0, 7, 7, 7, 7},
		[]uint64{r.Forward.A.Spec.Seed, r.InputGrad.A.Spec.Seed, r.InputGrad.B.Spec.Seed, r.WeightGrad.A.Spec.Seed, r.WeightGrad.B.Spec.Seed})
}

func TestSensitiveLayers(t *testing.T) {
	const (
		plain  = "fp8-delayed:accumulation=split:gradient-format=e4m3:gradient-history=64:gradient-first-exponent=16"
		spared = plain + ":fprop=bf16"
	)
	for _, c := range []struct{ text, layer, want string }{
		{"fp8-tuned", "h.0.mlp.c_fc", spared},
		{"fp8-tuned", "layers.0.self_attn.o_proj", spared},
		{"fp8-tuned", "0.linear", spared},
		{"fp8-tuned", "h.3.attn.c_attn", spared},
		{"fp8-tuned", "layers.3.self_attn.qkv_proj", spared},
		{"fp8-tuned", "encoder.layer.3.attention.self.Key", spared},
		{"fp8-tuned", "qkv", spared},
		{"fp8-tuned", "h.3.attn.c_proj", plain},
		{"fp8-tuned", "h.10.mlp.c_fc", plain},
		{"fp8-tuned", "h.1.experts.0.up", plain},
		{"fp8-tuned", "h.1.monkey", plain},
		{"fp8-tuned:sensitive-fprop=off", "h.0.mlp.c_fc", plain},
		{"fp8-tuned:margin=4:dgrad=mxfp8", "qkv", spared + ":margin=4:dgrad=mxfp8"},
		{"fp8-tuned:layer.*.mlp.*=fp8", "h.0.mlp.c_fc", "fp8"},
		{"nvfp4-tuned:pull-start=0:sensitive-fprop=fp8", "qkv", "nvfp4-tuned:fprop=fp8"},
		{"fp8:fp8-tuned-from=5", "h.0.mlp.c_fc", spared},
		{"fp8-tuned:fp8-from=5", "h.0.mlp.c_fc", "fp8"},
	} {
		assert.Equal(t, parse(t, c.want).For(c.layer, 5, 10), parse(t, c.text).For(c.layer, 5, 10), c)
	}
}

func TestZeroPlanIsFP32(t *testing.T) {
	assert.Equal(t, quant.Recipe{}, recipe.Plan{}.For("any", 0, 1))
}

func TestHead(t *testing.T) {
	for text, want := range map[string][2]string{
		"fp8-delayed":                       {"", ""},
		"fp8-fast":                          {"fp8-fast", "fp8-fast"},
		"fp8-fast:head=bf16":                {"bf16", "bf16"},
		"fp8-fast:layer.*=bf16":             {"fp8-fast", "fp8-fast"},
		"fp8-fast:bf16-from=5":              {"fp8-fast", ""},
		"bf16:fp8-fast-from=5":              {"", "fp8-fast"},
		"bf16:head=fp8-rowwise:bf16-from=5": {"fp8-rowwise", ""},
	} {
		plan, err := recipe.Parse(text)
		require.NoError(t, err)
		for i, name := range want {
			if head := plan.Head(4096, 4+i, 10); name == "" {
				assert.Nil(t, head, text)
			} else {
				assert.Equal(t, new(named(t, name)), head, text)
			}
		}
		assert.Equal(t, want[0] != want[1], len(plan.Switches(10)) == 1, text)
	}

	plan, err := recipe.Parse("fp8-fast:margin=2")
	require.NoError(t, err)
	assert.Equal(t, 2, plan.Head(4096, 0, 1).Forward.A.Spec.History.Margin, "keys adjust the leading recipe's own head")
	plan, err = recipe.Parse("fp8:head=nvfp4")
	require.NoError(t, err)
	assert.EqualValues(t, 7, plan.WithSeed(7).Head(4096, 0, 1).InputGrad.A.Spec.Seed)
	_, err = recipe.Parse("fp8:head=fp9")
	require.ErrorContains(t, err, `key "head"`)
}

func TestASmallHeadTakesARecipeOnlyByName(t *testing.T) {
	for text, want := range map[string][2]bool{
		"fp8-fast":                               {false, false},
		"bf16:fp8-fast-from=5":                   {false, false},
		"fp8-fast:head=fp8-fast":                 {true, true},
		"fp8-fast:head=fp8-fast:fp8-fast-from=5": {true, false},
	} {
		plan, err := recipe.Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, [2]bool{plan.Head(4095, 4, 10) != nil, plan.Head(4095, 5, 10) != nil}, text)
		assert.Equal(t, strings.Contains(text, "-from"), len(plan.Switches(10)) == 1, text)
	}
}
