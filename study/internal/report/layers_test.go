package report

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var infinite = Number(math.Inf(1))

func layerNames(blocks int) (names []string) {
	for block := range blocks {
		for _, layer := range []string{"attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"} {
			names = append(names, fmt.Sprintf("h.%d.%s", block, layer))
		}
	}
	return names
}

// soundCasts are those of per-tensor FP8, at step 1 and then at intervals.
func soundCasts(layers []string, steps, every int) (casts []Cast) {
	for step := 0; step <= steps; step += every {
		for _, layer := range layers {
			casts = append(casts,
				Cast{Step: max(1, step), Layer: layer, Tensor: "input", Format: "E4M3", Amax: 4, Scale: 112, Flushed: 1e-5, SNR: 31.5},
				Cast{Step: max(1, step), Layer: layer, Tensor: "weight", Format: "E4M3", Amax: 0.1, Scale: 4480, SNR: 31.5},
				Cast{Step: max(1, step), Layer: layer, Tensor: "gradient", Format: "E5M2", Amax: 1e-4, Scale: 5e8, SNR: 25.5})
		}
	}
	return casts
}

func sampled(recipe string, seed uint64) Run {
	run := finished(recipe, seed, 2)
	run.Casts = soundCasts(layerNames(2), 200, 50)
	return run
}

func castAt(run Run, step int, layer, tensor string) *Cast {
	return &run.Casts[slices.IndexFunc(run.Casts, func(c Cast) bool { return c.Step == step && c.Layer == layer && c.Tensor == tensor })]
}

func TestAnOutlierIsNamedWhateverItDoesToTheSNR(t *testing.T) {
	for name, c := range map[string]struct {
		snr, flushed, saturated Number
		ranking                 string
	}{
		"one scale for the tensor": {70, 0.97, 0, `Most values lost: h.1.mlp.c_fc, with 97% at step 100 of seed 2;`},
		"a delayed scale":          {0, 0, 1e-6, `Noisiest: h.1.mlp.c_fc, with 0.0 dB at step 100 of seed 2;`},
		"blocks, or clamping":      {70, 1e-5, 0, `Noisiest: h.0.attn.c_attn`},
	} {
		runs := []Run{sampled("fp8", 1), sampled("fp8", 2), sampled("fp8", 3)}
		cast := castAt(runs[1], 100, "h.1.mlp.c_fc", "input")
		cast.Amax, cast.SNR, cast.Flushed, cast.Saturated = 1e6, c.snr, c.flushed, c.saturated
		castAt(runs[1], 100, "h.1.mlp.c_proj", "input").Amax = 2e4 // it spreads
		view := newLayersView(runs).Recipes[0]
		require.Len(t, view.Warnings, 2, name)
		assert.Equal(t, warning{"h.1.mlp.c_fc", "has an outlier in its input: an amax of 1e+06 at step 100 of seed 2, which is 250000 times the median layer's."}, view.Warnings[0], name)
		assert.Contains(t, view.Rankings[0].Value, c.ranking, name)
		assert.Contains(t, view.Panels[byAmax].Maps[0].Strokes, stroke{"shade-8", "M2 6h1M2 7h1"}, name)
		assert.Contains(t, render(t, against(runs...)), `<p class="warning"><b>h.1.mlp.c_fc</b>`, name)
	}
}

func TestTensorsAreRankedApart(t *testing.T) {
	run := sampled("fp8", 1)
	castAt(run, 50, "h.1.attn.c_proj", "weight").SNR = 28
	castAt(run, 200, "h.0.mlp.c_fc", "weight").SNR = 30
	lossy := castAt(run, 150, "h.0.mlp.c_proj", "gradient")
	lossy.Flushed, lossy.Saturated = 0.1, 0.025
	view := newLayersView([]Run{run}).Recipes[0]
	assert.Empty(t, view.Warnings, "inputs are far larger than gradients, and that is no outlier")
	assert.Equal(t, Fact{"weight (E4M3)", "Noisiest: h.1.attn.c_proj, with 28.0 dB at step 50, then h.0.mlp.c_fc (30.0 dB); " +
		"the median layer's worst is 31.5 dB.\nNo value was seen flushed or saturated."}, view.Rankings[1])
	assert.Contains(t, view.Rankings[2].Value, "Most values lost: h.0.mlp.c_proj, with 12.5% at step 150; the median layer's worst is 0%.")
}

