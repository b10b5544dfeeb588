package study

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/study/internal/report"
)

// saveInterval is the most work that a crash costs without Options.SaveEvery.
const saveInterval = 5 * time.Minute

// runner takes one run through the steps that this process does.
type runner struct {
	*session
	job Job
	log *runLog
	// from is how far the run had come, if it goes on.
	from      *progress
	stopAfter int
	// write saves a checkpoint on rank 0: now and then, and where savesAt says so of the run's end. It may be nil.
	write   func(progress, []checkpoint.Tensor, map[string]string) error
	savesAt func(Status) bool

	trainer Trainer
	saved   time.Time
}

// run returns the run as far as it came. To diverge or be interrupted is no error here, but its status.
func (r *runner) run(ctx context.Context) (_ Run, err error) {
	defer func() {
		if err != nil {
			r.Group.Abort()
		}
	}()
	if r.job.Device, err = autograd.Open(r.Device); err != nil {
		return Run{}, err
	}
	defer func() { err = errors.Join(err, r.job.Device.Close(), r.log.close()) }()
	if r.job.Plan = r.job.Plan.WithSeed(r.job.Seed); r.TelemetryEvery > 0 {
		r.job.Telemetry = autograd.Telemetry{Every: r.TelemetryEvery, Report: r.log.addCasts}
	}
	if r.from != nil {
		r.job.Done = len(r.from.History)
	}
	if r.trainer, err = r.Start(r.job); err != nil {
		return Run{}, err
	}
	if err = r.trainer.check(r.job.Plan, r.Steps); err == nil {
		err = r.train(ctx)
	}
	return r.log.result, r.closeTrainer(err)
}

func (r *runner) train(ctx context.Context) error {
	if r.trainer.Snapshot == nil {
		r.write = nil
	}
	r.log.describe(r.job, r.trainer)
	r.saved = time.Now()
	err := r.loop(ctx)
	result := &r.log.result
	switch {
	case errors.Is(err, optim.ErrDiverged):
		result.Status, result.Error = Diverged, err.Error()
	case errors.Is(err, context.Canceled):
		result.Status = Interrupted
	case err != nil:
		return err
	}
	r.log.measure(r.job.Device)
	result.Curve = report.CurveOf(result.History)
	if r.write != nil && result.Steps > 0 && r.savesAt(result.Status) {
		return r.save()
	}
	return nil
}

// closeTrainer first gives up on the other ranks after a failure, as Close may wait for them.
func (r *runner) closeTrainer(err error) error {
	if err != nil {
		r.Group.Abort()
	}
	if r.trainer.Close != nil {
		if closeErr := r.trainer.Close(); err == nil || !errors.Is(closeErr, dist.ErrLost) {
			return errors.Join(err, closeErr)
		}
	}
	return err
}

// loop is the training loop. Every step that ran is recorded, whatever ends the run.
func (r *runner) loop(ctx context.Context) error {
	// As in an unbroken run, the latest step's recipes hold until the next step begins.
	if r.trainer.Compile != nil {
		if err := r.trainer.Compile(max(r.job.Done-1, 0)); err != nil {
			return err
		}
	}
	if err := r.catchUp(ctx); err != nil {
		return err
	}
	switches, stop := r.job.Plan.Switches(r.Steps), r.Group.Check(cancelled(ctx))
	for done, last := r.job.Done, min(r.Steps, cmp.Or(r.stopAfter, r.Steps)); done < last; done++ {
		if stop != nil {
			return stop
		}
		if slices.Contains(switches, done) {
			if err := r.trainer.Compile(done); err != nil {
				return err
			}
		}
		start := time.Now()
		step, err := r.trainer.Step(done)
		took := time.Since(start)
		if err != nil && !errors.Is(err, optim.ErrDiverged) {
			return err
		}
		var valLoss *Number
		if err == nil && r.validatesAfter(done+1) {
			valLoss, err = r.validate(ctx)
		}
		unrecorded := r.log.record(step, took, valLoss)
		if !sameOnAllRanks(err) {
			return cmp.Or(unrecorded, err)
		}
		var voteErr error
		stop, voteErr = r.vote(ctx, unrecorded, err == nil && done+1 < last && r.saveIsDue(done+1))
		if err = cmp.Or(voteErr, err); err != nil {
			return err
		}
	}
	return r.end(ctx)
}

// cancelled makes a deadline a cancellation too, which is what ranks agree on.
func cancelled(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Canceled
	}
	return nil
}

// sameOnAllRanks reports whether the other ranks have this outcome too, and go on to vote.
func sameOnAllRanks(err error) bool {
	return err == nil || errors.Is(err, optim.ErrDiverged) || errors.Is(err, context.Canceled)
}

// vote has all ranks save, or stop, as a clock or a signal on any one asks.
func (r *runner) vote(ctx context.Context, failure error, saveDue bool) (stop, err error) {
	votes, err := r.anyRank(failure != nil, saveDue, ctx.Err() != nil)
	switch {
	case err != nil:
		return nil, err
	case votes[0]:
		return nil, r.Group.Check(failure)
	case votes[1]:
		err = r.save()
	}
	if votes[2] {
		stop = context.Canceled
	}
	return stop, err
}

func (r *runner) saveIsDue(step int) bool {
	if r.write == nil {
		return false
	} else if r.SaveEvery > 0 {
		return step%r.SaveEvery == 0
	}
	return time.Since(r.saved) >= saveInterval
}

// save has every rank give its part of the snapshot, and rank 0 write it.
func (r *runner) save() error {
	r.log.measure(r.job.Device)
	tensors, metadata, err := r.trainer.Snapshot()
	if err != nil {
		return err
	}
	defer func() { r.saved = time.Now() }()
	return r.onFirstRank(func() error {
		if err := r.write(r.log.progress(), tensors, metadata); err != nil {
			return fmt.Errorf("%w: any earlier checkpoint is still whole; make room for a second beside it, and go on with Options.Resume", err)
		}
		return nil
	})
}

// catchUp brings the log to the checkpoint's step, whose validation an interruption may have cut short.
func (r *runner) catchUp(ctx context.Context) (err error) {
	if r.from == nil {
		return r.validateFirst(ctx)
	}
	if last := &r.from.History[r.job.Done-1]; last.ValLoss == nil && r.validatesAfter(r.job.Done) {
		last.ValLoss, err = r.validate(ctx)
	}
	unrecorded := r.log.replay(*r.from)
	if !sameOnAllRanks(err) {
		return cmp.Or(unrecorded, err)
	}
	return cmp.Or(r.Group.Check(unrecorded), err)
}

// validateFirst measures a loaded model before it is tuned. Like end's, that loss stays out of the metrics.
func (r *runner) validateFirst(ctx context.Context) error {
	if !r.Pretrained {
		return nil
	}
	loss, err := r.validate(ctx)
	if err == nil {
		r.log.result.FirstValLoss = *loss
		r.log.say("before step 1  validation %.4f", *loss)
	}
	return err
}

// end gives a run that stops early a validation loss too. That one stays out of the
// metrics, which are the same wherever a run stops.
func (r *runner) end(ctx context.Context) error {
	result := &r.log.result
	if result.Steps < r.Steps {
		result.Status = Stopped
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
	return step == r.Steps || r.EvalEvery > 0 && step%r.EvalEvery == 0
}

func (r *runner) validate(ctx context.Context) (*Number, error) {
	loss, err := r.trainer.Validate(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = cmp.Or(cancelled(ctx), err)
	}
	if err != nil {
		return nil, err
	}
	return new(report.NumberOf(loss)), nil
}
