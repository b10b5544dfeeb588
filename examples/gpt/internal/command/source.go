package command

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/tokenizer"
)

// find checks a model, and downloads it if need be.
func (f TokenizerFlag) find(ctx context.Context, name string, console *Console, notify func(string, ...any)) (model.Source, error) {
	source, err := model.Find(ctx, name, model.FindOptions{
		Tokenizer: f.Tokenizer, Progress: console.Err, Notify: func(notice string) { notify("%s", notice) },
	})
	return source, interrupted(err)
}

func (s *setup) pretrained() bool { return s.source.Folder != "" }

// side is one of a shape's numbers, with the flag that replaces it.
type side struct {
	flag, field string
	size, given *int
}

func (f ModelFlags) sides(c *model.Config) []side {
	return []side{
		{"layers", "Layers", &c.Layers, f.Layers}, {"width", "Width", &c.Width, f.Width}, {"heads", "Heads", &c.Heads, f.Heads},
		{"kv-heads", "KeyValueHeads", &c.KeyValueHeads, f.KVHeads}, {"hidden", "Hidden", &c.Hidden, f.Hidden},
		{"context", "Context", &c.Context, f.Context}, {"vocabulary", "Vocabulary", &c.Vocabulary, f.Vocabulary},
	}
}

// resize applies the flags of the dimensions.
func (s *setup) resize(f ModelFlags) error {
	if s.pretrained() {
		return s.shorten(f)
	}
	c := &s.source.Config
	standard := *c
	flags := []string{" and Config.HeadWidth are", " is", " or Config.HeadWidth", ""} // it has no flag
	for _, side := range f.sides(c) {
		if side.given != nil && *side.given < 1 {
			return fmt.Errorf("--%s is out of range: give a number from 1 up", side.flag)
		}
		*side.size, flags = or(side.given, *side.size), append(flags, "Config."+side.field, "--"+side.flag)
	}
	if f.Hidden == nil {
		c.Hidden = standard.Hidden * min(c.Width, mostSteps) / standard.Width
	}
	if err := c.Validate(); err != nil {
		return errors.New(strings.NewReplacer(flags...).Replace(err.Error()))
	}
	s.context = c.Context
	return nil
}

// longestDefaultContext keeps a model made for 131,072 tokens from taking such rows unasked.
const longestDefaultContext = 8192

// shorten is resize for a loaded model, whose rows alone can change.
func (s *setup) shorten(f ModelFlags) error {
	c := &s.source.Config
	for _, side := range f.sides(c) {
		if side.size != &c.Context && or(side.given, *side.size) != *side.size {
			return fmt.Errorf("--%s is %d, but the model in %q has %d: leave the flag out", side.flag, *side.given, s.source.Name, *side.size)
		}
	}
	if s.context = or(f.Context, c.Context); s.context < 1 || s.context > c.Context {
		return fmt.Errorf("--context is %d, but the model in %q has %d: give a number from 1 to that", s.context, s.source.Name, c.Context)
	}
	if f.Context == nil && c.Architecture != model.GPT2 && s.context > longestDefaultContext {
		s.context = longestDefaultContext
		s.notify("the model takes %d tokens at a time, of which this run uses %d: --context changes that", c.Context, s.context)
	}
	return nil
}

// tokenizer returns the model's, for a command that has text to read or write.
func (s *setup) tokenizer() (*tokenizer.Tokenizer, error) {
	t, err := s.source.Tokenizer()
	switch {
	case errors.Is(err, tokenizer.ErrNoFiles):
		return nil, fmt.Errorf("%w: give --tokenizer a folder or a name on the hub, or use token files", err)
	case err != nil:
		return nil, err
	case !s.tokenized && s.pretrained() && !s.source.HasTokenizer() && t.Size() > 256:
		s.notify("%s has no tokenizer, so OpenAI's vocabulary is used: if the model has another, give --tokenizer", s.source.Name)
	}
	s.tokenized = true
	return t, nil
}

// saveOptions keep OpenAI's vocabulary from a Llama that learnt from token files, which may be in any.
func (s *setup) saveOptions() model.SaveOptions {
	c := s.source.Config
	return model.SaveOptions{NoTokenizer: !s.tokenized && !s.source.HasTokenizer() && c.Architecture != model.GPT2 && c.Vocabulary != 256}
}
