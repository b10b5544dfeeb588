package autograd

import (
	"cmp"
	"math"

	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/quant"
)

// Telemetry has a [VM] measure, on the device, what its casts do to the input, the
// weight and the gradient of every linear layer. It changes no result.
type Telemetry struct {
	// Report turns telemetry on. RunAll calls it at the end of each sampled step,
	// with the layers in forward order. It may keep the slice.
	Report func([]CastStats)
	// Every samples the first step and each multiple of this: 50 by default.
	Every int
}

const defaultSampleInterval = 50

// interval returns 0 if telemetry is off.
func (t Telemetry) interval() int {
	if t.Report == nil {
		return 0
	}
	return cmp.Or(t.Every, defaultSampleInterval)
}

// CastStats compares a tensor with the values that its first product multiplied,
// in a step's last micro-batch. After a Hadamard transform, it compares both as
// transformed.
type CastStats struct {
	// Step counts from 1, with the solver's skipped steps and any that it restored.
	Step  int
	Layer string
	// Tensor is "input", "weight" or "gradient", which is that of the layer's output.
	Tensor string
	Format quant.Format
	// Amax is the largest magnitude before the cast, NaN apart.
	Amax float64
	// Scale multiplied the values before they were rounded. Where each block has
	// its own, it is the least.
	Scale float64
	// Flushed is the share of the elements that were not zero and became zero.
	// Saturated is the share that lay beyond the most that their block's codes
	// hold, even if a residual keeps the rest.
	Flushed, Saturated float64
	// SNR is 10 log10(Σx² / Σerror²) in decibels: +Inf if nothing changed, and NaN
	// if the tensor holds a NaN or an Inf. One huge value raises it, however much
	// else is lost, so read Flushed beside it.
	SNR float64
}

func statsOf(probes []lower.Probe, step int) []CastStats {
	stats := make([]CastStats, len(probes))
	for i, p := range probes {
		stats[i] = CastStats{
			Step: step, Layer: p.Layer, Tensor: p.Role.String(), Format: p.Format, Amax: float64(p.Amax), Scale: 1 / float64(p.Step),
			Flushed: float64(p.Flushed), Saturated: float64(p.Saturated), SNR: -10 * math.Log10(float64(p.Noise)),
		}
	}
	return stats
}
