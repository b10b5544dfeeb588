package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/model"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/optim"
)

// run trains a new copy of the model, and returns it with its weights on the host.
// To diverge or be interrupted is no error here, but the result's status.
func (s *study) run(ctx context.Context, settings trainer.Settings) (m *model.GPT, result report.Run, err error) {
	// The device is opened again for each run, so that its peak memory is that run's.
	device, err := autograd.Open(s.device.Name())
	if err != nil {
		return nil, result, err
	}
	defer func() { err = errors.Join(err, device.Close()) }()
	if m, err = s.source.Build(device, settings.Seed); err != nil {
		return nil, result, err
	}
	t, err := trainer.New(m, s.training, settings)
	if err != nil {
		return nil, result, err
	}
	log := newRunLog(s, settings)
	err = s.loop(ctx, t, settings.Steps, log)
	result = log.finish(device.Memory().Peak)
	switch {
	case errors.Is(err, optim.ErrDiverged):
		result.Status, result.Error, err = report.Diverged, err.Error(), nil
	case errors.Is(err, context.Canceled):
		result.Status, err = report.Interrupted, nil
	}
	return m, result, errors.Join(err, t.Close())
}

// loop is the training loop. Every step that ran is recorded, whatever ends the run.
func (s *study) loop(ctx context.Context, t *trainer.Trainer, steps int, log *runLog) error {
	for range steps {
		if err := ctx.Err(); err != nil {
			return err
		}
		step, err := t.Step()
		if err != nil && !errors.Is(err, optim.ErrDiverged) {
			return err
		}
		var valLoss *report.Number
		if err == nil && (step.Number == steps || s.evalEvery > 0 && step.Number%s.evalEvery == 0) {
			var loss float64
			if loss, err = t.Evaluate(ctx, s.heldOut); err == nil {
				valLoss = new(report.Number(loss))
			}
		}
		if err := cmp.Or(log.record(step, valLoss), err); err != nil {
			return err
		}
	}
	// A run can be lost in fewer steps than the solver waits for.
	if math.IsNaN(float64(log.result.ValLoss)) {
		return fmt.Errorf("%w: the last validation met NaN or Inf; lower the learning rate, or use more precision", optim.ErrDiverged)
	}
	return nil
}

// runLog sends each step to the metrics, the progress bar and the run's result.
type runLog struct {
	result   report.Run
	times    []time.Duration
	folder   *report.Folder
	progress *report.Progress
}

func newRunLog(s *study, settings trainer.Settings) *runLog {
	none := report.Missing()
	return &runLog{
		result: report.Run{
			Recipe: settings.Plan.String(), Optimizer: settings.Level.String(), Seed: settings.Seed,
			Status: report.Finished, FirstLoss: none, Loss: none, ValLoss: none,
		},
		folder:   s.folder,
		progress: report.NewProgress(s.console.Err, fmt.Sprintf("%s, seed %d", settings.Plan, settings.Seed), settings.Steps),
	}
}

func (l *runLog) record(step trainer.Step, valLoss *report.Number) error {
	r := &l.result
	r.Steps, r.Loss, r.ValLoss = step.Number, report.Number(step.Loss), or(valLoss, report.Missing())
	if r.Losses = append(r.Losses, step.Loss); step.Number == 1 {
		r.FirstLoss = r.Loss
	}
	if step.Skipped() {
		r.Skipped++
		l.progress.Say(fmt.Sprintf("warning: step %d met a NaN or an Inf, and was skipped", step.Number))
	} else {
		l.times = append(l.times, step.Took)
	}
	line := report.Metrics{
		Recipe: r.Recipe, Seed: r.Seed, Step: step.Number, Loss: r.Loss,
		Rate: report.Number(step.Rate), GradNorm: report.Number(step.GradNorm), ValLoss: valLoss,
	}
	l.progress.Step(line)
	return l.folder.Record(line)
}

func (l *runLog) finish(peakBytes int64) report.Run {
	l.progress.Clear()
	l.result.MsPerStep, l.result.PeakGiB = report.MedianMs(l.times), report.GiB(peakBytes)
	return l.result
}
