package study

import "github.com/octocoral-ml/octocoral/study/internal/report"

// Run is the outcome of one recipe with one seed. Its JSON is a line of results.jsonl.
//
//	Recipe, Seed                  which run it is
//	Rate, Solver, Optimizer       as its Trainer gave them
//	Status, Error                 how it ended, and why it diverged
//	Steps, Skipped                those that ran, and those of them that met a NaN or an Inf
//	FirstLoss, Loss               of the first and the last step
//	FirstValLoss, ValLoss         before the first step, if Options.Pretrained, and after the last
//	MsPerStep, PeakGiB, SentBytes the median step, the device's memory, and each rank's traffic
//	DeviceModel, Emulated, GEMMs  the hardware, and whether it lacked any product's formats
//	History, Casts                every step's Metrics, and the telemetry
//	Curve                         the mean loss in each of up to 100 equal parts of the run
type Run = report.Run

// Summary is what a recipe's finished runs come to. Gaps and spreads are in percent.
//
//	Recipe, Optimizer             which runs these are
//	Seeds, Finished, Diverged     how many were begun, and how they ended
//	ValLoss, SeedSpread           the mean loss, and its standard deviation
//	Gaps, Gap, GapSpread          each seed's gap, their mean and their standard deviation
//	GapLow, GapHigh               the mean's 95% interval
//	MsPerStep, Speedup, PeakGiB   the median time, the baseline's over it, and the most memory
//	Emulated                      whether that time is an emulation's, and so not the recipe's
//	Verdict, Finding              what the gaps show, as a word and as a sentence
type Summary = report.Summary

// Verdict is "worse", "better", "within_noise", "one_seed", "unpaired", "diverged" or "baseline".
type Verdict = report.Verdict

// Warning is a reason not to take the gaps as they stand. It has a Text, the Recipe if it is about one,
// and a Kind: "too_short", "unigram_entropy", "gap_growing" or "mixed_hardware".
type Warning = report.Warning

// Metrics is a line of metrics.jsonl: Recipe, Seed, Step (from 1), Loss, Rate, GradNorm, and ValLoss or nil.
type Metrics = report.Metrics

// Cast is a line of telemetry.jsonl. Its fields are those of autograd.CastStats, and NotFinite.
type Cast = report.Cast

// Fact is a Name and a Value, for the page.
type Fact = report.Fact

// Number is a float64 that is NaN if the figure is missing, and then null in JSON.
type Number = report.Number

// Status is how a run ended.
type Status = report.Status

// The ways in which a run ends. Only [Train] stops one.
const (
	Finished    = report.Finished
	Diverged    = report.Diverged
	Interrupted = report.Interrupted
	Stopped     = report.Stopped
)
