package model

import (
	"errors"
	"math"
)

// Rope gives the frequencies of the rotation: f = Theta^(-2i/D) for the pair i of a head.
type Rope struct {
	// Theta is 10,000 by default.
	Theta float64
	// Factor, unless it is 0, stretches the context as Llama 3 does. A pair that turns fewer than
	// LowFrequencyFactor times in OriginalContext tokens is slowed by Factor, one that turns
	// more than HighFrequencyFactor times is left alone, and those between are blended.
	Factor, LowFrequencyFactor, HighFrequencyFactor float64
	OriginalContext                                 int
}

func (r Rope) check() error {
	positive := func(x float64) bool { return float32(x) > 0 && x <= math.MaxFloat32 }
	switch {
	case !positive(r.Theta):
		return errors.New("the rotation's theta must be above 0, and finite")
	case r == Rope{Theta: r.Theta}:
	case !positive(r.Factor) || !positive(r.LowFrequencyFactor) || !positive(r.HighFrequencyFactor-r.LowFrequencyFactor) || r.OriginalContext < 1:
		return errors.New("the rotation's llama3 scaling needs a factor, a low frequency factor, a higher high one and an original context, all above 0")
	}
	return nil
}

// frequencies returns D/2 of them. They are rounded where transformers rounds them, since
// at position 8,000 a frequency's last bit moves the angle by 0.0005.
func (r Rope) frequencies(headWidth int) []float32 {
	all := make([]float32, headWidth/2)
	for i := range all {
		all[i] = 1 / float32(math.Pow(r.Theta, float64(float32(2*i)/float32(headWidth))))
		if f := float64(all[i]); r.Factor != 0 {
			turns := float64(r.OriginalContext) * f / (2 * math.Pi)
			s := min(max((turns-r.LowFrequencyFactor)/(r.HighFrequencyFactor-r.LowFrequencyFactor), 0), 1)
			all[i] = float32(s*f + (1-s)*f/r.Factor)
		}
	}
	return all
}
