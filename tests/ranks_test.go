package tests

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/ranks"
)

// The models here are so small that one bucket would hold them.
func init() { ranks.BucketElements = 500 }

type groupField = hidden.Field[*backend.Link]

// rank is an autograd.Ranks whose other ranks are goroutines. Package dist tests MPI itself.
type rank struct {
	groupField
	*env
	link *backend.Link
}

func (r rank) Rank() int { return r.link.Rank }
func (r rank) Size() int { return r.link.Size }

// together runs body for each rank, on a device of its own, and returns the results.
func together[T any](e *env, size int, body func(rank) T) []T {
	wires := make([]chan message, size*size)
	for i := range wires {
		wires[i] = make(chan message, 1)
	}
	results := make([]T, size)
	var all sync.WaitGroup
	for number := range size {
		link := &backend.Link{Rank: number, Size: size, Transport: pipes{number, size, wires}}
		engine := openEngine(e.T, e.kind)
		all.Go(func() {
			enter(e.T, e.kind, engine, func(own *env) { results[number] = body(rank{hidden.New(link), own, link}) })
		})
	}
	all.Wait()
	if e.Failed() {
		e.FailNow()
	}
	return results
}

// alike requires that all ranks have one result, and returns it.
func alike[T any](e *env, results []T) T {
	e.Helper()
	for number, result := range results {
		assert.Equal(e, results[0], result, "rank %d", number)
	}
	return results[0]
}

type message struct {
	call  string
	spans [][]byte
}

// pipes is a backend.Transport that also checks that all ranks make the same call.
type pipes struct {
	rank, size int
	wires      []chan message // from*size + to
}

func (pipes) OnDevice() bool                { return false }
func (pipes) Guard(work func() error) error { return work() }
func (pipes) Close(bool) error              { return nil }

func (p pipes) Gather(all []byte) error {
	return p.Exchange(backend.AllGather, 0, []backend.Span{{Host: all, Size: len(all)}}, 0)
}

func (p pipes) Exchange(op backend.Collective, root int, spans []backend.Span, _ uintptr) error {
	own := message{call: fmt.Sprint(op, root)}
	for _, span := range spans {
		own.call, own.spans = fmt.Sprint(own.call, " ", span.Size), append(own.spans, slices.Clone(span.Host))
	}
	patience := time.After(2 * time.Minute)
	for to := range p.size {
		select {
		case p.wires[p.rank*p.size+to] <- own:
		case <-patience:
			return errors.New("a rank stopped listening")
		}
	}
	for from := range p.size {
		select {
		case theirs := <-p.wires[from*p.size+p.rank]:
			if theirs.call != own.call {
				return fmt.Errorf("rank %d calls %s, and rank %d %s", p.rank, own.call, from, theirs.call)
			}
			for i, bytes := range theirs.spans {
				p.take(op, root, from, spans, i, bytes)
			}
		case <-patience:
			return errors.New("a rank stopped sending")
		}
	}
	return nil
}

func (p pipes) take(op backend.Collective, root, from int, spans []backend.Span, i int, theirs []byte) {
	own, part := spans[i].Host, len(theirs)/p.size
	switch {
	case op == backend.Broadcast && from == root, op <= backend.Max && from == 0:
		copy(own, theirs)
	case op == backend.Sum:
		for j, value := range backend.As[float32](theirs) {
			backend.As[float32](own)[j] += value
		}
	case op == backend.Max:
		for j, value := range backend.As[int32](theirs) {
			backend.As[int32](own)[j] = max(backend.As[int32](own)[j], value)
		}
	case op == backend.AllToAll && i == 0:
		copy(spans[1].Host[from*part:], theirs[p.rank*part:][:part])
	case op == backend.AllGather:
		copy(own[from*part:], theirs[from*part:][:part])
	}
}
