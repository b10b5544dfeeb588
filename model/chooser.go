package model

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
)

// chooser draws a token from logits.
type chooser struct {
	temperature float64
	topK        int
	random      *rand.Rand
}

// newChooser returns a chooser that draws from softmax(logits / temperature) over the
// topK likeliest tokens, or over all if topK is 0. A temperature of 0 takes the likeliest.
func newChooser(temperature float64, topK int, seed uint64) *chooser {
	return &chooser{temperature: temperature, topK: topK, random: rand.New(rand.NewPCG(seed, 0))}
}

// choose returns an index into logits. Of tokens that tie, the lowest ranks first.
func (c *chooser) choose(logits []float32) (int32, error) {
	ids := make([]int32, len(logits))
	for i, logit := range logits {
		if ids[i] = int32(i); math.IsNaN(float64(logit)) || math.IsInf(float64(logit), 0) {
			return 0, errors.New("the model's output holds NaN or Inf: check its weights, or use a recipe of more precision")
		}
	}
	rank := func(a, b int32) int { return cmp.Or(cmp.Compare(logits[b], logits[a]), cmp.Compare(a, b)) }
	best := slices.MinFunc(ids, rank)
	if c.temperature == 0 {
		return best, nil
	}
	if c.topK > 0 && c.topK < len(ids) {
		slices.SortFunc(ids, rank)
		ids = ids[:c.topK]
	}
	cumulative, total := make([]float64, len(ids)), 0.0
	for i, id := range ids {
		total += math.Exp((float64(logits[id]) - float64(logits[best])) / c.temperature)
		cumulative[i] = total
	}
	// The draw is above 0, so it never lands on a token of weight 0.
	at, _ := slices.BinarySearch(cumulative, (1-c.random.Float64())*total)
	return ids[at], nil
}
