package data

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// counting is the tokens 0, 1, 2 and so on, so that a token tells its place.
type counting int

func (c counting) Len() int { return int(c) }

func (c counting) Copy(dst []int32, from int) error {
	for i := range dst {
		dst[i] = int32(from + i)
	}
	return nil
}

// numbered returns n rows of two tokens, and a token left over.
func numbered(n int) Rows { return Cut(counting(2*n+1), 1) }

func numbers(rows Rows) []int32 {
	ids := make([]int32, rows.Len())
	_ = rows.Fill(ids, make([]int32, len(ids)), 0) // counting cannot fail
	for i := range ids {
		ids[i] /= 2
	}
	return ids
}

func TestRowsAreDisjointAndTargetsFollowInputs(t *testing.T) {
	rows := Cut(counting(15), 3)
	require.Equal(t, 3, rows.Len())
	ids, targets := make([]int32, 6), make([]int32, 6)
	require.NoError(t, rows.Fill(ids, targets, 1))
	assert.Equal(t, []int32{4, 5, 6, 8, 9, 10}, ids)
	assert.Equal(t, []int32{5, 6, 7, 9, 10, 11}, targets)
}

func TestSplit(t *testing.T) {
	for _, n := range []int{2, 10, 11, 639, 640, 3200, 3201, 3264, 3265, 10_000} {
		var wantTraining, wantHeldOut []int32
		for row := range int32(n) {
			if n >= 640 && row/64%50 == 0 || n < 640 && row%10 == 0 {
				wantHeldOut = append(wantHeldOut, row)
			} else {
				wantTraining = append(wantTraining, row)
			}
		}
		training, heldOut := numbered(n).Split()
		require.Equal(t, wantTraining, numbers(training), n)
		require.Equal(t, wantHeldOut, numbers(heldOut), n)
	}
}

func TestThin(t *testing.T) {
	assert.Equal(t, []int32{0, 2, 5, 7}, numbers(numbered(10).Thin(4)))
	assert.Equal(t, []int32{0, 1, 2}, numbers(numbered(3).Thin(math.MaxInt)))
}

func TestEachEpochHasEveryRowOnceInANewOrder(t *testing.T) {
	for _, n := range []int{1, 2, 3, 16, 17, 64, 1000} {
		rows := numbered(n)
		samples := numbers(rows.Shuffled(2*n, 1))
		for epoch := range slices.Chunk(samples, n) {
			require.Equal(t, numbers(rows), slices.Sorted(slices.Values(epoch)))
		}
		assert.Equal(t, samples[:n], numbers(rows.Shuffled(n, 1)), "the length of a run changes no sample")
		if n >= 16 {
			assert.NotEqual(t, samples[:n], samples[n:])
			assert.NotEqual(t, samples, numbers(rows.Shuffled(2*n, 2)))
		}
	}
}

func TestShuffledNeighboursAreUnrelated(t *testing.T) {
	const n = 100_000
	samples, distance := numbers(numbered(n).Shuffled(n, 1)), 0.0
	for i := range n - 1 {
		distance += math.Abs(float64(samples[i+1]-samples[i])) / n
	}
	assert.InEpsilon(t, n/3.0, distance, 0.01, "two random points of a line lie a third of it apart")
}

func TestWindowsTargetEveryTokenOnce(t *testing.T) {
	for n := 2; n < 12; n++ {
		full, rest := Windows(counting(n), 4)
		seen := []int32{0}
		for _, rows := range []Rows{full, rest} {
			ids := make([]int32, rows.Len()*rows.Context())
			targets := slices.Clone(ids)
			require.NoError(t, rows.Fill(ids, targets, 0))
			seen = append(seen, targets...)
		}
		assert.Equal(t, all(t, counting(n)), seen)
	}
}

func TestSummary(t *testing.T) {
	summary := func(tokens Tokens) Summary {
		s, err := summarize(t.Context(), tokens)
		require.NoError(t, err)
		return s
	}
	assert.InDelta(t, 1.5*math.Ln2, summary(asBytes("abac")).UnigramEntropy, 1e-12)
	assert.InDelta(t, math.Log(300), summary(Random(100_000, 300, 1)).UnigramEntropy, 0.01)
	assert.Equal(t, summary(asBytes("ab")), summary(inMemory{pack([]int32{'a', 'b'}, 4), 4}))
	assert.NotEqual(t, summary(asBytes("ab")), summary(asBytes("ba")))
}
