package model

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
)

func TestGenerate(t *testing.T) {
	folder, want := copyOf(t, "qwen3"), expected(t, "qwen3")
	generate := func(ctx context.Context, prompt []int32, options GenerateOptions) ([]int32, error) {
		return load(t, folder).Generate(ctx, prompt, options)
	}
	short, err := generate(t.Context(), want.Prompt[1:], GenerateOptions{Context: 4, Tokens: 8})
	require.NoError(t, err)
	long, err := generate(t.Context(), append([]int32{9, 9}, want.Prompt...), GenerateOptions{Context: 4, Tokens: 8})
	require.NoError(t, err)
	assert.Equal(t, short, long, "a long text is read from its end")

	ctx, cancel := context.WithCancel(t.Context())
	ids, err := generate(ctx, want.Prompt, GenerateOptions{OnToken: func(int32) { cancel() }})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, want.Greedy[:1], ids)

	end := want.Greedy[len(want.Greedy)-1]
	editJSON(t, filepath.Join(folder, generationFile), "eos_token_id", fmt.Sprintf("[1000, %d]", end))
	ids, err = generate(t.Context(), want.Prompt, GenerateOptions{})
	require.NoError(t, err)
	assert.Equal(t, want.Greedy[:slices.Index(want.Greedy, end)], ids)

	for _, options := range []GenerateOptions{{Context: 65}, {Tokens: -1}, {TopK: -1}, {Temperature: math.NaN()}, {TopP: 1.1}, {TopP: math.NaN()}, {Slide: -1}, {Context: 4, Slide: 5}} {
		_, err := generate(t.Context(), want.Prompt, options)
		require.Error(t, err, options)
	}
	for _, prompt := range [][]int32{nil, {96}, {-1}} {
		_, err := generate(t.Context(), prompt, GenerateOptions{})
		require.Error(t, err, prompt)
	}
}

// someRequests differ in their lengths and in every option. Some run past their context.
func someRequests(count int) (requests []Request) {
	for i := range count {
		options := GenerateOptions{Tokens: 3 + 5*i%17, Temperature: float64(i % 3), TopK: 7 * (i % 4), TopP: []float64{0, 0.9}[i%2], Seed: uint64(i)}
		if i%5 == 4 {
			options.Context, options.Slide = 12, 1+i%4
		}
		requests = append(requests, Request{someText(1+7*i%23, uint64(i)), options})
	}
	return requests
}

func oneAtATime(t *testing.T, g *Generator, requests []Request) (all [][]int32) {
	for _, r := range requests {
		ids, err := g.Generate(t.Context(), r.Prompt, r.GenerateOptions)
		require.NoError(t, err)
		require.Len(t, ids, r.Tokens)
		all = append(all, ids)
	}
	return all
}

func TestBatchGivesWhatEachGetsAlone(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device *autograd.Device) {
		for _, format := range []Format{FP8, NVFP4} {
			g, requests := generatorOf(t, exported(t, format), device), someRequests(backend.FewRows+5)
			want, streamed := oneAtATime(t, g, requests), make([][]int32, len(requests))
			for i := range requests {
				requests[i].OnToken = func(id int32) { streamed[i] = append(streamed[i], id) }
			}
			got, err := g.GenerateBatch(t.Context(), requests...)
			require.NoError(t, err)
			assert.Equal(t, want, got)
			assert.Equal(t, want, streamed)
		}
	})
}

func TestGoroutinesGetWhatTheyGetOneAtATime(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device *autograd.Device) {
		m, err := Source{Config: smallGPT2}.Build(BuildOptions{Device: device, Recipe: named(t, "fp8-delayed")})
		require.NoError(t, err)
		cast, err := m.NewGenerator()
		require.NoError(t, err)
		for _, g := range []*Generator{generatorOf(t, exported(t, NVFP4), device), cast} {
			requests := someRequests(8)
			want := oneAtATime(t, g, requests)
			// None goes on until all have begun, so this hangs unless they run side by side.
			var begun, group sync.WaitGroup
			begun.Add(len(requests))
			for i, r := range requests {
				meet := sync.OnceFunc(func() { begun.Done(); begun.Wait() })
				r.OnToken = func(int32) { meet() }
				group.Go(func() {
					defer meet()
					got, err := g.Generate(t.Context(), r.Prompt, r.GenerateOptions)
					if assert.NoError(t, err) {
						assert.Equal(t, want[i], got)
					}
				})
			}
			group.Wait()
			assert.Len(t, g.idle, len(requests))
		}
		require.NoError(t, cast.Close())
	})
}

// Past the context's end, each token follows from a fresh reading of what is left in the window.
func TestPastTheEnd(t *testing.T) {
	const window = 10
	g := generatorOf(t, filepath.Join("testdata", "llama3"), nil)
	for _, slide := range []int{1, 4, window} {
		text := someText(7, 1)
		got, err := g.Generate(t.Context(), text, GenerateOptions{Context: window, Slide: slide, Tokens: 25})
		require.NoError(t, err)
		start := 0
		for i, id := range got {
			if len(text)-start > window {
				start += slide
			}
			want, err := g.Generate(t.Context(), text[start:], GenerateOptions{Tokens: 1})
			require.NoError(t, err)
			require.Equal(t, want[0], id, "slide %d, token %d", slide, i)
			text = append(text, id)
		}
		assert.Len(t, got, 25)
	}
}

func TestGeneratorsLife(t *testing.T) {
	device, err := autograd.Open("cpu")
	require.NoError(t, err)
	config := smallGPT2
	config.Context = 1 << 14
	m, err := Source{Config: config}.Build(BuildOptions{Device: device})
	require.NoError(t, err)
	g, err := m.NewGenerator()
	require.NoError(t, err)
	requests := someRequests(3)
	want := oneAtATime(t, g, requests)
	require.NoError(t, m.norm.Gamma.Write(slices.Repeat([]float32{float32(math.NaN())}, config.Width)))
	assert.Equal(t, want, oneAtATime(t, g, requests), "it has its own weights")
	_, err = m.Generate(t.Context(), []int32{1}, GenerateOptions{})
	require.ErrorContains(t, err, "NaN")

	_, err = g.GenerateBatch(t.Context(), requests[0], Request{Prompt: []int32{1, 96}})
	require.ErrorContains(t, err, "request 1: token 96, at position 1")
	none, err := g.GenerateBatch(t.Context())
	require.NoError(t, err)
	assert.Empty(t, none)

	ctx, cancel := context.WithCancel(t.Context())
	count, capacity := 0, 0
	ids, err := g.Generate(ctx, []int32{1}, GenerateOptions{Tokens: math.MaxInt, OnToken: func(int32) {
		if count++; count == 700 {
			capacity = int(device.Memory().Activations) / (2 * config.Layers * config.Width * 4)
			cancel()
		}
	}})
	require.ErrorIs(t, err, context.Canceled)
	assert.Len(t, ids, 700)
	assert.Less(t, capacity, 3*700, "the cache grows with the text")

	require.NoError(t, g.Close())
	require.NoError(t, g.Close())
	assert.Zero(t, device.Memory().Total)
	for _, g := range []*Generator{g, {}} {
		_, err = g.Generate(t.Context(), []int32{1}, GenerateOptions{})
		require.ErrorContains(t, err, "NewGenerator")
	}
}
