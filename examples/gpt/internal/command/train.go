package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
)

// RecipeFlag is the recipe of a command that takes one.
type RecipeFlag struct {
	Recipe string `help:"NAME[:key=value...]. Names: ${recipes}." default:"fp8"`
}

// Train trains one recipe, and saves the model.
type Train struct {
	RecipeFlag
	RunFlags
	SaveEvery *int `help:"Save a checkpoint every N steps. Default: every five minutes. One is also saved at the end." placeholder:"N"`
	StopAfter *int `help:"Save and stop at step N of the schedule." placeholder:"N"`
	Resume    bool `help:"Go on from the checkpoint in --out, or in the latest runs/train-N."`
}

// Run runs the command.
func (c *Train) Run(ctx context.Context, console *Console) (err error) {
	if err := cmp.Or(within("--save-every", or(c.SaveEvery, 1), 1, mostSteps), within("--stop-after", or(c.StopAfter, 1), 1, mostSteps)); err != nil {
		return err
	}
	part := leg{stopAfter: or(c.StopAfter, 0)}
	if c.Resume {
		if part.from, err = c.findCheckpoint(); err != nil {
			return err
		}
	}
	if part.from != nil {
		defer part.from.Close()
	}
	s, err := newStudy(ctx, console, c.RunFlags, []string{c.Recipe}, part.from)
	if err != nil {
		return err
	}
	defer func() { err = s.close(err) }()
	settings, err := s.settingsFor(s.plans[0])
	if err != nil {
		return err
	}
	state, resumed := resume.State{Settings: s.identity(settings), Ranks: s.group.Size(), Device: s.device.Model()}, 0
	if part.from != nil {
		first, err := s.adoptBatch(part.from, &settings)
		if err != nil {
			return err
		}
		state.Settings, state.Ranks, resumed = s.identity(first), part.from.Ranks, len(part.from.History)
		state.BeganInVersion1 = part.from.BeganInVersion1
		if s.keepsOwnHistories(settings, resumed) {
			s.notify("with reduce-amax=off, only rank 0's amax histories were saved, so scales will differ from those of an unbroken run")
		}
	}
	if err := s.start(settings, setting("resume", fmt.Sprint("at step ", resumed)), setting("stop-after", part.stopAfter), setting("save-every", or(c.SaveEvery, 0))); err != nil {
		return err
	}
	if err := s.onFirstRank(func() error { return c.openFolder(s, part.from, state, settings) }); errors.Is(err, errOccupied) {
		return fmt.Errorf("%w, or --resume to go on with a run", err)
	} else if err != nil {
		return err
	}
	s.announce()
	part.saver = &saver{state: state, every: or(c.SaveEvery, 0), last: time.Now()}
	m, run, err := s.run(ctx, settings, part)
	if err != nil {
		return err
	}
	if s.phase = done; s.group.Rank() > 0 {
		return nil
	}
	if run.Status != report.Diverged && run.Steps > 0 {
		if err := m.Save(s.folder.Path, s.saveOptions()); err != nil {
			return fmt.Errorf("%w: the checkpoint is saved; make room, and --resume writes the model", err)
		}
		if run.Status != report.Finished {
			console.sayf("Step %d of %d is saved: the same command goes on with --resume.", run.Steps, settings.Steps)
		}
	}
	return s.conclude(struct {
		studySubject
		report.Run
	}{s.subject(), run}, []report.Run{run}, extras{save: func() error { return s.folder.WriteEvents(run) }})
}

func (c *Train) openFolder(s *study, from *resume.Checkpoint, state resume.State, settings trainer.Settings) error {
	if c.Resume {
		return c.reopenFolder(s, from, state, settings)
	}
	return s.beginFolder(originOf("train", state.Settings), c.RunFlags, trainFiles...)
}