func TestOnlyAFewOutliersAreNamed(t *testing.T) {
	run := Run{Recipe: "fp8", Casts: soundCasts(layerNames(3), 0, 1)}
	for i, layer := range layerNames(3)[:5] {
		castAt(run, 1, layer, "weight").Amax = Number(1000 * (i + 1))
	}
	warnings := newLayersView([]Run{run}).Recipes[0].Warnings
	require.Len(t, warnings, mostNamed)
	assert.Equal(t, "h.1.attn.c_attn", warnings[0].Layer)
	assert.Contains(t, warnings[2].Rest, "Other layers with 1000 times or more: 2.")
}

func TestACellShowsTheWorstOfItsSteps(t *testing.T) {
	run := Run{Recipe: "fp8", Casts: soundCasts([]string{"a", "b"}, 399*50, 50)}
	castAt(run, 15*50, "b", "input").SNR = 19
	strokes := newLayersView([]Run{run}).Recipes[0].Panels[bySNR].Maps[0].Strokes
	assert.Equal(t, []stroke{{"shade-2", "M0 0h40M0 1h1M2 1h38"}, {"shade-5", "M1 1h1"}}, strokes)
}

func TestWhatWasNotSampledIsBlank(t *testing.T) {
	short := Run{Recipe: "fp4", Casts: soundCasts([]string{"a", "c"}, 50, 50)}
	short.Casts = slices.DeleteFunc(short.Casts, func(c Cast) bool { return c.Tensor == "gradient" })
	view := newLayersView([]Run{short, {Recipe: "fp8", Casts: soundCasts([]string{"a", "b", "c"}, 200, 50)}}).Recipes[0]
	assert.Equal(t, []layerLabel{{Name: "a"}, {Name: "b"}, {Name: "c"}}, view.Labels)
	assert.Equal(t, []stroke{{"shade-2", "M0 0h2M0 2h2"}}, view.Panels[bySNR].Maps[0].Strokes)
	assert.Empty(t, view.Panels[bySNR].Maps[2].Strokes)
	assert.Len(t, view.Rankings, 2)
}

func TestTheSourceOfANaNIsNamed(t *testing.T) {
	run := sampled("fp8", 1)
	spoil := func(step int, tensor string, layers []string) {
		for _, layer := range layers {
			c := castAt(run, step, layer, tensor)
			c.Amax, c.Flushed, c.SNR = infinite, Missing(), -infinite
		}
	}
	spoil(150, "gradient", layerNames(2))
	spoil(150, "input", layerNames(2)[5:])
	view := newLayersView([]Run{run}).Recipes[0]
	assert.Equal(t, []warning{{"h.1.attn.c_proj", "was the first seen to meet a value that is not finite: in its input, at step 150."}}, view.Warnings)
	assert.Contains(t, view.Panels[byLost].Maps[0].Strokes, stroke{"not-finite", "M3 5h1M3 6h1M3 7h1"})

	spoil(100, "gradient", layerNames(2)[:3])
	html := render(t, against(run))
	assert.Regexp(t, `<b>h.0.mlp.c_fc</b> was the first .* gradient, at step 100`, html)
	assert.NotRegexp(t, `NaN|Inf|ZgotmplZ|%!`, html)
}

func TestOnlyWhatQuantizesGetsMaps(t *testing.T) {
	baseline := sampled("bf16", 1)
	for i := range baseline.Casts {
		baseline.Casts[i].Format, baseline.Casts[i].SNR = "BF16", infinite
	}
	assert.NotContains(t, render(t, against(baseline, finished("fp8", 1, 2))), "layers")
	html := render(t, against(baseline, sampled("fp8", 1)))
	assert.Equal(t, []int{1, 9}, []int{strings.Count(html, "<h3>"), strings.Count(html, `class="map"`)})

	castAt(baseline, 50, "h.0.mlp.c_fc", "input").Amax = 1e6
	view := newLayersView([]Run{baseline}).Recipes[0]
	assert.Len(t, view.Warnings, 1)
	assert.Empty(t, view.Panels)
}

func TestAPageOfManyLayersAndRecipesStaysSmall(t *testing.T) {
	for _, c := range []struct{ recipes, samples int }{{2, 2000}, {4, 40}, {20, 8}} {
		// With one sample to a cell, noise leaves no runs of equal cells.
		random := rand.New(rand.NewPCG(1, 2))
		casts := soundCasts(layerNames(24), 50*(c.samples-1), 50)
		for i := range casts {
			casts[i].SNR, casts[i].Flushed = Number(5+40*random.Float64()), Number(math.Pow(random.Float64(), 4))
			casts[i].Amax = Number(math.Exp(20 * random.Float64()))
		}
		var runs []Run
		for i := range c.recipes {
			runs = append(runs, Run{Recipe: fmt.Sprint("fp4:k=", i+1), Casts: casts})
		}
		assert.Less(t, len(render(t, against(runs...))), 3<<19, c)
	}
}
