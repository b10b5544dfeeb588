package command

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/study"
)

// cpuValidationTokens keeps validation on a CPU to the cost of about ten steps of tiny.
const cpuValidationTokens = 1 << 15

// dataOptions say how the model and the flags turn files into tokens.
func (s *setup) dataOptions(flag DataFlag, console *Console) data.Options {
	return data.Options{
		Vocabulary: s.source.Config.Vocabulary, Tokenizer: s.tokenizer, Ends: s.source.EndTokens,
		TokenFormat: flag.TokenFormat, Notify: s.notify, Progress: console.Err,
	}
}

// fitBatch gives the default batch to rows that turn out shorter than the context.
func (s *setup) fitBatch(flag *int, rows data.Rows) {
	if rows.Masked() {
		s.settings.Batch = or(flag, defaultsFor(s.source, rows.Context()).Batch)
	}
}

// read returns the tokens of a pattern, or else of the default text. They stay open as
// long as the setup. A folder or a glob never stands for what a run wrote, which would
// change the text as the run goes.
func (s *setup) read(ctx context.Context, pattern *string, options data.Options) (corpus *data.Corpus, err error) {
	host, err := autograd.Open("cpu")
	if err != nil {
		return nil, err
	}
	defer host.Close()
	results, leaveOut := tally{}, options.LeaveOut
	options.CheckMemory = host.CheckMemory
	if pattern == nil {
		corpus, err = data.Default(ctx, options)
	} else {
		options.LeaveOut = func(path string) bool {
			return results.note(path, path != *pattern && study.Wrote(path, trainFiles...)) || leaveOut != nil && leaveOut(path)
		}
		corpus, err = data.Read(ctx, *pattern, options)
	}
	if err != nil {
		return nil, err
	}
	if results.count > 0 {
		s.notify("%s was written by a run, so it is not read as data (such files: %d)", results.first, results.count)
	}
	s.corpora = append(s.corpora, corpus)
	return corpus, nil
}

// tally counts some files, for a notice.
type tally struct {
	first string
	count int
}

// note counts a file if counts is true, and returns counts.
func (t *tally) note(path string, counts bool) bool {
	if counts {
		if t.count++; t.count == 1 {
			t.first = path
		}
	}
	return counts
}

// readTexts reads both texts, and cuts them into rows. from is the run that goes on, if any.
func (s *experiment) readTexts(ctx context.Context, flags RunFlags, from *resume.Checkpoint) (err error) {
	length, options := s.context, s.dataOptions(flags.DataFlag, s.console)
	options.Version1 = from != nil && from.BeganInVersion1
	var shared tally
	if flags.ValData != nil {
		if s.validation, err = s.read(ctx, flags.ValData, options); err == nil {
			s.heldOut, err = s.validation.Rows(length)
		}
		if err != nil {
			return fmt.Errorf("--val-data: %w", err)
		}
		if from != nil {
			if err := from.Check([]resume.Setting{s.validationSetting()}); err != nil {
				return err
			}
		}
		// Version 1 trained on such files, and a run keeps its rows.
		options.LeaveOut = func(path string) bool { return shared.note(path, s.validation.Holds(path)) && !options.Version1 }
	}
	if s.corpus, err = s.read(ctx, flags.Data, options); err == nil {
		s.training, err = s.corpus.Rows(length)
	}
	switch {
	case errors.Is(err, data.ErrAllLeftOut) && shared.count > 0:
		return errors.New("--val-data names all of --data, which leaves nothing to train on: give it other files, or leave it out to hold out 2% of --data")
	case err != nil:
		return fmt.Errorf("--data: %w", err)
	case shared.count > 0 && options.Version1:
		s.notify("%s is in --val-data, but the run began by training on it too, and goes on so: its validation loss is too low", shared.first)
	case shared.count > 0:
		s.notify("%s is in --val-data, so it is left out of training (such files: %d)", shared.first, shared.count)
	}
	s.fitBatch(flags.Batch, s.training)
	s.holdOut(flags.ValRows)
	return nil
}

// holdOut settles the rows to validate on.
func (s *experiment) holdOut(validationRows *int) {
	switch {
	case s.validation != nil:
		if s.validation.Fingerprint == s.corpus.Fingerprint {
			s.notify("--val-data has the same tokens as --data, so validation sees the training text")
		}
	case s.training.Len() == 1:
		s.heldOut = s.training
		s.notify("%s fills only one window, so validation sees the training text: pass more text, or --val-data", s.corpus.Name)
	default:
		s.training, s.heldOut = s.training.Split()
	}
	most := math.MaxInt
	if s.onCPU() {
		most = max(1, cpuValidationTokens/s.heldOut.Context())
	}
	s.heldOut = s.heldOut.Thin(or(validationRows, most))
}
