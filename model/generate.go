package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
)

// GenerateOptions configure [Model.Generate]. The zero value takes the likeliest token, up to 64 times.
type GenerateOptions struct {
	// Tokens is the most to add.
	Tokens int
	// Temperature divides the logits. At 0, the likeliest token is always taken.
	Temperature float64
	// TopK, unless it is 0, draws from only that many of the likeliest tokens.
	TopK int
	Seed uint64
	// Context is how much of the text's end the model sees: by default, all that it can.
	Context int
	// OnToken, if set, is given each new token as it is drawn.
	OnToken func(id int32)
}

// Generate returns the tokens that follow a prompt, under the precision that the model is
// set to. It stops before any of its source's EndTokens. When ctx ends, it returns the tokens
// so far, with ctx's error. Each token costs a pass over the text so far.
func (m *Model) Generate(ctx context.Context, prompt []int32, options GenerateOptions) (ids []int32, err error) {
	window, most := cmp.Or(options.Context, m.config.Context), cmp.Or(options.Tokens, 64)
	switch {
	case len(prompt) == 0:
		return nil, errors.New("model: the prompt has no token")
	case window < 1 || window > m.config.Context:
		return nil, fmt.Errorf("model: the context is %d, but must be from 1 to %d", window, m.config.Context)
	case most < 0 || options.TopK < 0 || !(options.Temperature >= 0 && options.Temperature <= math.MaxFloat32):
		return nil, errors.New("model: Tokens, TopK and Temperature must be finite and not negative")
	}
	// A vocabulary may be padded beyond its tokenizer, and the spare rows stand for no text.
	known := m.config.Vocabulary
	if t, err := m.Tokenizer(); err == nil {
		known = min(known, t.Size())
	}
	p, err := newPredictor(m)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, p.close()) }()
	c, ends, text := newChooser(options.Temperature, options.TopK, options.Seed), m.source.EndTokens(), slices.Clone(prompt)
	for len(text)-len(prompt) < most && ctx.Err() == nil {
		logits, err := p.logits(text[max(0, len(text)-window):])
		if err != nil {
			return nil, err
		}
		id, err := c.choose(logits[:known])
		if err != nil {
			return nil, err
		}
		if slices.Contains(ends, id) {
			break
		}
		if text = append(text, id); options.OnToken != nil {
			options.OnToken(id)
		}
	}
	return text[len(prompt):], ctx.Err()
}
