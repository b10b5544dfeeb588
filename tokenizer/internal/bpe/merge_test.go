package bpe

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// reference is the definition: it takes the first merge that fits anywhere, and starts again.
func reference(merges []Merge, ids []int32) []int32 {
	for _, m := range merges {
		for i := range len(ids) - 1 {
			if ids[i] == m.Left && ids[i+1] == m.Right {
				return reference(merges, slices.Replace(ids, i, i+2, m.Result))
			}
		}
	}
	return ids
}

func TestEveryWayOfMergingAgrees(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		var merges []Merge
		for next := int32(3); next < 24; {
			m := Merge{rng.Int32N(next) * rng.Int32N(2), rng.Int32N(next), next}
			if !slices.ContainsFunc(merges, func(o Merge) bool { return o.Left == m.Left && o.Right == m.Right }) {
				merges, next = append(merges, m), next+1
			}
		}
		// A file need not list merges in the order of training.
		rng.Shuffle(len(merges), func(i, j int) { merges[i], merges[j] = merges[j], merges[i] })
		model := New(len(merges))
		copy(model.Bytes[:], []int32{0, 1, 2})
		for _, m := range merges {
			model.Add(m)
		}
		cache := model.NewCache()
		for range 50 {
			word := make([]byte, 1+rng.IntN(1<<rng.IntN(9)))
			ids := make([]int32, len(word))
			for i := range word {
				ids[i] = rng.Int32N(3)
				word[i] = byte(ids[i])
			}
			want := reference(merges, ids)
			require.Equal(t, want, cache.Append(nil, string(word)))
			require.Equal(t, want, cache.Append(nil, string(word)), "from the cache")
		}
	}
}
