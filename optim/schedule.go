package optim

import "math"

// Schedule returns the factor on the learning rate for a step, counted from 0.
// Skipped steps do not count.
type Schedule func(step int) float64

// WarmupCosine rises in a line to 1 over the first warmup steps, then follows
// half a cosine down to floor at the end of steps, and stays there.
func WarmupCosine(warmup, steps int, floor float64) Schedule {
	return func(step int) float64 {
		if step < warmup {
			return float64(step+1) / float64(warmup)
		}
		progress := min(float64(step-warmup)/float64(max(steps-warmup, 1)), 1)
		return floor + (1-floor)*(1+math.Cos(math.Pi*progress))/2
	}
}
