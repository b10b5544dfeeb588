package command

import (
	"fmt"
	"time"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
)

// saveInterval is the most work that a crash costs without --save-every.
const saveInterval = 5 * time.Minute

// saver writes a run's checkpoints.
type saver struct {
	path  string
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

func (s *saver) save(t *trainer.Trainer, history []report.Metrics) error {
	tensors, metadata, err := t.Snapshot()
	if err != nil {
		return err
	}
	s.state.History = history
	if err := resume.Write(s.path, s.state, tensors, metadata); err != nil {
		return fmt.Errorf("%w: any earlier checkpoint is still whole; make room for a second beside it, and go on with --resume", err)
	}
	s.last = time.Now()
	return nil
}

// identity lists all that decides a run's bits, but for the device. The other flags
// may change when it is resumed, and its files may move.
func (s *study) identity(settings trainer.Settings) (all []resume.Setting) {
	add := func(flag string, value any) { all = append(all, resume.Setting{Flag: flag, Value: fmt.Sprint(value)}) }
	if c := s.source.Config; s.source.Pretrained {
		add("model", fmt.Sprintf("a folder with layer_norm_epsilon %v", c.Epsilon))
	} else {
		add("model", "a size")
	}
	for _, side := range s.source.Config.Sides() {
		add(side.Flag, *side.Size)
	}
	add("recipe", settings.Plan)
	add("optimizer", settings.Level)
	add("seed", settings.Seed)
	add("steps", settings.Steps)
	add("batch", settings.Batch)
	add("accumulate", settings.Accumulate)
	add("lr", settings.Rate)
	add("warmup", settings.Warmup)
	add("weight-decay", settings.WeightDecay)
	add("clip", settings.Clip)
	add("data", s.corpus.Fingerprint)
	if s.validation == nil {
		add("val-data", "none")
	} else {
		add("val-data", s.validation.Fingerprint)
	}
	return all
}
