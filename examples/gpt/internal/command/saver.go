package command

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
)

// saveInterval is the most work that a crash costs without --save-every.
const saveInterval = 5 * time.Minute

// saver writes a run's checkpoints.
type saver struct {
	state resume.State
	every int // steps, or 0 to go by the clock
	last  time.Time
}

func (s *saver) due(step int) bool {
	if s.every > 0 {
		return step%s.every == 0
	}
	return time.Since(s.last) >= saveInterval
}

// save has every rank give its part of the snapshot, and rank 0 write it.
func (r *runner) save() error {
	tensors, metadata, err := r.trainer.Snapshot()
	if err != nil {
		return err
	}
	s := r.saver
	defer func() { s.last = time.Now() }()
	s.state.History, s.state.FirstValLoss = r.log.result.History, r.log.result.FirstValLoss
	return r.onFirstRank(func() error {
		if err := resume.Write(filepath.Join(r.folder.Path, resume.FileName), s.state, tensors, metadata); err != nil {
			return fmt.Errorf("%w: any earlier checkpoint is still whole; make room for a second beside it, and go on with --resume", err)
		}
		return nil
	})
}
