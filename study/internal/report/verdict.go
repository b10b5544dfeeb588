package report

import "fmt"

// Verdict is what a recipe's runs show about its gap to the baseline.
type Verdict string

const (
	isBaseline   Verdict = "baseline"
	worse        Verdict = "worse"
	better       Verdict = "better"
	withinNoise  Verdict = "within_noise"
	oneSeed      Verdict = "one_seed"
	unpaired     Verdict = "unpaired"
	someDiverged Verdict = "diverged"
)

// judge lets a divergence outrank the interval, which knows only of the survivors.
func (s Summary) judge(baseline Summary) Verdict {
	switch {
	case s.Diverged > 0:
		return someDiverged
	case s.Recipe == baseline.Recipe:
		return isBaseline
	case len(s.Gaps) == 0:
		return unpaired
	case len(s.Gaps) == 1:
		return oneSeed
	case s.GapLow > 0:
		return worse
	case s.GapHigh < 0:
		return better
	}
	return withinNoise
}

func (s Summary) explain(baseline Summary) string {
	switch s.Verdict {
	case someDiverged:
		return s.explainDivergence()
	case isBaseline:
		if !s.SeedSpread.known() {
			return "The baseline. Its spread between seeds is unknown until two have finished."
		}
		return fmt.Sprintf("The baseline. From seed to seed its loss varies by %.3f%% (the standard deviation of %s).", s.SeedSpread, seedCount(s.Finished))
	case unpaired:
		if baseline.Seeds == 0 {
			return fmt.Sprintf("No gap, as %s was not run: add it to the recipes, or choose another baseline.", baseline.Recipe)
		}
		return fmt.Sprintf("No gap, as there is no seed with which both it and %s finished.", baseline.Recipe)
	case oneSeed:
		return fmt.Sprintf("The gap is %+.3f%%, but one seed cannot tell a gap from noise: that takes two, and better three.", s.Gap) + s.explainLostPairs(baseline)
	}
	return s.explainInterval(baseline) + s.explainLostPairs(baseline)
}

func (s Summary) explainDivergence() string {
	text := fmt.Sprintf("Diverged with %d of %s.", s.Diverged, seedCount(s.Seeds))
	if s.Finished > 0 {
		text += " Its figures leave out what diverged, and so flatter it."
	}
	return text
}

func (s Summary) explainInterval(baseline Summary) string {
	opening := map[Verdict]string{
		worse:       "Worse than " + baseline.Recipe + ", by more than noise",
		better:      "Better than " + baseline.Recipe + ", by more than noise",
		withinNoise: "Cannot be told from noise",
	}[s.Verdict]
	return fmt.Sprintf("%s: the gap is %+.3f%% over %s, with a %s of %s. For scale, %s's own seed spread is %.3f%%.",
		opening, s.Gap, seedCount(len(s.Gaps)), intervalName, s.interval(), baseline.Recipe, baseline.SeedSpread)
}

func (s Summary) explainLostPairs(baseline Summary) string {
	if lost := s.Seeds - len(s.Gaps); lost > 0 {
		return fmt.Sprintf(" This leaves out %s with which it or %s did not finish.", seedCount(lost), baseline.Recipe)
	}
	return ""
}

var intervalName = fmt.Sprintf("%g%% interval", 100*confidence)

func (s Summary) interval() string {
	if !s.GapLow.known() {
		return "-"
	}
	return fmt.Sprintf("%+.3f%% to %+.3f%%", s.GapLow, s.GapHigh)
}

func seedCount(n int) string {
	if n == 1 {
		return "1 seed"
	}
	return fmt.Sprintf("%d seeds", n)
}
