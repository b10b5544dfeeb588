package command

import (
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/study"
)

// peakRates are dense BF16 operations a second, from NVIDIA's datasheets, by the
// name that a card gives itself.
var peakRates = map[string]float64{
	"NVIDIA H200":           989e12,
	"NVIDIA H100 80GB HBM3": 989e12,
	"NVIDIA A100-SXM4-80GB": 312e12,
	"NVIDIA A100-SXM4-40GB": 312e12,
}

// utilisation is the share of a device's peak BF16 rate that training at that speed
// needs, or NaN for a device that is not in the table. A token takes six operations
// for each weight, and 6*T*C in each layer's causal attention.
func utilisation(c model.Config, context int, tokensPerS study.Number, device string) study.Number {
	peak, known := peakRates[device]
	if !known {
		return study.Number(math.NaN())
	}
	operations := 6 * (float64(c.Parameters()) + float64(c.Layers*context*c.Width))
	return tokensPerS * study.Number(operations/peak)
}

func describeUtilisation(share study.Number) string {
	if math.IsNaN(float64(share)) {
		return "unknown"
	}
	return fmt.Sprintf("%.0f%% of the peak BF16 rate", 100*share)
}
