package command

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/study"
)

// RecipeFlag is the recipe of a command that takes one.
type RecipeFlag struct {
	Recipe string `help:"NAME[:key=value...] or @FILE.json. Names: ${recipes}." default:"fp8"`
}

// Train trains one recipe, and saves the model.
type Train struct {
	RecipeFlag
	RunFlags
	StopAfter *int `help:"Save and stop at step N of the schedule." placeholder:"N"`
}

// Run runs the command.
func (c *Train) Run(ctx context.Context, console *Console) (err error) {
	if err := within("--stop-after", or(c.StopAfter, 1), 1, mostSteps); err != nil {
		return err
	}
	var from *resume.Checkpoint
	if c.Resume {
		if from, err = c.findCheckpoint(); err != nil {
			return err
		}
	}
	if from != nil {
		defer from.Close()
	}
	s, err := newExperiment(ctx, console, c.RunFlags, []string{c.Recipe}, from)
	if err != nil {
		return err
	}
	defer func() { err = s.close(err) }()
	t := &training{experiment: s, flags: c, from: from}
	options, err := t.prepare()
	if err != nil {
		return err
	}
	options.Start = func(job study.Job) (study.Trainer, error) { return t.startRun(ctx, job) }
	single := study.TrainOptions{StopAfter: or(c.StopAfter, 0), Save: t.saveCheckpoint, Finish: t.saveModel}
	if from != nil {
		single.From = &study.Run{History: from.History, FirstValLoss: from.FirstValLoss}
	}
	report, err := study.Train(ctx, options, single)
	if report == nil {
		return s.conclude(nil, nil, nil, err)
	}
	return s.conclude(report, struct {
		experimentSubject
		Out string `json:"out"`
		study.Run
	}{s.subject(), report.Folder, report.Runs[0]}, report.Runs, err)
}

// training is the run of a Train.
type training struct {
	*experiment
	flags *Train
	// from is nil for a new run.
	from   *resume.Checkpoint
	run    trainer.Settings
	state  resume.State
	folder string
	model  *model.Model
}

// prepare settles the run's settings, and has the ranks agree on them.
func (t *training) prepare() (options study.Options, err error) {
	if t.run, err = t.settingsFor(t.plans[0]); err != nil {
		return options, err
	}
	resumed := 0
	if t.state = (resume.State{Settings: t.identity(t.run), Ranks: t.group.Size(), Device: t.device.Model()}); t.from != nil {
		if err := t.adoptCheckpoint(); err != nil {
			return options, err
		}
		resumed = len(t.from.History)
	}
	if err := t.checkSourceIsSafe(); err != nil {
		return options, err
	}
	if err := t.start(t.run, t.flags.RunFlags, setting("resume-step", resumed), setting("stop-after", or(t.flags.StopAfter, 0))); err != nil {
		return options, err
	}
	options, err = t.options("train", t.flags.RunFlags, t.state.Settings)
	options.Files, t.folder = t.trainFilesIn(t.flags.Out), options.Folder
	return options, err
}

func (t *training) checkSourceIsSafe() error {
	switch out := t.flags.Out; {
	case t.flags.Resume || !t.modelIsIn(out):
	case t.flags.Overwrite:
		t.notify("the trained model will replace the source model in %s", out)
	default:
		return fmt.Errorf("%q is the --model folder, so training would replace the source model: choose another --out, or pass --overwrite, or --resume to go on with a run", out)
	}
	return nil
}

func (t *training) startRun(ctx context.Context, job study.Job) (run study.Trainer, err error) {
	if t.from != nil {
		if err := t.onFirstRank(t.checkCheckpoint); err != nil {
			return run, err
		}
		job.Checkpoint = t.from.File
	}
	t.model, run, err = t.experiment.startRun(ctx, job, t.run)
	return run, err
}

func (t *training) saveCheckpoint(run study.Run, tensors []checkpoint.Tensor, metadata map[string]string) error {
	t.state.History, t.state.FirstValLoss = run.History, run.FirstValLoss
	return resume.Write(filepath.Join(t.folder, resume.FileName), t.state, tensors, metadata)
}

func (t *training) saveModel(run study.Run) error {
	if t.phase = done; run.Status == study.Diverged {
		return nil
	}
	if err := t.model.Save(t.folder, t.saveOptions()); err != nil {
		return fmt.Errorf("%w: the checkpoint is saved; make room, and --resume writes the model", err)
	}
	if run.Status == study.Stopped {
		t.console.sayf("Step %d of %d is saved: the same command goes on with --resume.", run.Steps, t.run.Steps)
	}
	return nil
}
