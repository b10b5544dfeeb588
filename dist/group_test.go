package dist

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/mpitest"
)

// asRank, in its environment, makes the test binary one rank of the test that started it.
const asRank = "OCTOCORAL_TEST_AS_RANK"

func TestOverMPI(t *testing.T) {
	const size = 3
	if os.Getenv(asRank) == "" {
		out, err := mpitest.Command(t, []string{asRank + "=1"}, mpitest.Ranks{Count: size, Args: []string{"-test.run=^TestOverMPI$"}}).CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Equal(t, size, strings.Count(string(out), "PASS"), "%s", out)
		return
	}
	g, err := Join(t.Context(), Options{Device: "cpu"})
	require.NoError(t, err)
	assert.Equal(t, []any{size, "mpi", "cpu"}, []any{g.Size(), g.Transport(), g.Device().Name()})
	_, err = Join(t.Context(), Options{Device: "cpu"})
	require.ErrorContains(t, err, "only once")

	values := []float64{1, float64(g.Rank())}
	require.NoError(t, g.Sum(values))
	assert.Equal(t, []float64{3, 3}, values)
	checkFailures(t, g)
	checkCollectives(t, g)
	require.NoError(t, g.Close())
	require.ErrorIs(t, g.Sum(values), ErrLost)
}

func checkFailures(t *testing.T, g *Group) {
	full := errors.New("the disk is full")
	require.NoError(t, g.Check(nil))
	require.ErrorIs(t, g.Check([]error{nil, context.Canceled, nil}[g.Rank()]), context.Canceled)
	if err := g.Check([]error{context.Canceled, full, errors.New("so is this")}[g.Rank()]); g.Rank() == 1 {
		assert.Equal(t, full, err)
	} else {
		require.ErrorIs(t, err, ErrPeer)
		require.ErrorContains(t, err, "rank 1: the disk is full")
	}
	require.NoError(t, g.Agree(map[string]string{"seed": "1"}))
	err := g.Agree(map[string]string{"seed": "1", "rate": fmt.Sprint(g.Rank() / 2)})
	require.ErrorContains(t, err, `rate is "0" on rank 0, but "1" on rank 2`)
	assert.Equal(t, g.Rank() > 0, errors.Is(err, ErrPeer))
}

// checkCollectives mixes tensors that travel together with one that is too large to.
func checkCollectives(t *testing.T, g *Group) {
	run := func(op backend.Collective, tensors ...[]float32) {
		k := backend.Exchange{}
		for _, values := range tensors {
			k.Tensors = append(k.Tensors, backend.HostTensor(values, 1, len(values)))
		}
		require.NoError(t, g.link.Exchange(op, 1, k.Spans(), 0))
	}
	own := float32(g.Rank() + 1)
	for op, want := range []float32{backend.Sum: 6, backend.Max: 3, backend.Broadcast: 2} {
		var tensors [][]float32
		for i, length := range []int{1, 5, 1<<20 + 1, 2, 3} {
			tensors = append(tensors, slices.Repeat([]float32{own * float32(i+1)}, length))
		}
		run(backend.Collective(op), tensors...)
		for i, values := range tensors {
			assert.Equal(t, []float32{want * float32(i+1)}, slices.Compact(values), "collective %d", op)
		}
	}
	received := make([]float32, 3)
	run(backend.AllToAll, []float32{10 * own, 10*own + 1, 10*own + 2}, received)
	assert.Equal(t, []float32{9 + own, 19 + own, 29 + own}, received)
	run(backend.AllGather, received)
	assert.Equal(t, []float32{10, 21, 32}, received)
}
