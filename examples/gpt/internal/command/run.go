package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/optim"
)

// leg is the part of a run that one process does. The zero leg is all of it, unsaved.
type leg struct {
	from      *resume.Checkpoint
	stopAfter int
	saver     *saver
}

// runner is a run under way.
type runner struct {
	*study
	leg
	steps   int
	trainer *trainer.Trainer
	log     *runLog
}

// run trains a new copy of the model, and returns it with its weights on the host.
// To diverge or be interrupted is no error here, but the result's status.
func (s *study) run(ctx context.Context, settings trainer.Settings, part leg) (m *model.Model, result report.Run, err error) {
	// The device is opened again for each run, so that its peak memory is that run's.
	device, err := autograd.Open(s.device.Name())
	if err != nil {
		return nil, result, err
	}
	defer func() { err = errors.Join(err, device.Close()) }()
	if m, err = s.source.Build(model.BuildOptions{Device: device, Seed: settings.Seed}); err != nil {
		return nil, result, err
	}
	r := runner{study: s, leg: part, steps: settings.Steps}
	if settings.Telemetry.Every > 0 {
		settings.Telemetry.Report = func(stats []autograd.CastStats) { r.log.addCasts(stats) }
	}
	if r.from == nil {
		r.trainer, err = trainer.New(m, s.training, settings)
	} else if r.trainer, err = trainer.Resume(m, s.training, settings, r.from.File, len(r.from.History)); err != nil {
		err = fmt.Errorf("resuming from %s: %w", r.from.Path, err)
	}
	if err != nil {
		return nil, result, err
	}
	r.log = newRunLog(s, settings)
	sent := s.group.Sent()
	err = r.loop(ctx)
	result = r.log.finish(device.Memory().Peak)
	result.SentBytes = s.group.Sent() - sent
	switch {
	case errors.Is(err, optim.ErrDiverged):
		result.Status, result.Error, err = report.Diverged, err.Error(), nil
	case errors.Is(err, context.Canceled):
		result.Status, err = report.Interrupted, nil
		s.stopping.Store(true)
	}
	if err == nil && r.saver != nil && result.Status != report.Diverged && result.Steps > 0 {
		err = r.save()
	}
	if err = s.closeTrainer(r.trainer, err); err == nil {
		err = s.compareWeights(m)
	}
	return m, result, err
}

// loop is the training loop. Every step that ran is recorded, whatever ends the run.
func (r *runner) loop(ctx context.Context) error {
	if err := r.catchUp(ctx); err != nil {
		return err
	}
	stop := r.group.Check(ctx.Err())
	for last := min(r.steps, cmp.Or(r.stopAfter, r.steps)); r.log.result.Steps < last; {
		if stop != nil {
			return stop
		}
		step, err := r.trainer.Step()
		if err != nil && !errors.Is(err, optim.ErrDiverged) {
			return err
		}
		var valLoss *report.Number
		if err == nil && r.validatesAfter(step.Number) {
			valLoss, err = r.validate(ctx)
		}
		unrecorded := r.log.record(step, valLoss)
		if !sameOnAllRanks(err) {
			return cmp.Or(unrecorded, err)
		}
		next, voteErr := r.vote(ctx, unrecorded, r.saver != nil && step.Number < last && r.saver.due(step.Number))
		if err = cmp.Or(voteErr, err); err == nil && next.save {
			err = r.save()
		}
		if stop = next.stop; err != nil {
			return err
		}
	}
	return r.end(ctx)
}

// sameOnAllRanks reports whether the other ranks have this outcome too, and go on to vote.
func sameOnAllRanks(err error) bool {
	return err == nil || errors.Is(err, optim.ErrDiverged) || errors.Is(err, context.Canceled)
}

// decision is what all ranks do next, as a signal or a clock on any one asks.
type decision struct {
	save bool
	stop error
}

// vote takes one exchange, unless a rank has failed.
func (r *runner) vote(ctx context.Context, failure error, saveDue bool) (d decision, err error) {
	votes := make([]float64, 3)
	for i, yes := range []bool{failure != nil, saveDue, ctx.Err() != nil} {
		if yes {
			votes[i] = 1
		}
	}
	if err := r.group.Sum(votes); err != nil {
		return d, err
	}
	if votes[0] > 0 {
		return d, r.group.Check(failure)
	}
	if d.save = votes[1] > 0; votes[2] > 0 {
		d.stop = context.Canceled
	}
	return d, nil
}

// catchUp brings the log to the checkpoint's step, whose validation an interruption may have cut short.
func (r *runner) catchUp(ctx context.Context) (err error) {
	if r.from == nil {
		return r.validateFirst(ctx)
	}
	r.log.result.FirstValLoss = r.from.FirstValLoss
	lines := r.from.History
	if last := &lines[len(lines)-1]; last.ValLoss == nil && r.validatesAfter(last.Step) {
		last.ValLoss, err = r.validate(ctx)
	}
	unrecorded := r.log.replay(lines)
	if !sameOnAllRanks(err) {
		return cmp.Or(unrecorded, err)
	}
	return cmp.Or(r.group.Check(unrecorded), err)
}

// validateFirst measures a loaded model before it is tuned. Like end's, that loss stays out of the metrics.
func (r *runner) validateFirst(ctx context.Context) error {
	if !r.pretrained() {
		return nil
	}
	loss, err := r.validate(ctx)
	if err == nil {
		r.log.recordFirst(*loss)
	}
	return err
}

// end gives a run that stops early a validation loss too. That one stays out of the
// metrics, which are the same wherever a run stops.
func (r *runner) end(ctx context.Context) error {
	result := &r.log.result
	if result.Steps < r.steps {
		result.Status = report.Stopped
	}
	if !r.validatesAfter(result.Steps) {
		loss, err := r.validate(ctx)
		if err != nil {
			return err
		}
		result.ValLoss = *loss
	}
	// A run can be lost in fewer steps than the solver waits for.
	if math.IsNaN(float64(result.ValLoss)) {
		return fmt.Errorf("%w: the last validation met NaN or Inf; lower the learning rate, or use more precision", optim.ErrDiverged)
	}
	return nil
}

func (r *runner) validatesAfter(step int) bool {
	return step == r.steps || r.evalEvery > 0 && step%r.evalEvery == 0
}

func (r *runner) validate(ctx context.Context) (*report.Number, error) {
	loss, err := r.trainer.Evaluate(ctx, r.heldOut)
	if err != nil {
		return nil, err
	}
	return new(report.Number(loss)), nil
}
