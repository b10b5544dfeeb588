package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/decode"
	"github.com/octocoral-ml/octocoral/quant"
)

// Generator continues texts, with a cache of keys and values. Its weights are its own, and never change.
//
// Goroutines may share it. Each call has a cache to itself, which is kept for a later call until Close.
type Generator struct {
	network *decode.Network
	context int
	ends    []int32

	calls  sync.WaitGroup
	mutex  sync.Mutex // guards the rest
	idle   []*decode.Session
	closed bool
}

// NewGenerator copies the weights as they are now, cast to the precision that the model is set to.
// The model can go on training, or be dropped.
func (m *Model) NewGenerator() (*Generator, error) { return m.generatorFrom(m.newFreezer()) }

// NewGenerator is [Source.Build] and then [Model.NewGenerator]. But under the FP32 recipe, a folder's weights
// are never decoded: they go to the device as they are stored, in FP8, NVFP4 or BF16, and are multiplied from
// there. That gives the results of FP32, within rounding, from the memory of the files.
func (s Source) NewGenerator(options BuildOptions) (*Generator, error) {
	if s.Folder == "" || options.Recipe.Forward != (quant.GEMM{}) {
		m, err := s.Build(options)
		if err != nil {
			return nil, err
		}
		return m.NewGenerator()
	}
	m, err := s.assemble(options, true)
	if err != nil {
		return nil, err
	}
	files, err := s.openWeights()
	if err != nil {
		return nil, err
	}
	defer files.close()
	f := m.newFreezer()
	f.readFrom(files, m.config)
	return m.generatorFrom(f)
}

func (m *Model) generatorFrom(f *freezer) (*Generator, error) {
	g := &Generator{network: f.Network, context: m.config.Context, ends: m.source.EndTokens()}
	f.Known = m.config.Vocabulary
	if t, err := m.Tokenizer(); err == nil {
		f.Known = min(f.Known, t.Size())
	}
	if f.freeze(m); f.Scope.Err() != nil {
		return nil, fmt.Errorf("model: %w", errors.Join(f.Scope.Err(), f.Scope.Close()))
	}
	return g, nil
}

// Generate is [Generator.Generate], on a generator that it makes for this one call.
func (m *Model) Generate(ctx context.Context, prompt []int32, options GenerateOptions) ([]int32, error) {
	g, err := m.NewGenerator()
	if err != nil {
		return nil, err
	}
	ids, err := g.Generate(ctx, prompt, options)
	if closing := g.Close(); err == nil {
		err = closing
	}
	return ids, err
}

// Generate returns the tokens that follow a prompt. It stops before any of its source's
// EndTokens. When ctx ends, it returns the tokens so far, with ctx's error.
func (g *Generator) Generate(ctx context.Context, prompt []int32, options GenerateOptions) ([]int32, error) {
	all, err := g.GenerateBatch(ctx, Request{prompt, options})
	if all == nil {
		return nil, err
	}
	return all[0], err
}

// GenerateBatch is Generate for several prompts, of any lengths. Up to 16 share each pass over the weights,
// and the others take their places as they end. If any request is refused, none is begun.
//
// Each gets the tokens that it would get alone, unless a recipe gives all the rows of an input one scale,
// or a GPU leaves the products to cuBLASLt, whose last bits depend on the number of rows.
func (g *Generator) GenerateBatch(ctx context.Context, requests ...Request) ([][]int32, error) {
	sequences := make([]*sequence, len(requests))
	for i, r := range requests {
		var err error
		if sequences[i], err = g.newSequence(r); err != nil && len(requests) > 1 {
			return nil, fmt.Errorf("model: request %d: %w", i, err)
		} else if err != nil {
			return nil, fmt.Errorf("model: %w", err)
		}
	}
	err := g.withSession(ctx, min(len(requests), backend.FewRows), func(s *decode.Session) error { return g.newBatch(s, sequences).run(ctx) })
	results := make([][]int32, len(requests))
	for i, s := range sequences {
		results[i] = s.text[len(s.Prompt):]
	}
	return results, err
}

var errGeneratorClosed = errors.New("model: the generator is closed, or did not come from NewGenerator")

// withSession lends a session. There are never more than there have been calls at once.
func (g *Generator) withSession(ctx context.Context, slots int, use func(*decode.Session) error) (err error) {
	s, spare, open := g.borrow(slots)
	if !open {
		return errGeneratorClosed
	}
	defer g.calls.Done()
	reusable := false
	defer func() {
		if !reusable {
			_ = s.Close() // the call's own failure says more
			return
		}
		g.mutex.Lock()
		defer g.mutex.Unlock()
		g.idle = append(g.idle, s)
	}()
	if spare != nil {
		err = spare.Close()
	}
	if err == nil {
		err = use(s)
	}
	reusable = err == nil || errors.Is(err, ctx.Err()) // or else a NaN may be in its cache
	return err
}

// borrow counts a call as begun. If no idle session fits, it also gives up one that does not.
func (g *Generator) borrow(slots int) (s, spare *decode.Session, open bool) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.closed || g.network == nil {
		return nil, nil, false
	}
	g.calls.Add(1)
	if len(g.idle) > 0 {
		at := max(slices.IndexFunc(g.idle, func(s *decode.Session) bool { return s.Slots() == slots }), 0)
		spare = g.idle[at]
		if g.idle = slices.Delete(g.idle, at, at+1); spare.Slots() == slots {
			return spare, nil, true
		}
	}
	return g.network.NewSession(slots), spare, true
}

// Close waits for the calls under way, and frees the weights and the caches. OnToken must not call it.
func (g *Generator) Close() (err error) {
	g.mutex.Lock()
	g.closed = true
	g.mutex.Unlock()
	g.calls.Wait()
	g.mutex.Lock()
	defer g.mutex.Unlock()
	for _, s := range g.idle {
		err = errors.Join(err, s.Close())
	}
	if g.idle = nil; g.network != nil {
		err = errors.Join(err, g.network.Scope.Close())
	}
	return err
}
