package command

import (
	"context"
	"fmt"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/progress"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/study"
)

// startRun builds a new copy of the model for a job. Once the trainer is closed, its weights are on the host.
func (s *experiment) startRun(ctx context.Context, job study.Job, settings trainer.Settings) (*model.Model, study.Trainer, error) {
	// Only now has the folder passed too.
	if s.bar == nil {
		s.announce(s.console, s.training.Context())
		s.console.sayf("data:   %s", s.describeData())
	}
	s.bar = progress.New(s.console.Err, fmt.Sprintf("%s, seed %d", job.Plan, job.Seed), settings.Steps)
	m, err := s.source.Build(model.BuildOptions{Device: job.Device, Seed: job.Seed})
	if err != nil {
		return nil, study.Trainer{}, err
	}
	settings.Seed, settings.Telemetry = job.Seed, job.Telemetry
	t, err := trainer.Resume(m, s.training, settings, job.Checkpoint, job.Done)
	if err != nil {
		if job.Checkpoint != nil {
			err = fmt.Errorf("resuming from its checkpoint: %w", err)
		}
		return nil, study.Trainer{}, err
	}
	return m, study.Trainer{
		Rate: settings.Rate, Solver: string(settings.Solver), Optimizer: settings.Level.String(),
		GEMMs:   describeGEMMs(job.Device, job.Plan, m.Config(), settings.Steps),
		Compile: t.Compile,
		Step: func(int) (study.Step, error) {
			step, err := t.Step()
			return study.Step{Loss: step.Loss, Rate: step.Rate, GradNorm: step.GradNorm}, err
		},
		Validate: func(ctx context.Context) (float64, error) { return t.Evaluate(ctx, s.heldOut) },
		Snapshot: func() ([]checkpoint.Tensor, map[string]string, error) {
			s.noteSignal(ctx)
			return t.Snapshot()
		},
		Close: func() error {
			s.noteSignal(ctx)
			s.bar.Clear()
			if err := t.Close(); err != nil {
				return err
			}
			return s.compareWeights(m)
		},
	}, nil
}

// noteSignal is for where the ranks have just met, and so have all heard of any.
func (s *setup) noteSignal(ctx context.Context) {
	select {
	case <-ctx.Done():
		s.stopping.Store(true)
	default:
	}
}
