package study

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/study/internal/folder"
)

// TrainOptions are for a single run, whose checkpoint and model the program keeps itself.
type TrainOptions struct {
	// StopAfter ends the run at that step of its schedule, as [Stopped].
	StopAfter int
	// Save writes a checkpoint of the run so far, with what Trainer.Snapshot gave. It is called
	// as Options.SaveEvery says, and at the end of a run that has not diverged.
	Save func(run Run, tensors []checkpoint.Tensor, metadata map[string]string) error
	// From has the History, Casts and FirstValLoss that Save was given, for Options.Resume.
	// Options.Start restores the rest: Job.Checkpoint is nil. Without From, the run begins again.
	From *Run
	// Finish is called once the Trainer is closed, while the folder is still this run's.
	Finish func(Run) error
}

// Train is [Compare] for one recipe and one seed. It writes the run's metrics, events and plots,
// and its report has no summary. With ranks, only rank 0 calls Save and Finish.
func Train(ctx context.Context, options Options, single TrainOptions) (_ *Report, err error) {
	switch {
	case len(options.Recipes) != 1 || options.Seeds > 1:
		return nil, errors.New("a single run takes one of Options.Recipes, and one seed")
	case single.From != nil && (!options.Resume || len(single.From.History) < 1 || len(single.From.History) > options.Steps):
		return nil, errors.New("TrainOptions.From needs Options.Resume, and a History of 1 to Options.Steps steps")
	}
	s, err := newSession(options)
	if err != nil {
		return nil, err
	}
	defer func() { err = s.close(err) }()
	t := training{s, single, s.settingsWith(map[string]any{"study.steps": s.Steps, "study.seed": s.Seed, "study.recipe": s.plans[0].ID()})}
	if err := s.open(t.admit); err != nil {
		return nil, err
	}
	run, err := t.runner().run(ctx)
	if err != nil {
		return nil, err
	} else if run.Steps == 0 {
		return nil, ErrInterrupted
	}
	// The other ranks have no more to do, and a model may take longer to save than they would wait.
	if s.Group.Rank() > 0 {
		return nil, s.interruption(run)
	}
	result := newRunsReport(s.Folder, folder.Study{About: s.about(), Baseline: defaultBaseline, Details: s.details}, []Run{run})
	if t.Finish != nil {
		err = t.Finish(run)
	}
	if err == nil && s.folder != nil {
		err = cmp.Or(s.folder.EndCurves(run), result.savePlots(s.folder))
	}
	return result, cmp.Or(err, s.interruption(run))
}

// training is a call of Train.
type training struct {
	*session
	TrainOptions
	settings map[string]string
}

func (t training) runner() *runner {
	r := &runner{session: t.session, job: Job{Plan: t.plans[0], Seed: t.Seed}, log: t.newLog(t.plans[0].String(), t.Seed, t.begin), stopAfter: t.StopAfter}
	if t.From != nil {
		r.from = &progress{History: slices.Clone(t.From.History), Casts: t.From.Casts, FirstValLoss: t.From.FirstValLoss}
	}
	if t.Save != nil {
		r.savesAt = func(status Status) bool { return status != Diverged }
		r.write = func(_ progress, tensors []checkpoint.Tensor, metadata map[string]string) error {
			return t.Save(r.log.result, tensors, metadata)
		}
	}
	return r
}

// admit makes sure that the folder holds no run, or this one. A checkpoint's own settings are for the program to check.
func (t training) admit() error {
	switch {
	case t.folder == nil:
		return nil
	case !t.Resume:
		return t.refuseOccupant(t.Files...)
	case t.folder.HasStudy():
		return fmt.Errorf("%q holds the metrics of compared runs, which this one would wipe: give Options.Folder the folder of a single run", t.Folder)
	}
	origin, err := t.folder.Origin()
	if err != nil {
		return err
	}
	if origin == nil {
		if line, found := t.folder.OtherRun(t.plans[0].String(), t.Seed); found {
			return fmt.Errorf("%q holds metrics of %s with seed %d, which this run would wipe: repeat that run's settings, or move its metrics away", t.Folder, line.Recipe, line.Seed)
		}
	}
	switch result := t.folder.Result(t.Files...); {
	case t.From != nil:
		return nil
	case result != "":
		return fmt.Errorf("%q holds %s, but has no checkpoint to resume from: pass Options.Overwrite in place of Options.Resume", t.Folder, result)
	case origin != nil && differences(origin, t.settings) != "":
		return fmt.Errorf("%q holds the start of another run: %s: repeat its settings, or pass Options.Overwrite in place of Options.Resume", t.Folder, differences(origin, t.settings))
	}
	t.notify("notice: the run in %s ended before its first checkpoint, so it starts again", t.Folder)
	return nil
}

func (t training) begin(run Run) error {
	if t.Overwrite {
		if err := t.folder.Clear(t.Files...); err != nil {
			return err
		}
	}
	origin, _ := t.folder.Origin() // admit has read it
	if err := cmp.Or(t.folder.SetCurves([]Run{{History: run.History}}), t.folder.RemoveOtherEvents(run)); err != nil || origin != nil {
		return err
	}
	return t.folder.WriteOrigin(t.settings)
}
