package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
)

// cpuValidationTokens keeps validation on a CPU to the cost of about ten steps of tiny.
const cpuValidationTokens = 1 << 15

// study is what the runs of one command share: the setup, the text and the folder.
type study struct {
	*setup
	console   *Console
	evalEvery int
	// validation is nil where the rows held out come from corpus.
	corpus, validation *data.Corpus
	training, heldOut  data.Rows
	// Only rank 0 has a folder.
	folder *report.Folder
}

// runsFolder holds the folders of commands that were given no --out.
const runsFolder = "runs"

// newStudy checks and reads the input. It writes nothing, and has no folder yet.
func newStudy(ctx context.Context, console *Console, flags RunFlags, recipes []string) (*study, error) {
	setup, err := newSetup(ctx, console, flags.StepFlags, flags.Out, recipes)
	if err != nil {
		return nil, err
	}
	s := &study{setup: setup, console: console, evalEvery: flags.EvalEvery}
	if err = flags.adjust(&s.settings); err == nil {
		err = s.readData(ctx, flags)
	}
	if err = interrupted(cmp.Or(ctx.Err(), err)); err != nil {
		return nil, s.close(err)
	}
	return s, nil
}

// createFolder opens --out, or else a new folder named after the command. files are
// those that the command adds to the report's.
func (s *study) createFolder(command string, flags RunFlags, files ...string) (err error) {
	if flags.Out == "" {
		s.folder, err = report.NewFolder(filepath.Join(runsFolder, command))
	} else {
		s.folder, err = report.OpenFolder(flags.Out, flags.Overwrite, files...)
	}
	return err
}

func (s *study) announce() {
	s.setup.announce(s.console)
	s.console.sayf("data:   %s", s.describeData())
}

func (s *study) describeData() string {
	return fmt.Sprintf("%s, %d tokens with a unigram entropy of %.4f nats; %d rows to train on, %d to validate on",
		s.corpus.Name, s.corpus.Len(), s.corpus.UnigramEntropy, s.training.Len(), s.heldOut.Len())
}

func (s *study) title() string {
	return fmt.Sprintf("%s on %s", filepath.Base(s.source.Name), filepath.Base(s.corpus.Name))
}

func (s *study) close(err error) error {
	if s.folder != nil {
		err = errors.Join(err, s.folder.Close())
	}
	return s.setup.close(err)
}

func (s *study) readData(ctx context.Context, flags RunFlags) (err error) {
	c := s.source.Config
	if s.corpus, err = s.read(ctx, flags.Data, c.Context); err != nil {
		return fmt.Errorf("--data: %w", err)
	}
	switch s.training = data.Cut(s.corpus, c.Context); {
	case flags.ValData != nil:
		if s.validation, err = s.read(ctx, flags.ValData, c.Context); err != nil {
			return fmt.Errorf("--val-data: %w", err)
		}
		s.heldOut = data.Cut(s.validation, c.Context)
	case s.training.Len() == 1:
		s.heldOut = s.training
		s.notify("%s fills only one window, so validation sees the training text: pass more text, or --val-data", s.corpus.Name)
	default:
		s.training, s.heldOut = s.training.Split()
	}
	most := math.MaxInt
	if s.onCPU() {
		most = max(1, cpuValidationTokens/c.Context)
	}
	s.heldOut = s.heldOut.Thin(or(flags.ValRows, most))
	return nil
}

// studySubject adds the text and the folder to a JSON result.
type studySubject struct {
	subject
	Data           string  `json:"data"`
	UnigramEntropy float64 `json:"unigram_entropy"`
	ValRows        int     `json:"val_rows"`
	Out            string  `json:"out"`
}

func (s *study) subject() studySubject {
	return studySubject{subject: s.setup.subject(), Data: s.corpus.Name, UnigramEntropy: s.corpus.UnigramEntropy, ValRows: s.heldOut.Len(), Out: s.folder.Path}
}

// extras are what a command adds to the table of runs, and to their plot.
type extras struct {
	summaries []report.Summary
	save      func() error
}

// conclude prints the result and plots the runs. Its error also tells of any run
// that did not finish.
func (s *study) conclude(result any, runs []report.Run, more extras) error {
	err := s.console.result(result, func(out io.Writer) error {
		if err := report.WriteRuns(out, runs); err != nil {
			return err
		}
		if more.summaries != nil {
			if err := report.WriteSummaries(out, more.summaries); err != nil {
				return err
			}
		}
		_, err := fmt.Fprintf(out, "\nThe text's unigram entropy is %.4f: a loss below that shows use of context.\n", s.corpus.UnigramEntropy)
		return err
	})
	if err != nil || runs[0].Steps == 0 {
		return cmp.Or(err, ErrInterrupted)
	}
	if err := cmp.Or(s.folder.Plot(s.title(), runs), more.save()); err != nil {
		return err
	}
	s.console.sayf("The results are in %s", s.folder.Path)
	return unfinished(runs)
}

func unfinished(runs []report.Run) error {
	var diverged []report.Run
	for _, run := range runs {
		switch run.Status {
		case report.Interrupted:
			return fmt.Errorf("%w after step %d of %s: what ran until then is saved", ErrInterrupted, run.Steps, run.Recipe)
		case report.Diverged:
			diverged = append(diverged, run)
		}
	}
	switch {
	case len(diverged) == 0:
		return nil
	case len(runs) == 1:
		return errors.New(runs[0].Error)
	}
	return fmt.Errorf("%d of %d runs diverged, first %s with seed %d: %s", len(diverged), len(runs), diverged[0].Recipe, diverged[0].Seed, diverged[0].Error)
}
