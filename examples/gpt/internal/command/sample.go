package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/sampler"
)

// Sample continues a prompt.
type Sample struct {
	InferenceFlags
	Prompt      string  `help:"The text to continue. Default: none, for the start of a text." placeholder:"TEXT"`
	Tokens      int     `help:"Most tokens to add." default:"64"`
	Temperature float64 `help:"Divides the logits; 0 always takes the likeliest token." default:"1"`
	TopK        int     `help:"Draw from only the N likeliest tokens; 0 for all." default:"40"`
}

type sampleResult struct {
	inferenceSubject
	Text         string  `json:"text"`
	Continuation string  `json:"continuation"`
	IDs          []int32 `json:"ids"`
}

// Run runs the command.
func (c *Sample) Run(ctx context.Context, console *Console) (err error) {
	const mostTokens = 1 << 24
	if err := cmp.Or(within("--tokens", c.Tokens, 1, mostTokens), within("--temperature", c.Temperature, 0, 1e9), within("--top-k", c.TopK, 0, mostTokens)); err != nil {
		return err
	}
	s, err := c.open(ctx, console, nil)
	if err != nil {
		return err
	}
	defer func() { err = s.close(err) }()
	tokenizer, err := data.NewTokenizer(s.source.Config.Vocabulary)
	if err != nil {
		return err
	}
	prompt, err := tokenizer.Encode(c.Prompt)
	if err != nil {
		return err
	}
	if context := s.source.Config.Context; len(prompt) > context {
		s.notify("--prompt has %d tokens, and the model sees only the last %d", len(prompt), context)
	} else if len(prompt) == 0 {
		prompt = []int32{tokenizer.Start()}
	}
	m, err := s.forInference(console)
	if err != nil {
		return err
	}
	predictor, err := sampler.NewPredictor(m)
	if err != nil {
		return err
	}
	result := sampleResult{inferenceSubject: s.inferenceSubject()}
	result.IDs, err = c.generate(ctx, predictor, tokenizer, prompt)
	if err = errors.Join(err, predictor.Close()); err != nil {
		return err
	}
	if result.Continuation, err = tokenizer.Decode(result.IDs); err != nil {
		return err
	}
	result.Text = c.Prompt + result.Continuation
	return cmp.Or(console.result(result, result.write), interrupted(ctx.Err()))
}

// generate returns the tokens that follow the prompt: if it is interrupted, those so far.
func (c *Sample) generate(ctx context.Context, predictor *sampler.Predictor, tokenizer data.Tokenizer, prompt []int32) ([]int32, error) {
	chooser, text := sampler.NewChooser(c.Temperature, c.TopK, c.Seed), prompt
	for len(text) < len(prompt)+c.Tokens && ctx.Err() == nil {
		logits, err := predictor.Logits(text)
		if err != nil {
			return nil, err
		}
		id, err := chooser.Choose(logits[:tokenizer.Size()])
		if err != nil {
			return nil, err
		}
		if tokenizer.Ends(id) {
			break
		}
		text = append(text, id)
	}
	return text[len(prompt):], nil
}

func (r sampleResult) write(out io.Writer) error {
	_, err := fmt.Fprintln(out, r.Text)
	return err
}
