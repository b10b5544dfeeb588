package report

import "math"

// Cast is what quantizing did to one of a layer's tensors at one step.
type Cast struct {
	Step  int    `json:"step"`
	Layer string `json:"layer"`
	// Tensor is "input", "weight" or "gradient".
	Tensor string `json:"tensor"`
	// Format is "E4M3", "BF16" and so on.
	Format string `json:"format"`
	Amax   Number `json:"amax"`
	Scale  Number `json:"scale"`
	// Flushed and Saturated are shares of the values, from 0 to 1.
	Flushed   Number `json:"flushed"`
	Saturated Number `json:"saturated"`
	// SNR is in dB, and +Inf where nothing changed.
	SNR Number `json:"snr_db"`
	// NotFinite says that the tensor held a NaN or an Inf, which JSON could not tell from an SNR of +Inf.
	NotFinite bool `json:"not_finite,omitempty"`
}

// Settled returns a cast as JSON gives it back.
func Settled(c Cast) Cast {
	for _, figure := range []*Number{&c.Amax, &c.Scale, &c.Flushed, &c.Saturated, &c.SNR} {
		*figure = NumberOf(float64(*figure))
	}
	if !c.SNR.known() && !c.NotFinite {
		c.SNR = Number(math.Inf(1))
	}
	return c
}
