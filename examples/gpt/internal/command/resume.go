package command

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
)

// findCheckpoint settles --out. It returns no checkpoint for a run that died before its first.
func (c *Train) findCheckpoint() (*resume.Checkpoint, error) {
	if c.Out == "" {
		if c.Out = report.LatestFolder(filepath.Join(runsFolder, "train")); c.Out == "" {
			return nil, fmt.Errorf("there is no run in %s to resume: give --out its folder, or leave out --resume", runsFolder)
		}
	}
	from, err := resume.Open(filepath.Join(c.Out, resume.FileName))
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return from, err
	case report.HasMetricsFile(c.Out):
		return nil, nil
	}
	return nil, c.errNoCheckpoint()
}

func (c *Train) errNoCheckpoint() error {
	return fmt.Errorf("%q has no %s to resume from: give --out the folder of an earlier train, or leave out --resume", c.Out, resume.FileName)
}

// reopenFolder takes the folder of the run that goes on, once it is sure that the run is this one.
func (c *Train) reopenFolder(s *study, from *resume.Checkpoint, state resume.State, settings trainer.Settings) error {
	if err := s.openFolder("train", c.Out); err != nil {
		return err
	}
	origin, err := s.folder.Origin()
	switch {
	case err != nil:
		return err
	case origin.Command != "" && origin.Command != "train":
		return fmt.Errorf("%q holds the metrics of %s, which train would wipe: give --out the folder of an earlier train", c.Out, origin.Command)
	case from == nil:
		err = c.startAgain(s, origin, state)
	default:
		err = c.goOn(s, from, state)
	}
	if err != nil || origin.Command != "" {
		return err
	}
	if line, found := s.folder.OtherRun(settings.Plan.String(), settings.Seed); found {
		return fmt.Errorf("%q holds metrics of %s with seed %d, which this run would wipe: repeat that run's flags, or move its metrics away",
			c.Out, line.Recipe, line.Seed)
	}
	return nil
}

// startAgain is for a run that wrote nothing but metrics.
func (c *Train) startAgain(s *study, origin report.Origin, state resume.State) error {
	own := trainFiles
	if s.modelIsIn(c.Out) && origin.Command != "" {
		own = []string{resume.FileName}
	}
	if s.folder.Result(own...) != "" {
		return c.errNoCheckpoint()
	}
	if origin.Command != "" {
		if err := resume.Compare(origin.Settings, state.Settings); err != nil {
			return fmt.Errorf("%q holds the start of another run: %w: repeat the first command's flags, or pass --overwrite in place of --resume", c.Out, err)
		}
	}
	s.notify("the run in %s ended before its first checkpoint, so it starts again", c.Out)
	s.folder.Begin(originOf("train", state.Settings))
	return nil
}

func (c *Train) goOn(s *study, from *resume.Checkpoint, state resume.State) error {
	if from.Replaced() {
		return fmt.Errorf("another command has saved %s since this one began: try again", from.Path)
	}
	if err := from.Check(state.Settings); err != nil {
		return err
	}
	if c.StopAfter != nil && *c.StopAfter < len(from.History) {
		return fmt.Errorf("--stop-after is %d, but %s is already at step %d: give a later step, or none", *c.StopAfter, from.Path, len(from.History))
	}
	s.notify("resuming after step %d, from %s", len(from.History), from.Path)
	if from.Device != state.Device {
		s.notify("it was saved on %.80q, so the last bits may differ from those of an unbroken run", from.Device)
	}
	if from.BeganInVersion1 && s.pretrained() {
		s.notify("format version 1 kept no record of the first weights, so nothing shows that the run began from %s", s.source.Name)
	}
	s.folder.Continue(originOf("train", state.Settings))
	return nil
}
