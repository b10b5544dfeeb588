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
	console           *Console
	evalEvery         int
	text              string
	tokens            int
	entropy           float64
	training, heldOut data.Rows
	folder            *report.Folder
}

// openStudy checks the input, and only then creates the folder: by default a new one,
// named after the command. files are those that the command adds to the report's.
func openStudy(ctx context.Context, console *Console, command string, flags RunFlags, recipes []string, files ...string) (*study, error) {
	setup, err := newSetup(flags.StepFlags, recipes)
	if err != nil {
		return nil, err
	}
	s := &study{setup: setup, console: console, evalEvery: flags.EvalEvery}
	if err = flags.adjust(&s.settings); err == nil {
		err = s.readData(flags)
	}
	switch {
	case err != nil:
	case ctx.Err() != nil:
		err = ErrInterrupted
	case flags.Out == "":
		s.folder, err = report.NewFolder(filepath.Join("runs", command))
	default:
		s.folder, err = report.OpenFolder(flags.Out, flags.Overwrite, files...)
	}
	if err != nil {
		return nil, errors.Join(err, s.device.Close())
	}
	s.announce(console)
	console.sayf("data:   %s, %d tokens with a unigram entropy of %.4f nats; %d rows to train on, %d to validate on",
		s.text, s.tokens, s.entropy, s.training.Len(), s.heldOut.Len())
	return s, nil
}

func (s *study) close() error { return errors.Join(s.folder.Close(), s.device.Close()) }

func (s *study) readData(flags RunFlags) error {
	c := s.source.Config
	name, tokens, err := s.readTokens(flags.Data)
	if err != nil {
		return fmt.Errorf("--data: %w", err)
	}
	s.text, s.tokens, s.entropy = name, tokens.Len(), data.UnigramEntropy(tokens, c.Vocabulary)
	switch s.training = data.Cut(tokens, c.Context); {
	case flags.ValData != nil:
		if _, tokens, err = s.readTokens(flags.ValData); err != nil {
			return fmt.Errorf("--val-data: %w", err)
		}
		s.heldOut = data.Cut(tokens, c.Context)
	case s.training.Len() == 1:
		s.heldOut = s.training
		s.notify("%s fills only one window, so validation sees the training text: pass more text, or --val-data", name)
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

// readTokens returns at least one row's tokens, from a pattern or else the default text.
func (s *study) readTokens(pattern *string) (name string, tokens data.Tokens, err error) {
	var text data.Text
	if pattern == nil {
		text = data.Default(s.notify)
	} else if text, err = data.Read(*pattern, s.notify); err != nil {
		return "", nil, err
	}
	c := s.source.Config
	if tokens, err = text.Tokens(c.Vocabulary); err == nil && tokens.Len() <= c.Context {
		err = fmt.Errorf("%q has %d tokens, shorter than one window of %d: give a longer text", text.Name, tokens.Len(), c.Context+1)
	}
	return text.Name, tokens, err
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
	return studySubject{subject: s.setup.subject(), Data: s.text, UnigramEntropy: s.entropy, ValRows: s.heldOut.Len(), Out: s.folder.Path}
}

// conclude prints the result and plots the runs. Its error also tells of any run
// that did not finish.
func (s *study) conclude(result any, runs []report.Run) error {
	err := s.console.result(result, func(out io.Writer) error {
		if err := report.WriteRuns(out, runs); err != nil {
			return err
		}
		_, err := fmt.Fprintf(out, "\nThe text's unigram entropy is %.4f: a loss below that shows use of context.\n", s.entropy)
		return err
	})
	if err != nil || runs[0].Steps == 0 {
		return cmp.Or(err, ErrInterrupted)
	}
	if err := s.folder.Plot(fmt.Sprintf("%s on %s", filepath.Base(s.source.Name), filepath.Base(s.text)), runs); err != nil {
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
