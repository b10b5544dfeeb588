package study_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/study"
)

// scripted is a study of a model whose loss is a formula. steps has every step that it took.
type scripted struct {
	study.Options
	steps []int
	// edit may change each run's trainer.
	edit func(study.Job, *study.Trainer)
}

func newScripted(t *testing.T, recipes ...string) *scripted {
	s := &scripted{edit: func(study.Job, *study.Trainer) {}}
	s.Options = study.Options{Steps: 4, Recipes: recipes, Device: "cpu", Folder: t.TempDir()}
	s.Start = func(job study.Job) (study.Trainer, error) {
		trainer := study.Trainer{
			Step: func(step int) (study.Step, error) {
				s.steps = append(s.steps, step)
				return study.Step{Loss: 1 / float64(step+1)}, nil
			},
			Validate: func(context.Context) (float64, error) { return float64(len(job.Plan.String())), nil },
		}
		s.edit(job, &trainer)
		return trainer, nil
	}
	return s
}

// stopAt runs the study until it has taken so many steps.
func (s *scripted) stopAt(t *testing.T, steps int) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	options := s.Options
	options.OnStep = func(study.Metrics) {
		if len(s.steps) == steps {
			cancel()
		}
	}
	_, err := study.Compare(ctx, options)
	require.ErrorIs(t, err, study.ErrInterrupted)
	s.steps, s.Resume = nil, true
}

func withSnapshot(_ study.Job, trainer *study.Trainer) {
	trainer.Snapshot = func() ([]checkpoint.Tensor, map[string]string, error) { return nil, nil, nil }
}

func TestARunWithoutASnapshotBeginsAgain(t *testing.T) {
	s := newScripted(t, "bf16", "fp8")
	s.stopAt(t, 6)
	report, err := study.Compare(t.Context(), s.Options)
	require.NoError(t, err)
	assert.Equal(t, []int{0, 1, 2, 3}, s.steps)
	assert.Equal(t, []float64{-25}, report.Summary[1].Gaps)
	rebuilt, err := study.Rebuild(s.Folder, study.RebuildOptions{})
	require.NoError(t, err)
	assert.Equal(t, report.Runs[1].History, rebuilt.Runs[1].History)
}

func TestAStoppedRunGoesOnUnlessItsCheckpointIsRemoved(t *testing.T) {
	for _, removed := range []bool{false, true} {
		s := newScripted(t, "fp8")
		s.edit = withSnapshot
		s.stopAt(t, 2)
		want, status := []int{2, 3, 0, 1, 2, 3}, study.Finished
		if removed {
			require.NoError(t, os.RemoveAll(filepath.Join(s.Folder, "checkpoints")))
			want, status = want[2:], study.Interrupted
		}
		s.Recipes = []string{"bf16"}
		report, err := study.Compare(t.Context(), s.Options)
		require.NoError(t, err)
		assert.Equal(t, want, s.steps)
		assert.Equal(t, status, report.Runs[0].Status)
		assert.NoDirExists(t, filepath.Join(s.Folder, "checkpoints"))
	}
}

func TestADamagedCheckpointIsRefusedByName(t *testing.T) {
	s := newScripted(t, "fp8")
	s.edit = withSnapshot
	s.stopAt(t, 2)
	require.NoError(t, os.Truncate(filepath.Join(s.Folder, "checkpoints", "fp8,seed=0.safetensors"), 100))
	for _, s.Recipes = range [][]string{{"fp8"}, {"bf16"}} {
		_, err := study.Compare(t.Context(), s.Options)
		require.ErrorContains(t, err, "fp8,seed=0.safetensors")
		require.ErrorContains(t, err, "remove")
	}
	assert.Empty(t, s.steps)
}

func TestAFailureKeepsTheRunsBeforeIt(t *testing.T) {
	s, failure := newScripted(t, "bf16", "fp4", "fp8"), errors.New("out of data")
	closed := 0
	s.edit = func(job study.Job, trainer *study.Trainer) {
		trainer.Close = func() error { closed++; return nil }
		if err := map[string]error{"fp4": optim.ErrDiverged, "fp8": failure}[job.Plan.String()]; err != nil {
			trainer.Step = func(int) (study.Step, error) { return study.Step{}, err }
		}
	}
	report, err := study.Compare(t.Context(), s.Options)
	require.ErrorIs(t, err, failure)
	assert.Equal(t, 3, closed)
	rebuilt, err := study.Rebuild(s.Folder, study.RebuildOptions{})
	require.NoError(t, err)
	for _, r := range []*study.Report{report, rebuilt} {
		require.Len(t, r.Runs, 2)
		assert.Equal(t, []study.Status{study.Finished, study.Diverged}, []study.Status{r.Runs[0].Status, r.Runs[1].Status})
	}
}

func TestWhatWouldMisleadIsRefusedByName(t *testing.T) {
	for want, spoil := range map[string]func(o *study.Options){
		"Options.Start is nil":           func(o *study.Options) { o.Start = nil },
		"Options.Steps is 0":             func(o *study.Options) { o.Steps = 0 },
		"at most 10000 runs":             func(o *study.Options) { o.Seeds = 10_001 },
		"is given twice":                 func(o *study.Options) { o.Recipes = []string{"fp8", "FP8"} },
		"as Options.Layers lists them":   func(o *study.Options) { o.Recipes = []string{"fp8:layer.a=bf16"} },
		"Trainer.Rate is 0":              func(o *study.Options) { o.Recipes = []string{"fp8:lr=0.1"} },
		`Trainer.Solver is ""`:           func(o *study.Options) { o.Recipes = []string{"fp8:solver=muon"} },
		`Trainer.Optimizer is ""`:        func(o *study.Options) { o.Recipes = []string{"fp8:optimizer=o2"} },
		"give the Trainer a Compile":     func(o *study.Options) { o.Recipes = []string{"fp8:bf16-from=2"} },
		"which the study does not run":   func(o *study.Options) { o.Baseline = "fp32" },
		"must make a JSON object":        func(o *study.Options) { o.About.Details = 3 },
		"give Options.Folder its folder": func(o *study.Options) { o.Resume, o.Folder = true, "" },
	} {
		s := newScripted(t, "fp8")
		folder := s.Folder
		spoil(&s.Options)
		_, err := study.Compare(t.Context(), s.Options)
		require.ErrorContains(t, err, want)
		assert.Empty(t, must(os.ReadDir(folder)), want)
	}
}

func TestDetailsJoinTheJSON(t *testing.T) {
	s := newScripted(t, "fp8")
	s.About.Details = map[string]any{"width": 8, "baseline": "mine"}
	var got struct {
		Width    int
		Baseline string
	}
	require.NoError(t, json.Unmarshal(must(json.Marshal(must(study.Compare(t.Context(), s.Options)))), &got))
	assert.Equal(t, 8, got.Width)
	assert.Equal(t, "bf16", got.Baseline)
}

func TestALaterFormatIsRefused(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "study.json"), []byte(`{"version": 2}`), 0o600))
	_, err := study.Rebuild(folder, study.RebuildOptions{})
	require.ErrorContains(t, err, "upgrade Octocoral")
}
