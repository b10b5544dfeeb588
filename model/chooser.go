package model

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/decode"
)

// chooser draws tokens from logits. A GPU waits for it, so it sorts only the tokens
// that can be drawn, and keeps its memory from one draw to the next.
type chooser struct {
	// maxima has the largest logit of each group, and sorted has them in order.
	maxima, sorted []float32
	ids            []int32
	weights, few   []float32
}

// group is how many neighbouring logits are passed over at once.
const group = 256

// draw is choose for a row of a pass's results. It fetches them only if their largest are not enough.
func (c *chooser) draw(logits *decode.Logits, row int, o *GenerateOptions, random *rand.Rand) (int32, error) {
	if largest := logits.Largest(row); len(largest) > 0 && (o.Temperature == 0 || o.TopK > 0 && o.TopK < len(largest)) {
		c.few = c.few[:0]
		for _, entry := range largest {
			c.few = append(c.few, entry.Value)
		}
		at, err := c.choose(c.few, o, random)
		return largest[at].Column, err
	}
	all, err := logits.Row(row)
	if err != nil {
		return 0, err
	}
	return c.choose(all, o, random)
}

// choose draws an index from softmax(logits / Temperature), over the tokens that TopK and TopP
// leave. Of tokens that tie, the lowest ranks first.
func (c *chooser) choose(logits []float32, o *GenerateOptions, random *rand.Rand) (int32, error) {
	c.maxima = c.maxima[:0]
	for part := range slices.Chunk(logits, group) {
		if _, finite := simd.Amax(part); !finite {
			return 0, decode.ErrNonFinite
		}
		c.maxima = append(c.maxima, simd.Max(part))
	}
	best := simd.Max(c.maxima)
	if o.Temperature == 0 {
		first := slices.Index(c.maxima, best) * group
		return int32(first + slices.Index(logits[first:], best)), nil
	}
	cuts := o.TopK > 0 && o.TopK < len(logits)
	if cuts {
		c.gather(logits, c.floorOfTop(o.TopK))
		c.rank(logits)
		c.ids = c.ids[:o.TopK]
	} else {
		c.gather(logits, -math.MaxFloat32)
	}
	total := c.weigh(logits, best, o.Temperature)
	if o.TopP > 0 && o.TopP < 1 {
		if !cuts {
			// The tokens that weigh under (1 - TopP) / V of the total cannot make up the rest.
			c.gather(logits, min(best, float32(float64(best)+o.Temperature*math.Log((1-o.TopP)*total/float64(len(logits))))))
			c.rank(logits)
			c.weigh(logits, best, o.Temperature)
		}
		_, total = c.reach(o.TopP * total)
	}
	// The draw is above 0, so it never lands on a token of weight 0.
	at, _ := c.reach((1 - random.Float64()) * total)
	return c.ids[at], nil
}

// floorOfTop returns a logit that at least k reach.
func (c *chooser) floorOfTop(k int) float32 {
	if k > len(c.maxima) {
		return -math.MaxFloat32
	}
	c.sorted = append(c.sorted[:0], c.maxima...)
	slices.Sort(c.sorted)
	return c.sorted[len(c.sorted)-k]
}

// gather lists the tokens whose logits reach floor.
func (c *chooser) gather(logits []float32, floor float32) {
	c.ids = c.ids[:0]
	for i, largest := range c.maxima {
		for id := i * group; largest >= floor && id < min((i+1)*group, len(logits)); id++ {
			if logits[id] >= floor {
				c.ids = append(c.ids, int32(id))
			}
		}
	}
}

func (c *chooser) rank(logits []float32) {
	slices.SortFunc(c.ids, func(a, b int32) int { return cmp.Or(cmp.Compare(logits[b], logits[a]), cmp.Compare(a, b)) })
}

// weigh gives each listed token exp((logit - best) / temperature), and returns the sum.
func (c *chooser) weigh(logits []float32, best float32, temperature float64) float64 {
	factor := float32(min(1/temperature, math.MaxFloat32))
	c.weights = c.weights[:0]
	for _, id := range c.ids {
		c.weights = append(c.weights, (logits[id]-best)*factor)
	}
	simd.Exp(c.weights, c.weights, 0)
	_, total := c.reach(math.Inf(1))
	return total
}

// reach returns the first token at which the weights add up to goal, or else the last, with their sum so far.
func (c *chooser) reach(goal float64) (at int, sum float64) {
	for i, weight := range c.weights {
		if sum += float64(weight); sum >= goal {
			return i, sum
		}
	}
	return len(c.weights) - 1, sum
}
