package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
)

// study is what the runs of one command share: the setup, the text and the folder.
type study struct {
	*setup
	console   *Console
	evalEvery int
	// validation is nil where the rows held out come from corpus.
	corpus, validation *data.Corpus
	training, heldOut  data.Rows
	// weights is the checksum of a loaded model's first weights, if that is known.
	weights string
	// Only rank 0 has a folder.
	folder *report.Folder
}

// newStudy checks and reads the input. It writes nothing, and has no folder yet.
// from is the run that goes on, if any.
func newStudy(ctx context.Context, console *Console, flags RunFlags, recipes []string, from *resume.Checkpoint) (*study, error) {
	setup, err := newSetup(ctx, console, flags.StepFlags, flags.Out, recipes)
	if err != nil {
		return nil, err
	}
	s := &study{setup: setup, console: console, evalEvery: flags.EvalEvery}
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

func (s *study) announce() {
	s.setup.announce(s.console, s.training.Context())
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

// conclude plots the runs and prints the result. Neither waits on the other's success:
// the reader of a pipe may have gone. Its error also tells of any run that did not finish.
func (s *study) conclude(result any, runs []report.Run, more extras) error {
	var unsaved error
	if runs[0].Steps > 0 {
		unsaved = cmp.Or(s.folder.Plot(s.title(), runs), more.save())
	}
	unprinted := s.console.result(result, func(out io.Writer) error {
		if err := report.WriteRuns(out, runs); err != nil {
			return err
		}
		if more.summaries != nil {
			if err := report.WriteSummaries(out, more.summaries); err != nil {
				return err
			}
		}
		if err := report.WriteGains(out, runs); err != nil {
			return err
		}
		_, err := fmt.Fprintf(out, "\nThe text's unigram entropy is %.4f: a loss below that shows use of context.\n", s.corpus.UnigramEntropy)
		return err
	})
	if unsaved != nil || runs[0].Steps == 0 {
		return cmp.Or(unsaved, ErrInterrupted)
	}
	s.console.sayf("The results are in %s", s.folder.Path)
	return cmp.Or(unfinished(runs), unprinted)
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
