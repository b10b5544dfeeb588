package report

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

func kinds(c Comparison) (found []string) {
	for _, w := range c.Warnings() {
		found = append(found, w.Kind+" "+w.Recipe)
	}
	return found
}

// long returns a pair of runs for each seed, whose gap in percent follows a function of the run's share.
func long(seeds int, gap func(seed int, share float64) float64) Comparison {
	c := against()
	for seed := range seeds {
		baseline, run := finished("bf16", uint64(seed), 1), finished("fp4", uint64(seed), 1)
		baseline.Steps, run.Steps = 10_000, 10_000
		for i := range CurvePoints {
			baseline.Curve = append(baseline.Curve, 1)
			run.Curve = append(run.Curve, Number(1+gap(seed, float64(i)/CurvePoints)/100))
		}
		c.Runs = append(c.Runs, baseline, run)
	}
	return c
}

func TestAGapThatStillGrowsIsWarnedOf(t *testing.T) {
	for name, c := range map[string]struct {
		gap   func(seed int, share float64) float64
		grows bool
	}{
		"in a line":          {func(_ int, x float64) float64 { return 2 * x }, true},
		"below zero":         {func(_ int, x float64) float64 { return -2 * x }, true},
		"level":              {func(int, float64) float64 { return 2 }, false},
		"early on only":      {func(_ int, x float64) float64 { return min(x, 0.5) }, false},
		"closing":            {func(_ int, x float64) float64 { return 2 - x }, false},
		"too little to care": {func(_ int, x float64) float64 { return 0.05 * x }, false},
		"with one seed only": {func(seed int, x float64) float64 { return 1 + 4*x*float64(seed) }, false},
	} {
		assert.Equal(t, c.grows, len(long(2, c.gap).Warnings()) == 1, name)
	}
	assert.Equal(t, []string{"gap_growing fp4"}, kinds(long(1, func(_ int, x float64) float64 { return x })))
}

func TestScatterIsNotTakenForGrowth(t *testing.T) {
	random, alarms := rand.New(rand.NewPCG(1, 2)), 0
	for range 500 {
		alarms += len(long(1, func(int, float64) float64 { return 0.2 + 0.3*random.NormFloat64() }).Warnings())
	}
	assert.LessOrEqual(t, alarms, 2)
}

func TestWarningsOfTheWholeRun(t *testing.T) {
	for want, spoil := range map[string]func(c *Comparison){
		"too_short ":          func(c *Comparison) { c.Parameters *= 3 },
		"unigram_entropy fp4": func(c *Comparison) { c.Runs[1].ValLoss = 2.9 },
		"mixed_hardware ":     func(c *Comparison) { c.Runs[1].DeviceModel = "another" },
	} {
		c := long(1, func(int, float64) float64 { return 1 })
		c.About = About{Entropy: 3, Parameters: 1e6, TokensPerStep: 2000}
		assert.Empty(t, c.Warnings())
		spoil(&c)
		assert.Equal(t, []string{want}, kinds(c))
	}
	short := against(withHistory(9, finished("bf16", 1, 2), finished("fp8", 1, 2))...)
	assert.Equal(t, []string{"too_short "}, kinds(short))
	short.Runs = short.Runs[:1]
	assert.Empty(t, short.Warnings(), "there is nothing to rank")
}
