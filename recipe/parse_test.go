package recipe_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func parse(t *testing.T, text string) recipe.Plan {
	t.Helper()
	plan, err := recipe.Parse(text)
	require.NoError(t, err)
	return plan
}

func TestParseNormalizes(t *testing.T) {
	plan := parse(t, " FP4 : K = 2:Optimizer= O2 :\tBF16-from=0.9 ")
	assert.Equal(t, "fp4:k=2:optimizer=o2:bf16-from=0.9", plan.String())
	assert.Equal(t, "o2", plan.Optimizer())
	assert.Empty(t, parse(t, "fp8").Optimizer())
}

func TestARunsRateAndSolver(t *testing.T) {
	plan := parse(t, "fp8:LR=3E-3:solver=Muon")
	assert.InDelta(t, 3e-3, plan.Rate(), 0)
	assert.Equal(t, "muon", plan.Solver())
	assert.Equal(t, named(t, "fp8"), plan.For("any", 0, 1))
	assert.Zero(t, parse(t, "fp8").Rate())
	assert.Empty(t, parse(t, "fp8").Solver())
}

// adjustments give, for each text, all that it changes in its leading recipe.
// x, w and g are the specs of each tensor's first cast.
var adjustments = map[string]func(r *quant.Recipe, x, w, g *quant.Spec){
	"fp8:format=e4m3":                          func(_ *quant.Recipe, _, _, g *quant.Spec) { g.Format = quant.E4M3 },
	"fp8:input-format=e5m2:format=e4m3":        func(_ *quant.Recipe, x, _, g *quant.Spec) { x.Format, g.Format = quant.E5M2, quant.E4M3 },
	"fp8:epsilon=0.5:weight-epsilon=0":         func(_ *quant.Recipe, x, _, g *quant.Spec) { x.Epsilon, g.Epsilon = 0.5, 0.5 },
	"fp8:gradient-pow2=on":                     func(_ *quant.Recipe, _, _, g *quant.Spec) { g.Scale = quant.ScalePowerOfTwo },
	"fp8:accumulation=split":                   func(r *quant.Recipe, _, _, _ *quant.Spec) { r.Forward.FastAccumulation = false },
	"fp8:dgrad-accumulation=fast":              func(r *quant.Recipe, _, _, _ *quant.Spec) { r.InputGrad.FastAccumulation = true },
	"fp8:wgrad-accumulation=fast":              func(r *quant.Recipe, _, _, _ *quant.Spec) { r.WeightGrad.FastAccumulation = true },
	"fp8-rowwise:input-pow2=off":               func(r *quant.Recipe, x, _, _ *quant.Spec) { x.Scale = quant.ScaleExact; r.WeightGrad.B.Spec = *x },
	"fp8-quantile:quantile=1":                  func(_ *quant.Recipe, x, w, _ *quant.Spec) { x.Quantile, w.Quantile = 1, 1 },
	"fp8-delayed:gradient-first-exponent=9":    func(_ *quant.Recipe, _, _, g *quant.Spec) { g.History.FirstExponent = 9 },
	"fp8-delayed:gradient-margin=2":            func(_ *quant.Recipe, _, _, g *quant.Spec) { g.History.Margin = 2 },
	"fp8-delayed:weight-algorithm=most-recent": func(_ *quant.Recipe, _, w, _ *quant.Spec) { w.History.MostRecent = true },
	"fp4-msamp:history=4":                      func(_ *quant.Recipe, x, _, g *quant.Spec) { x.History.Length, g.History.Length = 4, 4 },
	"fp4-msamp:weight-granularity=channel":     func(r *quant.Recipe, _, _, _ *quant.Spec) { r.Forward.B.Simulate.Block = quant.Block{Rows: 1} },
	"fp4-msamp:compensate=on":                  func(r *quant.Recipe, _, _, _ *quant.Spec) { r.Forward.A.Simulate.Outliers.Compensate = true },
	"fp4-msamp:weight-format=e1m2": func(r *quant.Recipe, _, _, _ *quant.Spec) {
		r.Forward.B.Simulate.Format, r.Forward.B.Simulate.Rounding = quant.E1M2, quant.RoundNearestEven
	},
	"fp4:format=e1m2":                      func(_ *quant.Recipe, x, w, _ *quant.Spec) { x.Format, w.Format = quant.E1M2, quant.E1M2 },
	"fp4:gradient-format=e4m3":             func(_ *quant.Recipe, _, _, g *quant.Spec) { g.Format = quant.E4M3 },
	"fp4:granularity=tensor":               func(_ *quant.Recipe, x, w, _ *quant.Spec) { x.Block, w.Block = quant.Block{}, quant.Block{} },
	"fp4:granularity=channel":              func(_ *quant.Recipe, x, _, _ *quant.Spec) { x.Block = quant.Block{Cols: 1} },
	"fp4:weight-granularity=input-channel": func(_ *quant.Recipe, _, w, _ *quant.Spec) { w.Block = quant.Block{Cols: 1} },
	"fp4:input-ties=up":                    func(_ *quant.Recipe, x, _, _ *quant.Spec) { x.Rounding = quant.RoundNearestUp },
	"fp4:occ=0.97":                         func(_ *quant.Recipe, x, _, _ *quant.Spec) { x.Outliers.Quantile = 0.97 },
	"fp4:occ=off":                          func(_ *quant.Recipe, x, _, _ *quant.Spec) { x.Outliers = quant.Outliers{} },
	"fp4:compensate=off":                   func(_ *quant.Recipe, x, _, _ *quant.Spec) { x.Outliers.Compensate = false },
	"fp4:dge=off":                          func(r *quant.Recipe, _, _, _ *quant.Spec) { r.Estimator = quant.Estimator{} },
	"fp4:cap=2":                            func(r *quant.Recipe, _, _, _ *quant.Spec) { r.Estimator.Cap = 2 },
	"fp4-ste:k=1.25:dge=on":                func(r *quant.Recipe, _, _, _ *quant.Spec) { r.Estimator = quant.Estimator{K: 1.25, Cap: 3} },
	"fp4-tuned:dge=on:cap=2":               func(r *quant.Recipe, _, _, _ *quant.Spec) { r.Estimator.Cap = 2 },
	"fp4-tuned:block=16":                   func(_ *quant.Recipe, x, w, _ *quant.Spec) { x.Block.Cols, w.Block.Cols = 16, 16 },
	"fp4-tuned:weight-fit=off":             func(_ *quant.Recipe, _, w, _ *quant.Spec) { w.FitScales = false },
	"fp4-tuned:backward=e4m3": func(r *quant.Recipe, _, _, _ *quant.Spec) {
		r.InputGrad.B = quant.Operand{Spec: quant.Spec{Format: quant.E4M3}}
		r.WeightGrad.B = r.InputGrad.B
	},
	"fp8:reduce-amax=on":          func(r *quant.Recipe, _, _, _ *quant.Spec) { r.ReduceAmax = true },
	"fp8-delayed:reduce-amax=off": func(r *quant.Recipe, _, _, _ *quant.Spec) { r.ReduceAmax = false },
	"nvfp4:occ=0.99":              func(_ *quant.Recipe, x, _, _ *quant.Spec) { x.Outliers.Quantile = 0.99 },
	"fp8-delayed:fprop-hadamard=on": func(r *quant.Recipe, x, w, _ *quant.Spec) {
		r.InputGrad.B, r.WeightGrad.B = quant.Operand{Spec: *w}, quant.Operand{Spec: *x}
		x.Hadamard, w.Hadamard = true, true
	},
	"nvfp4:random-signs=on": func(r *quant.Recipe, _, _, _ *quant.Spec) {
		r.WeightGrad.A.Spec.RandomSigns, r.WeightGrad.B.Spec.RandomSigns = true, true
	},
	"nvfp4-tuned:requantize=off": func(r *quant.Recipe, _, _, _ *quant.Spec) {
		r.InputGrad.B.Requantize, r.WeightGrad.B.Requantize = false, false
	},
	"nvfp4-tuned:dgrad-hadamard=off": func(r *quant.Recipe, x, _, g *quant.Spec) {
		g.Hadamard, g.RandomSigns, r.InputGrad.B.Spec = false, false, *x
	},
	"nvfp4-tuned:pull=0.5:pull-start=0": func(r *quant.Recipe, _, _, _ *quant.Spec) { r.Pull = 0.5 },
	"nvfp4:hadamard=off:stochastic=off": func(r *quant.Recipe, x, _, g *quant.Spec) {
		*g, r.WeightGrad.A.Spec, r.WeightGrad.B.Spec = *x, *x, *x
	},
}

