package program

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
)

// span is the kernels, both ends included, during which a tensor must keep its value.
type span struct {
	tensor      backend.Tensor
	first, last int
}

// randomProgram has each kernel make a tensor from an earlier one, and pins a few.
func randomProgram(random *rand.Rand) (b *Builder, spans []span) {
	b = new(Builder)
	count := 1 + random.IntN(60)
	for i := range count {
		k := &backend.SumShards{Out: backend.NewTensor(quant.FP32, 1, 1+random.IntN(1<<random.IntN(12)))}
		if i > 0 {
			read := &spans[max(random.IntN(i), random.IntN(i))]
			k.In, read.last = read.tensor, max(read.last, i)
		}
		b.Emit(k)
		if spans = append(spans, span{k.Out, i, i}); random.IntN(10) == 0 {
			b.Pin(k.Out)
			spans[i].last = count
		}
	}
	return b, spans
}

func TestLiveTemporariesNeverOverlap(t *testing.T) {
	const base = 1 << 20
	for seed := range uint64(500) {
		b, spans := randomProgram(rand.New(rand.NewPCG(seed, 0)))
		all := b.temporaries()
		size := arrange(all)
		for _, temporary := range all {
			temporary.placeIn(&backend.Buffer{Address: base}, 0)
		}
		for i, one := range spans {
			start := int(one.tensor.Buffer.Address) - base
			require.True(t, start >= 0 && start%backend.Alignment == 0 && start+one.tensor.Size() <= size, "seed %d: tensor %d is at %d of %d", seed, i, start, size)
			for j, other := range spans[:i] {
				otherStart := int(other.tensor.Buffer.Address) - base
				if one.first <= other.last && start < otherStart+other.tensor.Size() && otherStart < start+one.tensor.Size() {
					t.Fatalf("seed %d: tensors %d and %d are alive together, and overlap", seed, j, i)
				}
			}
		}
	}
}

// chain copies from through count temporaries into to.
func chain(from, to backend.Tensor, count int) *Builder {
	b := new(Builder)
	for range count {
		next := backend.NewTensor(quant.FP32, from.Rows, from.Cols)
		b.Emit(&backend.Cast{Source: backend.Read(from), Dense: next})
		from = next
	}
	b.Emit(&backend.Cast{Source: backend.Read(from), Dense: to})
	return b
}

func TestProgramsShareOneSmallArena(t *testing.T) {
	const elements = backend.Alignment / 4
	device := backend.NewDevice(reference.Engine{})
	scope := NewScope(backend.HeapOf(device))
	in, out := make([]float32, elements), make([]float32, elements)
	from, to := backend.HostTensor(in, 1, elements), backend.HostTensor(out, 1, elements)
	programs := scope.Link(false, chain(from, to, 20), chain(from, to, 3))
	require.NoError(t, scope.Err())
	assert.EqualValues(t, 2*backend.Alignment+backend.NewControl().Size(), device.Memory().Total)
	for i, p := range programs {
		in[i] = 7
		require.NoError(t, p.Run(new(backend.Control)))
		assert.Equal(t, in, out)
	}
	require.NoError(t, scope.Close())
	assert.Zero(t, device.Memory().Total)
}

func TestEachTemporaryTakesTheLowestGap(t *testing.T) {
	for seed := range uint64(200) {
		b, _ := randomProgram(rand.New(rand.NewPCG(seed, 1)))
		all := b.temporaries()
		arrange(all) // which leaves them in the order of their placing
		for i, one := range all {
			meets := func(offset int) bool {
				return slices.ContainsFunc(all[:i], func(other *temporary) bool {
					return other.first <= one.last && one.first <= other.last && offset < other.offset+other.size && other.offset < offset+one.size
				})
			}
			lowest := 0
			for meets(lowest) {
				lowest += backend.Alignment
			}
			require.Equal(t, lowest, one.offset, "seed %d", seed)
		}
	}
}
