package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/progress"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/study"
)

// experiment is what the runs of one command share: the setup and the text. Package study does the runs.
type experiment struct {
	*setup
	console *Console
	// validation is nil where the rows held out come from corpus.
	corpus, validation *data.Corpus
	training, heldOut  data.Rows
	// weights is the checksum of a loaded model's first weights, if that is known.
	weights string
	// madeFolder is the one that stands in for --out, if this rank made one.
	madeFolder string
	// bar is the latest run's, and nil before the first.
	bar *progress.Bar
}

// newExperiment checks and reads the input. It writes nothing. from is the run that goes on, if any.
func newExperiment(ctx context.Context, console *Console, flags RunFlags, recipes []string, from *resume.Checkpoint) (*experiment, error) {
	setup, err := newSetup(ctx, console, flags.StepFlags, flags.Out, recipes)
	if err != nil {
		return nil, err
	}
	s := &experiment{setup: setup, console: console}
	if err = flags.adjust(&s.settings); err == nil {
		err = s.checkTrainingMemory()
	}
	if err == nil {
		err = s.readTexts(ctx, flags, from)
	}
	if err == nil {
		s.weights, err = s.firstWeights(flags.Out, from)
	}
	if err = interrupted(cmp.Or(ctx.Err(), err)); err != nil {
		return nil, s.close(err)
	}
	return s, nil
}

func (s *experiment) close(err error) error {
	if s.madeFolder != "" {
		_ = os.Remove(s.madeFolder) // it stays if it has gained a file
	}
	return s.setup.close(err)
}

// options are all but Start and About.Command. settings are those that --resume must find unchanged.
func (s *experiment) options(command string, flags RunFlags, settings []resume.Setting) (study.Options, error) {
	c := s.source.Config
	o := study.Options{
		Steps: s.settings.Steps, Seed: s.settings.Seed, Layers: c.Linears(), Classes: c.Vocabulary, Pretrained: s.pretrained(),
		EvalEvery: flags.EvalEvery, SaveEvery: or(flags.SaveEvery, 0), Group: s.group,
		Folder: flags.Out, Resume: flags.Resume, Overwrite: flags.Overwrite && !flags.Resume, Settings: map[string]string{},
		About: study.About{
			Title: s.title(), Facts: s.facts(), Entropy: s.corpus.UnigramEntropy, Details: s.subject(),
		},
		OnStep: func(line study.Metrics) { s.bar.Step(line) },
		Notify: func(line string) {
			s.bar.Clear()
			s.console.sayf("%s", line)
		},
	}
	if !s.pretrained() { // tokens a parameter say nothing of how long a tuning is
		o.About.Parameters, o.About.TokensPerStep = c.Parameters(), s.settings.Batch*s.settings.Accumulate*s.group.Size()*s.training.Context()
	}
	for _, plan := range s.plans {
		o.Recipes = append(o.Recipes, plan.String())
	}
	for _, setting := range settings {
		if !slices.Contains([]string{"recipe", "seed", "steps"}, setting.Flag) { // a study keeps track of these itself
			o.Settings[setting.Label()] = setting.Value
		}
	}
	err := s.onFirstRank(func() (err error) {
		if o.Folder == "" {
			o.Folder, err = newFolder(command)
			s.madeFolder = o.Folder
		}
		return err
	})
	return o, err
}

// experimentSubject adds the text to a JSON result.
type experimentSubject struct {
	subject
	Data           string  `json:"data"`
	UnigramEntropy float64 `json:"unigram_entropy"`
	ValRows        int     `json:"val_rows"`
}

func (s *experiment) subject() experimentSubject {
	return experimentSubject{subject: s.setup.subject(), Data: s.corpus.Name, UnigramEntropy: s.corpus.UnigramEntropy, ValRows: s.heldOut.Len()}
}

// conclude prints what a study came to, if anything, as report or as its JSON in result. ended is
// the study's error. asked are the runs whose divergence is this command's failure.
func (s *experiment) conclude(report *study.Report, result any, asked []study.Run, ended error) error {
	saved := ended == nil || errors.Is(ended, ErrInterrupted)
	if saved {
		// A launcher would answer another rank's failing exit by killing rank 0, which may still be writing.
		if s.phase = done; s.group.Rank() > 0 {
			return nil
		}
	}
	if report == nil {
		return withFlags(ended)
	}
	unprinted := s.console.report(report, result)
	if saved {
		s.console.sayf("The results are in %s", report.Folder)
	}
	return cmp.Or(withFlags(ended), divergence(asked), unprinted)
}

func (c *Console) report(report *study.Report, result any) error {
	return c.result(result, func(out io.Writer) error {
		_, err := fmt.Fprint(out, report)
		return err
	})
}

func divergence(runs []study.Run) error {
	diverged := slices.DeleteFunc(slices.Clone(runs), func(run study.Run) bool { return run.Status != study.Diverged })
	switch {
	case len(diverged) == 0:
		return nil
	case len(runs) == 1:
		return errors.New(runs[0].Error)
	}
	return fmt.Errorf("%d of %d runs diverged, first %s with seed %d: %s", len(diverged), len(runs), diverged[0].Recipe, diverged[0].Seed, diverged[0].Error)
}

var flagOfOption = strings.NewReplacer(
	"Options.Folder", "--out", "Options.Resume", "--resume", "Options.Overwrite", "--overwrite", "Options.Baseline", "--baseline",
	"Options.Seeds", "--seeds", "Options.Seed", "--seed", "Options.Steps", "--steps", "Options.Device", "--device",
	"Options.EvalEvery", "--eval-every", "Options.TelemetryEvery", "--telemetry-every", "Options.Pretrained", "whether --model is loaded",
)

// flagError is an error of package study, with flags in place of its options.
type flagError struct{ error }

func (e flagError) Error() string { return flagOfOption.Replace(e.error.Error()) }
func (e flagError) Unwrap() error { return e.error }

func withFlags(err error) error {
	if err == nil {
		return nil
	}
	return flagError{err}
}
