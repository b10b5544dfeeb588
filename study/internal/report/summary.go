package report

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// confidence is the share of repeated comparisons whose interval would hold the true gap.
const confidence = 0.95

// Summary is what one recipe's runs come to, over their seeds. Its figures are of
// the runs that finished: any other has no last validation.
type Summary struct {
	Recipe    string `json:"recipe"`
	Optimizer string `json:"optimizer"`
	Seeds     int    `json:"seeds"`
	Finished  int    `json:"finished"`
	Diverged  int    `json:"diverged"`
	// ValLoss is the mean, and SeedSpread the standard deviation in percent of it.
	ValLoss    Number `json:"val_loss"`
	SeedSpread Number `json:"seed_spread_percent"`
	// Gaps has 100·(loss/baseline's loss − 1) for each seed with which both finished.
	Gaps []float64 `json:"gaps_percent"`
	// Gap is their mean, GapSpread their standard deviation, and GapLow to GapHigh
	// the confidence interval of the mean.
	Gap       Number `json:"gap_percent"`
	GapSpread Number `json:"gap_spread_percent"`
	GapLow    Number `json:"gap_low_percent"`
	GapHigh   Number `json:"gap_high_percent"`
	// MsPerStep is the median of the runs' own, and Speedup the baseline's over it.
	MsPerStep Number `json:"ms_per_step"`
	Speedup   Number `json:"speedup"`
	// Emulated says that a product was, so that the time is not the recipe's own.
	Emulated bool `json:"emulated"`
	// PeakGiB is the largest.
	PeakGiB Number  `json:"peak_gib"`
	Verdict Verdict `json:"verdict"`
	// Finding is the verdict in plain words.
	Finding string `json:"finding"`

	// timesCompare is false if the recipe or the baseline is emulated.
	timesCompare bool
}

// Summaries returns one for each recipe, in the order of their first runs.
func (c Comparison) Summaries() []Summary {
	var summaries []Summary
	baseline := c.summarize(c.Baseline) // of no seeds, if it was not run
	for _, recipe := range Recipes(c.Runs) {
		s := c.summarize(recipe)
		s.Speedup, s.timesCompare = baseline.MsPerStep/s.MsPerStep, !s.Emulated && !baseline.Emulated
		s.Verdict = s.judge(baseline)
		s.Finding = s.explain(baseline)
		summaries = append(summaries, s)
	}
	return summaries
}

func (c Comparison) summarize(recipe string) Summary {
	s := Summary{Recipe: recipe, Gaps: []float64{}, PeakGiB: Missing()}
	var losses, times, peaks []float64
	for _, run := range c.Runs {
		if run.Recipe != recipe {
			continue
		}
		s.Optimizer, s.Emulated, s.Seeds = run.Optimizer, s.Emulated || run.Emulated, s.Seeds+1
		switch run.Status {
		case Diverged:
			s.Diverged++
		case Finished:
			losses, times, peaks = append(losses, float64(run.ValLoss)), append(times, float64(run.MsPerStep)), append(peaks, float64(run.PeakGiB))
		}
		if gap := c.gapOf(run); gap.known() {
			s.Gaps = append(s.Gaps, float64(gap))
		}
	}
	if s.Finished = len(losses); s.Finished > 0 {
		s.PeakGiB = Number(slices.Max(peaks))
	}
	loss, deviation := meanAndDeviation(losses)
	s.ValLoss, s.SeedSpread, s.MsPerStep = loss, 100*deviation/loss, Median(times)
	s.Gap, s.GapSpread = meanAndDeviation(s.Gaps)
	reach := halfInterval(s.GapSpread, len(s.Gaps))
	s.GapLow, s.GapHigh = s.Gap-reach, s.Gap+reach
	return s
}

// meanAndDeviation divides by n − 1, so one value has no deviation, rather than one of zero.
func meanAndDeviation(values []float64) (mean, deviation Number) {
	switch len(values) {
	case 0:
		return Missing(), Missing()
	case 1:
		return Number(values[0]), Missing()
	}
	m, d := stat.MeanStdDev(values, nil)
	return Number(m), Number(d)
}

// halfInterval is t·s/√n, with Student's t for n − 1 degrees of freedom.
func halfInterval(deviation Number, n int) Number {
	if n < 2 {
		return Missing()
	}
	t := distuv.StudentsT{Sigma: 1, Nu: float64(n - 1)}.Quantile((1 + confidence) / 2)
	return deviation * Number(t/math.Sqrt(float64(n)))
}