func TestKeysChangeWhatTheyNameAndNothingElse(t *testing.T) {
	for text, change := range adjustments {
		name, _, _ := strings.Cut(text, ":")
		want := named(t, name)
		change(&want, &want.Forward.A.Spec, &want.Forward.B.Spec, &want.InputGrad.A.Spec)
		assert.NotEqual(t, want, named(t, name), text)
		assert.Equal(t, want, parse(t, text).For("any", 0, 1), text)
	}
}

var refusals = map[string]string{
	"":                                 `unknown recipe "": use fp32, bf16, fp8,`,
	"fp7":                              `unknown recipe "fp7"`,
	"fp8:":                             `"" is not key=value`,
	"fp8:pow2":                         `"pow2" is not key=value`,
	"fp8:pow2=":                        `"pow2=" is not key=value`,
	"fp8:pow2=on:POW2=on":              `key "pow2" is repeated`,
	"fp8:pow2=may\nbe":                 `key "pow2": unknown value "may\nbe": use on or off`,
	"fp8:lr=0":                         `key "lr": "0" is not a positive, finite number`,
	"fp8:lr=inf":                       "not a positive, finite number",
	"fp8:solver=sgd":                   `unknown solver "sgd": use adamw or muon`,
	"fp8:dgrad=fp9":                    `key "dgrad": unknown recipe "fp9"`,
	"fp4-msamp:fprop=bf16":             "dgrad reuses simulated FP4 values",
	"@recipe.yaml":                     "must end in .json",
	"fp8:optimizer=o4":                 "use fp32, o1, o2 or o3",
	"bf16:speed=2":                     `unknown key "speed": use fprop, dgrad, wgrad, lr, solver, optimizer, head, layer.PATTERN or NAME-from`,
	"fp8:k=2":                          `key "k" does not apply here: use [input-|weight-|gradient-]format,`,
	"fp8:dge=on":                       `key "dge" does not apply`,
	"fp8:history=8":                    `key "history" does not apply`,
	"bf16:format=e4m3":                 `key "format" does not apply`,
	"mxfp8:pow2=off":                   `key "pow2" does not apply`,
	"fp4:accumulation=fast":            `key "accumulation" does not apply`,
	"fp4:gradient-ties=up":             "[input-|weight-]ties, occ, compensate, reduce-amax, backward, dge, k, cap,",
	"fp4:k=2:dge=off":                  `key "k" does not apply`,
	"fp8:format=e2m1":                  "use e4m3 or e5m2",
	"fp4:format=e4m3":                  "use e2m1 or e1m2",
	"fp4:granularity=token":            `unknown weight granularity "token"`,
	"fp8:format=e5m2":                  "E5M2 by E5M2",
	"fp8:input-format=e5m2":            "weight gradient product: E5M2 by E5M2",
	"fp8-blockwise:accumulation=fast":  "fast accumulation is not available",
	"fp8:epsilon=-1":                   "amax epsilon -1",
	"fp8:epsilon=1e99":                 "not a float32",
	"fp8-delayed:history=0":            "at least 1",
	"fp8-delayed:history=100000":       "history length 100000",
	"fp8-delayed:first-exponent=31":    "exponent 31 is outside 0 to 30",
	"fp8-delayed:margin=1.5":           "not a whole number",
	"fp8-quantile:quantile=1.5":        "outside (0, 1]",
	"fp4:occ=off:compensate=on":        "compensation without clamping",
	"fp4:occ=0.3":                      "outside (0.5, 1)",
	"fp4-msamp:occ=0":                  "neither a quantile",
	"fp4:k=0.5":                        "k is 0.5",
	"fp4:k=0:cap=0":                    "not a positive, finite number",
	"fp4:cap=nan":                      "not a positive, finite number",
	"fp4:ties=up:format=e1m2":          "need E2M1",
	"fp4:bf16-from=1.5":                "share of the run from 0.0 to 1.0",
	"fp4:bf16-from=-1":                 "neither a step",
	"fp4:bf16-from=90%":                "neither a step",
	"fp4:bf17-from=3":                  `unknown recipe "bf17"`,
	"fp4:layer.h.[0=bf16":              "malformed pattern",
	"fp4:layer.h.*.[0=bf16":            "malformed pattern",
	"fp4:layer.=bf16":                  "malformed pattern",
	"fp4:layer.h.*=int8":               `unknown recipe "int8"`,
	"fp4:layer.h.*=fp8:layer.H.*=bf16": `key "layer.h.*" is repeated`,
	"fp8:pull=0.1":                     `key "pull" does not apply`,
	"nvfp4:pull-start=0.5":             `key "pull-start" does not apply`,
	"nvfp4-tuned:pull=0":               "neither a strength",
	"nvfp4-tuned:pull=2":               "must be from 0 to 1",
	"nvfp4-tuned:hadamard=off:random-signs=on": `key "random-signs" does not apply`,
	"nvfp4-tuned:fprop-hadamard=on":            "needs weights with no Hadamard transform",
	"fp8-tuned:sensitive-fprop=fp9":            `key "sensitive-fprop": unknown recipe "fp9"`,
	"fp4-msamp:sensitive-fprop=bf16":           "in the sensitive layers: dgrad reuses simulated FP4 values",
	"fp8-quantile:gradient-quantile=0.99":      `key "gradient-quantile" does not apply`,
}

func TestParseRefusesByName(t *testing.T) {
	for text, want := range refusals {
		_, err := recipe.Parse(text)
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "\n")
		}
	}
}

// FuzzParse requires that whatever parses is valid, and parses back from its text.
func FuzzParse(f *testing.F) {
	for text := range adjustments {
		f.Add(text + ":layer.h.?=fp8:bf16-from=0.5")
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "@") {
			t.Skip("it would open whatever file the text names")
		}
		plan, err := recipe.Parse(text)
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		require.NoError(t, plan.For("h.0", 0, 10).Validate())
		require.NoError(t, plan.For("head", 0, 10).Validate())
		require.Equal(t, plan, parse(t, plan.String()))
	})
}
