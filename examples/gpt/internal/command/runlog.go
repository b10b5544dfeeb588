package command

import (
	"fmt"
	"math"
	"time"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
)

// runLog sends each step to the metrics, the progress bar and the run's result.
type runLog struct {
	result   report.Run
	times    []time.Duration
	folder   *report.Folder // nil but on rank 0
	progress *report.Progress
}

func newRunLog(s *study, settings trainer.Settings) *runLog {
	none := report.Missing()
	return &runLog{
		result: report.Run{
			Recipe: settings.Plan.String(), Optimizer: settings.Level.String(), Seed: settings.Seed,
			Status: report.Finished, FirstLoss: none, FirstValLoss: none, Loss: none, ValLoss: none,
		},
		folder:   s.folder,
		progress: report.NewProgress(s.console.Err, fmt.Sprintf("%s, seed %d", settings.Plan, settings.Seed), settings.Steps),
	}
}

func (l *runLog) record(step trainer.Step, valLoss *report.Number) error {
	if step.Skipped() {
		l.progress.Say(fmt.Sprintf("warning: step %d met a NaN or an Inf, and was skipped", step.Number))
	} else {
		l.times = append(l.times, step.Took)
	}
	line := l.add(report.Metrics{
		Step: step.Number, Loss: report.Number(step.Loss),
		Rate: report.Number(step.Rate), GradNorm: report.Number(step.GradNorm), ValLoss: valLoss,
	})
	l.progress.Step(line)
	if l.folder == nil {
		return nil
	}
	return l.folder.Record(line)
}

func (l *runLog) recordFirst(valLoss report.Number) {
	l.result.FirstValLoss = valLoss
	l.progress.Say(fmt.Sprintf("before step 1  validation %.4f", valLoss))
}

// replay makes the log, and the metrics, hold an earlier process's steps and no others.
func (l *runLog) replay(lines []report.Metrics) error {
	for _, line := range lines {
		l.add(line)
	}
	if l.folder == nil {
		return nil
	}
	return l.folder.Rewind(l.result.History)
}

// add returns the line with the run's recipe and seed.
func (l *runLog) add(line report.Metrics) report.Metrics {
	r := &l.result
	line.Recipe, line.Seed = r.Recipe, r.Seed
	r.Steps, r.Loss, r.ValLoss = line.Step, line.Loss, or(line.ValLoss, report.Missing())
	if r.History = append(r.History, line); line.Step == 1 {
		r.FirstLoss = r.Loss
	}
	if math.IsNaN(float64(line.Loss)) {
		r.Skipped++
	}
	return line
}

func (l *runLog) addCasts(stats []autograd.CastStats) {
	for _, s := range stats {
		l.result.Casts = append(l.result.Casts, report.Cast{
			Step: s.Step, Layer: s.Layer, Tensor: s.Tensor, Format: s.Format.String(), Amax: report.Number(s.Amax), Scale: report.Number(s.Scale),
			Flushed: report.Number(s.Flushed), Saturated: report.Number(s.Saturated), SNR: report.Number(s.SNR),
		})
	}
}

func (l *runLog) finish(peakBytes int64) report.Run {
	l.progress.Clear()
	l.result.MsPerStep, l.result.PeakGiB = report.MedianMs(l.times), report.GiB(peakBytes)
	return l.result
}
