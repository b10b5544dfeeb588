package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// Warning is a reason not to take a comparison's gaps as they stand.
type Warning struct {
	// Kind is "unigram_entropy", "gap_growing", "too_short" or "mixed_hardware".
	Kind string `json:"kind"`
	// Recipe is "" if the warning is about all.
	Recipe string `json:"recipe,omitempty"`
	Text   string `json:"text"`
}

// Warnings returns all that apply.
func (c Comparison) Warnings() []Warning {
	warnings := []Warning{}
	add := func(kind, recipe, text string) {
		if text != "" {
			warnings = append(warnings, Warning{kind, recipe, text})
		}
	}
	add("too_short", "", c.tooShort())
	for _, recipe := range Recipes(c.Runs) {
		runs := slices.DeleteFunc(slices.Clone(c.Runs), func(run Run) bool { return run.Recipe != recipe || run.Status != Finished })
		add("unigram_entropy", recipe, c.unlearnt(runs))
		add("gap_growing", recipe, c.growing(runs))
	}
	add("mixed_hardware", "", c.mixedHardware())
	return warnings
}

// Half of the usual 20 tokens a parameter. Short runs flatter most recipes: see docs/accuracy.md.
const leastSteps, leastTokensPerParameter = 1000, 10

func (c Comparison) tooShort() string {
	steps := 0
	for _, run := range c.Runs {
		if run.Status == Finished {
			steps = max(steps, run.Steps)
		}
	}
	if steps == 0 || len(Recipes(c.Runs)) < 2 {
		return ""
	}
	const text = "The runs are too short to rank recipes: %s, where that takes at least %d. Gaps tend to widen with training."
	each := float64(steps) * float64(c.TokensPerStep) / float64(c.Parameters)
	switch {
	case c.TokensPerStep > 0 && each < leastTokensPerParameter:
		return fmt.Sprintf(text, fmt.Sprintf("they see %.2g tokens a parameter", min(each, leastTokensPerParameter-0.1)), leastTokensPerParameter)
	case steps < leastSteps:
		return fmt.Sprintf(text, fmt.Sprintf("they end at step %d", steps), leastSteps)
	}
	return ""
}

// entropyMargin allows for the rows held out, whose own entropy is not quite the text's.
const entropyMargin = 0.05

// unlearnt and growing take one recipe's finished runs.
func (c Comparison) unlearnt(runs []Run) string {
	stuck := 0
	for _, run := range runs {
		if c.Entropy > 0 && float64(run.ValLoss) > (1-entropyMargin)*c.Entropy {
			stuck++
		}
	}
	if stuck == 0 {
		return ""
	}
	return fmt.Sprintf("The loss of %s has not left the unigram entropy of %.4f, with %d of %s. Any recipe can learn that much, so its gap says little: train longer, or at another rate.",
		runs[0].Recipe, c.Entropy, stuck, seedCount(len(runs)))
}

// A gap is growing if its mean over the last fifth of training lies further from zero than
// over the fifth before: with every seed, and on average by more than each of these.
const (
	leastGrowthShare  = 0.1  // of the later mean
	leastGrowthPoints = 0.02 // of a percent
	leastGrowthErrors = 4    // standard errors, from the scatter within the two fifths
	leastFifth        = 4    // points, to estimate that scatter
)

func (c Comparison) growing(runs []Run) string {
	var earlier, later []float64
	var variance float64
	for _, run := range runs {
		baseline, _ := c.baselineOf(run)
		fifth := len(run.Curve) / 5
		if baseline.Status != Finished || len(baseline.Curve) != len(run.Curve) || fifth < leastFifth {
			continue
		}
		gaps := gapsOf(run.Curve, baseline.Curve)[len(run.Curve)-2*fifth:]
		from, fromDeviation := meanAndDeviation(gaps[:fifth])
		to, toDeviation := meanAndDeviation(gaps[fifth:])
		if !(to - from).known() {
			continue
		}
		earlier, later = append(earlier, float64(from)), append(later, float64(to))
		variance += float64(fromDeviation*fromDeviation+toDeviation*toDeviation) / float64(fifth)
	}
	from, _ := meanAndDeviation(earlier)
	to, _ := meanAndDeviation(later)
	outward := math.Copysign(1, float64(to))
	for i := range later {
		if outward*(later[i]-earlier[i]) <= 0 {
			return ""
		}
	}
	least := max(leastGrowthShare*math.Abs(float64(to)), leastGrowthPoints, leastGrowthErrors*math.Sqrt(variance)/float64(len(later)))
	if len(later) == 0 || outward*float64(to-from) <= least {
		return ""
	}
	return fmt.Sprintf("The gap of %s is still growing at the end: in training loss, from %+.3f%% in the fourth fifth of the steps to %+.3f%% in the last. A longer run may show a larger one.",
		runs[0].Recipe, from, to)
}

func (c Comparison) mixedHardware() string {
	var models []string
	for _, run := range c.Runs {
		if !slices.Contains(models, run.DeviceModel) {
			models = append(models, run.DeviceModel)
		}
	}
	if len(models) < 2 {
		return ""
	}
	return fmt.Sprintf("The runs were on different hardware (%s), so their times cannot be compared, and their sums may differ in the last bits.", strings.Join(models, "; "))
}
