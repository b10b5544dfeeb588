package command

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
)

// findCheckpoint settles --out. It returns no checkpoint for a run that died before its first.
func (c *Train) findCheckpoint() (*resume.Checkpoint, error) {
	if c.Out == "" {
		if c.Out = latestFolder("train"); c.Out == "" {
			return nil, fmt.Errorf("there is no run in %s to resume: give --out its folder, or leave out --resume", runsFolder)
		}
	}
	from, err := resume.Open(filepath.Join(c.Out, resume.FileName))
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return from, err
	case holds(c.Out, metricsFile):
		return nil, nil
	}
	return nil, fmt.Errorf("%q has no %s to resume from: give --out the folder of an earlier train, or leave out --resume", c.Out, resume.FileName)
}

// adoptCheckpoint takes over what the run began with, which this command's ranks may not give.
func (t *training) adoptCheckpoint() error {
	first, err := t.adoptBatch(t.from, &t.run)
	if err != nil {
		return err
	}
	t.state.Settings, t.state.Ranks, t.state.BeganInVersion1 = t.identity(first), t.from.Ranks, t.from.BeganInVersion1
	if t.keepsOwnHistories(t.run, len(t.from.History)) {
		t.notify("with reduce-amax=off, only rank 0's amax histories were saved, so scales will differ from those of an unbroken run")
	}
	return nil
}

// checkCheckpoint makes sure that it is this run's. The folder must be taken, so that no other command saves one meanwhile.
func (t *training) checkCheckpoint() error {
	from, stopAfter := t.from, t.flags.StopAfter
	if from.Replaced() {
		return fmt.Errorf("another command has saved %s since this one began: try again", from.Path)
	}
	if err := from.Check(t.state.Settings); err != nil {
		return err
	}
	if stopAfter != nil && *stopAfter < len(from.History) {
		return fmt.Errorf("--stop-after is %d, but %s is already at step %d: give a later step, or none", *stopAfter, from.Path, len(from.History))
	}
	t.notify("resuming after step %d, from %s", len(from.History), from.Path)
	if from.Device != t.state.Device {
		t.notify("it was saved on %.80q, so the last bits may differ from those of an unbroken run", from.Device)
	}
	if from.BeganInVersion1 && t.pretrained() {
		t.notify("format version 1 kept no record of the first weights, so nothing shows that the run began from %s", t.source.Name)
	}
	return nil
}
