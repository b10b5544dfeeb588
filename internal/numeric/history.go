package numeric

import (
	"math"

	"github.com/octocoral-ml/octocoral/quant"
)

// History is the state of delayed scaling, laid out as on a device: the scale,
// the number of updates so far (it stops at the length), this step's amax, and
// then the earlier steps' amaxes, oldest first.
type History []float32

const (
	historyScale = iota
	historyUpdates
	historyPending
)

// PendingAmax is the index in a History of this step's amax.
const PendingAmax = historyPending

// NewHistory returns the state before the first step.
func NewHistory(spec quant.Spec) History {
	h := make(History, historyPending+spec.History.Length)
	h[historyScale] = float32(math.Ldexp(1, spec.History.FirstExponent))
	return h
}

// Scale returns the scale that the next cast uses.
func (h History) Scale() float32 { return h[historyScale] }

// WarmingUp reports whether casts still scale by their own amax.
func (h History) WarmingUp(spec quant.Spec) bool {
	return spec.History.WarmUp && h[historyUpdates] < float32(spec.History.Length)
}

func (h History) observe(amax float32) { h[historyPending] = max(h[historyPending], amax) }

// Discard forgets this step's amax.
func (h History) Discard() { h[historyPending] = 0 }

// Update ends a step: it sets the scale and ages the amaxes. A step that saw
// nothing but zeros changes nothing.
func (h History) Update(spec quant.Spec) {
	window := h[historyPending:]
	latest := window[0]
	if latest == 0 {
		return
	}
	amax := latest
	if !spec.History.MostRecent {
		amax = Amax(window)
	}
	copy(window, window[1:])
	window[len(window)-1] = latest
	window[0] = 0
	h[historyUpdates] = min(h[historyUpdates]+1, float32(len(window)))
	if Finite(amax) {
		limit := float32(math.Ldexp(float64(spec.Format.Max()), -spec.History.Margin))
		h[historyScale] = Scale(amax, limit, spec.Epsilon, spec.Scale == quant.ScalePowerOfTwo)
	}
}
