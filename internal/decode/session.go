package decode

import (
	"context"
	"errors"
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
)

// PassTokens is the most of a prompt that one pass takes. It bounds the activations, and the
// wait for a context that has ended. Only tests change it.
var PassTokens = 256

// ErrNonFinite says that a pass met a NaN or an Inf. The session's cache is then of no use.
var ErrNonFinite = errors.New("the model's output holds NaN or Inf: check its weights, or use a recipe of more precision")

// Session is a cache, with the programs that use it. It is for one goroutine at a time.
// The logits that its methods return last until the next call.
type Session struct {
	network *Network
	slots   int
	cache   *cache
	// step takes a token for each slot. prompts has the latest others, the newest last.
	step    *pass
	prompts []*pass
}

// pass is the network, compiled for some sequences of one length.
type pass struct {
	*program.Program
	scope *program.Scope
	shape passShape
	// input is Int32: the sequences' lengths, and then their ids.
	input  backend.Tensor
	sent   []int32
	logits *Logits
}

// passShape is tokens for each of the slots from first on.
type passShape struct{ first, slots, tokens int }

// NewSession returns a session with no room yet.
func (n *Network) NewSession(slots int) *Session { return &Session{network: n, slots: slots} }

// Slots returns how many sequences the session holds.
func (s *Session) Slots() int { return s.slots }

// Capacity returns how many tokens each slot has room for.
func (s *Session) Capacity() int {
	if s.cache == nil {
		return 0
	}
	return s.cache.capacity
}

// Grow gives each slot room for more tokens, and keeps those that it has.
func (s *Session) Grow(capacity int) error {
	longer, err := s.network.newCache(s.slots, capacity)
	if err != nil {
		return err
	}
	if s.cache != nil {
		err = errors.Join(longer.copyFrom(s.cache), s.Close())
	}
	s.cache = longer
	return err
}

// Read fills a slot with a text, and returns the logits of the token that follows.
func (s *Session) Read(ctx context.Context, slot int, text []int32) (logits *Logits, err error) {
	const kept = 2 // the last of a text's passes may be shorter than the others
	length, passes := 0, (len(text)+PassTokens-1)/PassTokens
	for ids := range slices.Chunk(text, (len(text)+passes-1)/passes) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		shape := passShape{slot, 1, len(ids)}
		var p *pass
		if at := slices.IndexFunc(s.prompts, func(p *pass) bool { return p.shape == shape }); at >= 0 {
			p = s.prompts[at]
			s.prompts = slices.Delete(s.prompts, at, at+1)
		} else if err = s.keepPrompts(kept - 1); err == nil {
			p, err = s.compile(shape, false)
		}
		if err != nil {
			return nil, err
		}
		s.prompts, length = append(s.prompts, p), length+len(ids)
		if logits, err = p.run([]int32{int32(length)}, ids); err != nil {
			return nil, err
		}
	}
	return logits, nil
}

// Prepare compiles Step's program now, if it is not compiled, so that no token waits for it.
func (s *Session) Prepare() (err error) {
	if s.step == nil {
		s.step, err = s.compile(passShape{0, s.slots, 1}, true)
	}
	return err
}

// Step makes each id the last token of its slot, which then has that length. It returns the logits that follow, a row for each slot.
func (s *Session) Step(lengths, ids []int32) (*Logits, error) {
	if err := s.Prepare(); err != nil {
		return nil, err
	}
	return s.step.run(lengths, ids)
}

func (s *Session) compile(shape passShape, capture bool) (*pass, error) {
	p := &pass{scope: program.NewScope(s.cache.scope.Heap), shape: shape}
	count := shape.slots * shape.tokens
	p.input = p.scope.Place(backend.NewTensor(backend.Int32, shape.slots+count, 1), backend.ForActivations)
	r := recording{lower.NewRecorder(p.scope, lower.Settings{})}
	r.Prologues = true
	ids := lower.Leaf(backend.Plain(p.input.Slice(shape.slots, count)), tensor.Shape{shape.slots, shape.tokens})
	logits := s.network.record(r, ids, func(block int) backend.CachedAttention {
		return s.cache.of(block, shape.first, p.input.Slice(0, shape.slots))
	})
	if logits.Present() {
		p.logits = newLogits(r.Recorder, backend.Columns{Tensor: logits, Count: s.network.Known})
	}
	p.Program = p.scope.Link(capture, r.Builder)[0]
	if err := p.scope.Err(); err != nil {
		return nil, errors.Join(err, p.scope.Close())
	}
	return p, nil
}

func (p *pass) run(lengths, ids []int32) (*Logits, error) {
	p.sent = append(append(p.sent[:0], lengths...), ids...)
	if err := p.scope.Heap.Write(p.input, backend.Bytes(p.sent)); err != nil {
		return nil, err
	}
	var control backend.Control
	if err := p.Run(&control, p.logits.readbacks...); err != nil {
		return nil, err
	} else if control.NonFinite != 0 {
		return nil, ErrNonFinite
	}
	return p.logits, nil
}

func (s *Session) keepPrompts(count int) (err error) {
	for len(s.prompts) > count {
		err = errors.Join(err, s.prompts[0].scope.Close())
		s.prompts = slices.Delete(s.prompts, 0, 1)
	}
	return err
}

// Close frees the cache and the programs.
func (s *Session) Close() error {
	err := s.keepPrompts(0)
	if s.step != nil {
		err = errors.Join(err, s.step.scope.Close())
	}
	if s.cache != nil {
		err = errors.Join(err, s.cache.scope.Close())
	}
	s.step, s.cache = nil, nil
	return err
}
