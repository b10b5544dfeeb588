package report

import (
	"math"
	"slices"
)

// measure is one way in which a cast can be bad. No single one finds an outlier: under
// one scale for the tensor it raises the SNR, and under block scales it loses few values.
type measure struct {
	title string
	// edges part the shades of a heat map, from good to bad. They are the same in every report.
	edges [shadeCount - 1]float64
	// sign is -1 where less is worse.
	sign float64
	// of may return NaN. usualAmax is that of the same tensor in the median layer.
	of func(cast Cast, usualAmax float64) float64
}

// The places in measures.
const (
	bySNR = iota
	byLost
	byAmax
)

var measures = [...]measure{
	// E4M3 gives about 31 dB, E5M2 25, and FP4 17 to 23.
	bySNR: {"Signal to noise (dB)", [...]float64{40, 29, 24, 21, 18, 15, 10}, -1,
		func(c Cast, _ float64) float64 { return float64(c.SNR) }},
	byLost: {"Flushed or saturated (%)", [...]float64{0.1, 1, 5, 10, 20, 40, 70}, 1,
		func(c Cast, _ float64) float64 { return 100 * float64(c.Flushed+c.Saturated) }},
	byAmax: {"Amax over the median layer's", [...]float64{2, 5, 10, 30, 100, 300, outOfLine}, 1,
		func(c Cast, usualAmax float64) float64 { return float64(c.Amax) / usualAmax }},
}

// outOfLine is how many times the median layer's amax earns a warning. In a sound run,
// the first block's gradients reach tens of times the median.
const outOfLine = 1000

// shade is a heat map's cell: blank, then 1 to shadeCount from good to bad, then notFinite.
type shade uint8

const (
	blank      shade = 0
	shadeCount       = 8
	notFinite  shade = shadeCount + 1
)

func (m measure) worse(a, b float64) bool { return m.sign*a > m.sign*b }

// shadeOf gives a figure on an edge the worse shade.
func (m measure) shadeOf(figure float64) shade {
	s := shade(1)
	for _, edge := range m.edges {
		if !m.worse(edge, figure) {
			s++
		}
	}
	return s
}

// finite allows the infinite SNR of a cast that changed nothing.
func (c Cast) finite() bool {
	return c.Amax.known() && c.Flushed.known() && c.Saturated.known() && (c.SNR.known() || c.SNR > 0)
}

// narrow reports whether the cast is to fewer bits than the baseline has.
func (c Cast) narrow() bool { return c.Format != "BF16" && c.Format != "FP32" }

// usualAmax returns a tensor's median amax over the layers, from the casts of one step.
// Of two middle ones it takes the lower, as an outlier spreads to the layers after it.
func usualAmax(casts []Cast, tensor string) float64 {
	var amaxes []float64
	for _, cast := range casts {
		if cast.Tensor == tensor && cast.Amax.known() && cast.Amax > 0 {
			amaxes = append(amaxes, float64(cast.Amax))
		}
	}
	if len(amaxes) == 0 {
		return math.Inf(1) // so that an amax of zero is in line
	}
	slices.Sort(amaxes)
	return amaxes[(len(amaxes)-1)/2]
}
