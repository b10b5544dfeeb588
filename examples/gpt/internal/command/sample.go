package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/study"
	"github.com/octocoral-ml/octocoral/tokenizer"
)

// Sample continues a prompt, or answers it.
type Sample struct {
	InferenceFlags
	Prompt      string  `help:"The text to continue. Default: none, for the start of a text." placeholder:"TEXT"`
	Chat        bool    `help:"Put the prompt through the model's chat template, as a user's message, and print the reply."`
	System      string  `help:"With --chat, a system message to come first." placeholder:"TEXT"`
	Tokens      int     `help:"Most tokens to add." default:"64"`
	Temperature float64 `help:"Divides the logits; 0 always takes the likeliest token." default:"1"`
	TopK        int     `help:"Draw from only the N likeliest tokens; 0 for all." default:"40"`
	TopP        float64 `help:"Then keep the fewest of the likeliest tokens that hold this share of the probability." default:"1"`
	Slide       int     `help:"Tokens to drop from the start when the text outgrows the context; more is faster." default:"1"`
}

type sampleResult struct {
	inferenceSubject
	Text         string  `json:"text"`
	Continuation string  `json:"continuation"`
	IDs          []int32 `json:"ids"`
	// The prompt's time ends with the first new token, and that of the others starts there.
	TokensPerS       study.Number `json:"tokens_per_s"`
	PromptTokensPerS study.Number `json:"prompt_tokens_per_s"`
}

// Run runs the command.
func (c *Sample) Run(ctx context.Context, console *Console) (err error) {
	if err := c.check(); err != nil {
		return err
	}
	s, err := c.open(ctx, console, nil)
	if err != nil {
		return err
	}
	defer func() { err = s.close(err) }()
	t, err := s.tokenizer()
	if err != nil {
		return err
	}
	text, prompt, err := c.encode(s.source, t)
	if err != nil {
		return err
	}
	if len(prompt) > s.context {
		s.notify("--prompt has %d tokens, and the model sees only the last %d", len(prompt), s.context)
	}
	if err := within("--slide", c.Slide, 1, s.context); err != nil {
		return err
	}
	g, err := s.generator(console)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, g.Close()) }()
	result := sampleResult{inferenceSubject: s.inferenceSubject()}
	out := &typist{out: console.Out, tokenizer: t}
	if console.JSON {
		out.out = io.Discard
	} else if !c.Chat {
		out.write(text)
	}
	if err := c.generate(ctx, g, prompt, out, &result); err != nil && ctx.Err() == nil {
		out.write("\n")
		return err
	}
	result.Continuation = t.Decode(result.IDs)
	result.Text = text + result.Continuation
	return cmp.Or(console.result(result, func(io.Writer) error { return out.finish() }), interrupted(ctx.Err()))
}

func (c *Sample) check() error {
	const mostTokens = 1 << 24
	switch {
	case c.Chat && c.Prompt == "":
		return errors.New("--chat has no message to answer: give --prompt")
	case !c.Chat && c.System != "":
		return errors.New("--system is a message of a chat: pass --chat too")
	case !(c.TopP > 0 && c.TopP <= 1):
		return fmt.Errorf("--top-p is %v, but must be above 0 and at most 1", c.TopP)
	}
	return cmp.Or(within("--tokens", c.Tokens, 1, mostTokens), within("--temperature", c.Temperature, 0, 1e9), within("--top-k", c.TopK, 0, mostTokens))
}

// encode returns the text that the model is to continue, and its tokens: one at least.
func (c *Sample) encode(source model.Source, t *tokenizer.Tokenizer) (text string, ids []int32, err error) {
	if c.Chat {
		if !t.HasTemplate() {
			return "", nil, fmt.Errorf("%s has no chat template: leave out --chat, or use an instruction-tuned model", source.Name)
		}
		messages := []tokenizer.Message{{Role: "system", Content: c.System}, {Role: "user", Content: c.Prompt}}
		if c.System == "" {
			messages = messages[1:]
		}
		text, err = t.Render(messages, tokenizer.RenderOptions{GenerationPrompt: true})
		return text, t.Append(nil, text), err // the template writes any BOS itself
	}
	if ids = t.Encode(c.Prompt); len(ids) > 0 {
		return c.Prompt, ids, nil
	}
	// A text starts where another ends. Bytes have only the end of a line.
	return c.Prompt, append(source.EndTokens(), t.Append(nil, "\n")...)[:1], nil
}

// generate fills in the tokens that follow the prompt: if it is interrupted, those so far.
func (c *Sample) generate(ctx context.Context, g *model.Generator, prompt []int32, out *typist, result *sampleResult) (err error) {
	var first, last time.Time
	start := time.Now()
	result.IDs, err = g.Generate(ctx, prompt, model.GenerateOptions{
		Tokens: c.Tokens, Temperature: c.Temperature, TopK: c.TopK, TopP: c.TopP, Seed: c.Seed, Context: result.Context, Slide: c.Slide,
		OnToken: func(id int32) {
			out.add(id)
			last = time.Now()
			first = cmp.Or(first, last)
		},
	})
	result.TokensPerS, result.PromptTokensPerS = study.Number(math.NaN()), study.Number(math.NaN())
	if len(result.IDs) > 0 {
		result.PromptTokensPerS = study.Number(float64(min(len(prompt), result.Context)) / first.Sub(start).Seconds())
		result.TokensPerS = study.Number(float64(len(result.IDs)-1) / last.Sub(first).Seconds())
	}
	return err
}
