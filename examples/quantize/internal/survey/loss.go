package survey

import (
	"math"

	"github.com/octocoral-ml/octocoral/quant"
)

// Loss is what quantizing did to a matrix. Shares are of all its elements.
type Loss struct {
	// SNR is 10 log10(Σx² / Σerror²) in decibels, or nil if nothing changed.
	SNR *float64 `json:"snr_db"`
	// MedianError is the lower median of the absolute errors.
	MedianError float32 `json:"median_error"`
	MaxError    float32 `json:"max_error"`
	// Flushed is the share that were not zero and became zero.
	Flushed float64 `json:"flushed"`
	// Saturated is the share that lay beyond the largest value of their block.
	Saturated float64 `json:"saturated"`
}

// compare measures q, whose values are rounded, against the original values.
func compare(values, rounded []float32, q *quant.Tensor) Loss {
	// An exact scale maps amax to the largest code, but for its own rounding.
	const slack = 1 + 1e-6
	var (
		loss          Loss
		signal, noise float64
		distances     = make([]float32, len(values))
		largest       = slack * float64(q.Spec.Format.Max()) * float64(q.Scale)
	)
	for i, value := range values {
		magnitude, distance := math.Abs(float64(value)), math.Abs(float64(value)-float64(rounded[i]))
		signal += magnitude * magnitude
		noise += distance * distance
		distances[i] = float32(distance)
		loss.MaxError = max(loss.MaxError, distances[i])
		if value != 0 && rounded[i] == 0 {
			loss.Flushed++
		} else if magnitude > largest*float64(q.BlockScale(i/q.Cols, i%q.Cols)) {
			loss.Saturated++
		}
	}
	if noise > 0 {
		loss.SNR = new(10 * math.Log10(signal/noise))
	}
	loss.MedianError = median(distances)
	loss.Flushed /= float64(len(values))
	loss.Saturated /= float64(len(values))
	return loss
}

// median selects the lower median a byte at a time, which takes four passes
// where a sort takes dozens. Magnitudes order as their bits do.
func median(magnitudes []float32) float32 {
	var found, known uint32
	rank := (len(magnitudes) - 1) / 2
	for shift := 24; shift >= 0; shift -= 8 {
		var counts [256]int
		for _, magnitude := range magnitudes {
			if bits := math.Float32bits(magnitude); bits&known == found {
				counts[byte(bits>>shift)]++
			}
		}
		var digit uint32
		for ; rank >= counts[digit]; digit++ {
			rank -= counts[digit]
		}
		found, known = found|digit<<shift, known|0xFF<<shift
	}
	return math.Float32frombits(found)
}
