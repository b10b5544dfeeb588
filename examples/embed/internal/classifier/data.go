package classifier

import (
	"math/rand/v2"
	"slices"
)

// Each class is several clouds of points, so that no linear model tells them apart.
const cloudsPerClass, spread = 8, 1.0

// clouds is an endless source of labelled points. No batch repeats, so a batch's
// accuracy before its update is that of unseen data.
type clouds struct {
	random  *rand.Rand
	centres [classes * cloudsPerClass][features]float32
}

func newClouds() *clouds {
	c := &clouds{random: rand.New(rand.NewPCG(1, 2))}
	for i := range c.centres {
		for j := range features {
			c.centres[i][j] = float32(c.random.NormFloat64())
		}
	}
	return c
}

// batch returns points (rows, features), and their classes one-hot (rows, classes).
func (c *clouds) batch(rows int) (points, labels []float32) {
	points, labels = make([]float32, 0, rows*features), make([]float32, rows*classes)
	for row := range rows {
		cloud := c.random.IntN(len(c.centres))
		labels[row*classes+cloud%classes] = 1
		for _, centre := range c.centres[cloud] {
			points = append(points, centre+float32(spread*c.random.NormFloat64()))
		}
	}
	return points, labels
}

// at returns the batch of a seed and a step, with each point's class as a number.
func (c *clouds) at(seed, step uint64) (points []float32, targets []int32) {
	c.random = rand.New(rand.NewPCG(seed, step))
	points, labels := c.batch(batch)
	for row := range slices.Chunk(labels, classes) {
		targets = append(targets, int32(slices.Index(row, 1)))
	}
	return points, targets
}

// accuracy returns the share of rows whose largest logit is their label's.
func accuracy(logits, labels []float32) float64 {
	rows, right := len(labels)/classes, 0
	for first := 0; first < len(labels); first += classes {
		row := logits[first:][:classes]
		if row[slices.Index(labels[first:], 1)] == slices.Max(row) {
			right++
		}
	}
	return float64(right) / float64(rows)
}
