package report

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func against(runs ...Run) Comparison { return Comparison{Baseline: "bf16", Runs: runs} }

func finished(recipe string, seed uint64, loss Number) Run {
	return Run{Recipe: recipe, Seed: seed, Status: Finished, ValLoss: loss}
}

// seeds returns a run for each loss, from seed 1. One with a missing loss has diverged.
func seeds(recipe string, losses ...Number) (runs []Run) {
	for i, loss := range losses {
		if runs = append(runs, finished(recipe, uint64(i+1), loss)); !loss.known() {
			runs[i].Status = Diverged
		}
	}
	return runs
}

func TestSummaryFigures(t *testing.T) {
	runs := append(seeds("fp4", 1.01, 2.04, 3.09), seeds("bf16", 1, 2, 3)...)
	for i, ms := range []Number{5, 50, 4, 10, 9, 11} {
		runs[i].MsPerStep, runs[i].PeakGiB = ms, 10-Number(i)
	}
	summaries := against(runs...).Summaries()
	require.Len(t, summaries, 2)
	s := summaries[0]
	// Student's t for two degrees of freedom has a closed form.
	reach := 0.95 * math.Sqrt(2/(1-0.95*0.95)) / math.Sqrt(3)
	assert.InDeltaSlice(t, []float64{1, 2, 3}, s.Gaps, 1e-9)
	for want, got := range map[float64]Number{2: s.Gap, 1: s.GapSpread, 2 - reach: s.GapLow, 2 + reach: s.GapHigh, 50: summaries[1].SeedSpread} {
		assert.InDelta(t, want, float64(got), 1e-8)
	}
	assert.Equal(t, []Number{5, 2, 10}, []Number{s.MsPerStep, s.Speedup, s.PeakGiB})
}

func TestVerdicts(t *testing.T) {
	lost, three := Missing(), seeds("bf16", 1, 2, 3)
	interrupted := seeds("fp8", 1.01, 2.5)
	interrupted[1].Status = Interrupted // after a validation along the way
	for name, c := range map[string]struct {
		baseline, runs []Run
		verdict        Verdict
		says           string
	}{
		"a steady gap, far inside the seed spread": {three, seeds("fp8", 1.01, 2.021, 3.03), worse, `^Worse than bf16.* \+1.017% over 3 seeds.* bf16's own seed spread is 50.000%`},
		"a steady gain":         {seeds("bf16", 2, 2.001), seeds("fp8", 1.9, 1.901), better, `^Better than bf16.* -4.999% over 2 seeds`},
		"an unsteady gap":       {three, seeds("fp8", 1.01, 2.04, 3.09), withinNoise, `^Cannot be told from noise.* 95% interval of -0.484% to \+4.484%`},
		"the same bits":         {three, seeds("fp8", 1, 2, 3), withinNoise, `\+0.000% to \+0.000%`},
		"one seed":              {three[:1], seeds("fp8", 2), oneSeed, `\+100.000%, but one seed cannot tell`},
		"an interruption":       {three, interrupted, oneSeed, `\+1.000%.* leaves out 1 seed `},
		"one divergence":        {three, seeds("fp8", 0.9, lost, 2.7), someDiverged, `1 of 3 seeds.* flatter`},
		"only divergences":      {three, seeds("fp8", lost, lost, lost), someDiverged, `3 of 3 seeds.$`},
		"a baseline that fails": {seeds("bf16", 1, lost, 3), seeds("fp8", 1.01, 2, 2.9), withinNoise, `over 2 seeds.* leaves out 1 seed `},
		"no pair":               {seeds("bf16", lost), seeds("fp8", 1), unpaired, `no seed with which both`},
		"no baseline":           {nil, seeds("fp8", 1, 2), unpaired, `bf16 was not run`},
	} {
		summaries := against(append(c.runs, c.baseline...)...).Summaries()
		assert.Equal(t, c.verdict, summaries[0].Verdict, name)
		assert.Regexp(t, c.says, summaries[0].Finding, name)
		var text strings.Builder
		text.WriteString(against().Text(summaries, nil))
		require.NoError(t, json.NewEncoder(&text).Encode(summaries))
		assert.NotRegexp(t, `NaN|Inf|%!`, text.String(), name)
	}
}

func TestNoiseIsCalledAGapOnceInTwenty(t *testing.T) {
	const trials = 4000
	random := rand.New(rand.NewPCG(1, 2))
	for _, n := range []uint64{2, 3, 8} {
		alarms := 0
		for range trials {
			var runs []Run
			for seed := range n {
				loss := Number(2 + 0.1*random.NormFloat64())
				runs = append(runs, finished("fp8", seed, loss*Number(1+1e-3*random.NormFloat64())), finished("bf16", seed, loss))
			}
			if against(runs...).Summaries()[0].Verdict != withinNoise {
				alarms++
			}
		}
		assert.InDelta(t, 0.05, float64(alarms)/trials, 0.012, "%d seeds", n)
	}
}
