package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/decode"
	"github.com/octocoral-ml/octocoral/internal/lower"
)

// GenerateOptions configure [Generator.Generate]. The zero value takes the likeliest token, up to 64 times.
type GenerateOptions struct {
	// Tokens is the most to add.
	Tokens int
	// Temperature divides the logits. At 0, the likeliest token is always taken.
	Temperature float64
	// TopK, unless it is 0, draws from only that many of the likeliest tokens.
	TopK int
	// TopP, unless it is 0, then keeps the fewest of the likeliest that hold that share of the probability.
	TopP float64
	Seed uint64
	// Context is how much of the text's end the model sees: by default, all that it can.
	Context int
	// Slide is how many of the oldest tokens are dropped when the text outgrows Context: 1 by default.
	// Each time, what is left is read again as a prompt. So more is faster, and sees less.
	Slide int
	// OnToken, if set, is given each new token as it is drawn, on the caller's goroutine.
	OnToken func(id int32)
}

// Request is one prompt of a batch.
type Request struct {
	Prompt []int32
	GenerateOptions
}

// sequence is a request under way, with its defaults filled in.
type sequence struct {
	Request
	// text is the prompt and what has followed. The model sees it from start on.
	text   []int32
	start  int
	random *rand.Rand
	// cached says that its slot holds all that the model sees, but the last token.
	cached, done bool
}

func (g *Generator) newSequence(r Request) (*sequence, error) {
	r.Context, r.Tokens, r.Slide = cmp.Or(r.Context, g.context), cmp.Or(r.Tokens, 64), cmp.Or(r.Slide, 1)
	switch {
	case g.network == nil:
		return nil, errors.New("the generator did not come from NewGenerator")
	case len(r.Prompt) == 0:
		return nil, errors.New("the prompt has no token")
	case r.Context < 1 || r.Context > g.context:
		return nil, fmt.Errorf("the context is %d, but must be from 1 to %d", r.Context, g.context)
	case r.Tokens < 0 || r.TopK < 0 || !(r.Temperature >= 0 && r.Temperature <= math.MaxFloat32):
		return nil, errors.New("the options Tokens, TopK and Temperature must be finite and not negative")
	case !(r.TopP >= 0 && r.TopP <= 1):
		return nil, fmt.Errorf("the option TopP is %v, but must be from 0 to 1", r.TopP)
	case r.Slide < 1 || r.Slide > r.Context:
		return nil, fmt.Errorf("the option Slide is %d, but must be from 1 to the context of %d", r.Slide, r.Context)
	}
	for i, id := range r.Prompt {
		if err := lower.VocabularyOf(g.network.Vocabulary).Check(int(id), i); err != nil {
			return nil, err
		}
	}
	return &sequence{Request: r, text: slices.Clone(r.Prompt), start: max(0, len(r.Prompt)-r.Context), random: rand.New(rand.NewPCG(r.Seed, 0))}, nil
}

func (s *sequence) seen() []int32 { return s.text[s.start:] }

// left returns how many more tokens it may add.
func (s *sequence) left() int { return s.Tokens - (len(s.text) - len(s.Prompt)) }

// batch is one call's sequences, which take turns in a session's slots.
type batch struct {
	*Generator
	session *decode.Session
	chooser chooser
	waiting []*sequence
	// slots has the sequences that are begun. lengths and ids are a step's input.
	slots        []*sequence
	lengths, ids []int32
}

func (g *Generator) newBatch(s *decode.Session, all []*sequence) *batch {
	n := s.Slots()
	return &batch{Generator: g, session: s, slots: slices.Clone(all[:n]), waiting: all[n:], lengths: make([]int32, n), ids: make([]int32, n)}
}

// run goes in rounds: each slot that needs to reads its text, and then all take a step.
func (b *batch) run(ctx context.Context) error {
	for len(b.waiting) > 0 || slices.ContainsFunc(b.slots, func(s *sequence) bool { return !s.done }) {
		for slot := range b.slots {
			if err := b.fill(ctx, slot); err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := b.step(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (b *batch) fill(ctx context.Context, slot int) error {
	if b.slots[slot].done && len(b.waiting) > 0 {
		b.slots[slot], b.waiting = b.waiting[0], b.waiting[1:]
	}
	s := b.slots[slot]
	if s.done || s.cached {
		return nil
	}
	if err := b.makeRoom(s); err != nil {
		return err
	}
	logits, err := b.session.Read(ctx, slot, s.seen())
	if err == nil && s.left() > 1 && len(s.seen()) < s.Context && !b.network.NoSteps {
		err = b.session.Prepare()
	}
	if err != nil {
		return err
	}
	return b.extend(s, logits, 0)
}

func (b *batch) step() error {
	if !slices.ContainsFunc(b.slots, func(s *sequence) bool { return s.cached }) {
		return nil
	}
	for slot, s := range b.slots {
		b.lengths[slot], b.ids[slot] = 1, 0 // for a slot whose contents are needed no more
		if !s.cached {
			continue
		} else if err := b.makeRoom(s); err != nil {
			return err
		}
		b.lengths[slot], b.ids[slot] = int32(len(s.seen())), s.text[len(s.text)-1]
	}
	logits, err := b.session.Step(b.lengths, b.ids)
	for slot, s := range b.slots {
		if s.cached && err == nil {
			err = b.extend(s, logits, slot)
		}
	}
	return err
}

// makeRoom grows the cache, if it is too short for s. A huge Tokens stands for no limit, and then the cache only doubles.
func (b *batch) makeRoom(s *sequence) error {
	const mostReserved, leastGrowth, granule = 8192, 512, 64
	need, more := len(s.seen()), s.left()
	if need <= b.session.Capacity() {
		return nil
	} else if more > mostReserved {
		more = max(need, leastGrowth)
	}
	return b.session.Grow(min(backend.RoundUp(need+more, granule), s.Context))
}

// extend draws a sequence's next token.
func (b *batch) extend(s *sequence, logits *decode.Logits, row int) error {
	id, err := b.chooser.draw(logits, row, &s.GenerateOptions, s.random)
	if err != nil {
		return err
	}
	if s.done = slices.Contains(b.ends, id); !s.done {
		s.text = append(s.text, id)
		if s.done = s.left() == 0; s.OnToken != nil {
			s.OnToken(id)
		}
	}
	if s.cached = !s.done && !b.network.NoSteps; len(s.seen()) > s.Context {
		s.start, s.cached = s.start+s.Slide, false
	}
	return nil
}
