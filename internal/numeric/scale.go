package numeric

import (
	"math"

	"github.com/octocoral-ml/octocoral/quant"
)

const exponentMask = 0x7F800000

// Scale is the factor that carries amax to limit, a format's largest value.
func Scale(amax, limit, epsilon float32, powerOfTwo bool) float32 {
	amax = max(amax, epsilon)
	if amax == 0 || !Finite(amax) {
		return 1
	}
	scale := min(limit/amax, math.MaxFloat32)
	if powerOfTwo {
		// The floor keeps the scale and its inverse finite for FP4's small limits.
		return math.Float32frombits(max(math.Float32bits(scale)&exponentMask, 0x00400000))
	}
	return max(scale, 0x1p-127)
}

// TensorScale returns the scale of a tensor that is one block, and the amax to
// record with it. It notes amax in the history if state asks for that.
func TensorScale(spec quant.Spec, amax float32, state State) (scale, recorded float32) {
	current := Scale(amax, spec.Format.Max(), spec.Epsilon, spec.Scale == quant.ScalePowerOfTwo)
	if spec.History.Length == 0 {
		return current, amax
	}
	if state.Observe {
		state.History.observe(amax)
	}
	if state.History.WarmingUp(spec) {
		return current, 0
	}
	return state.History.Scale(), 0
}

// GlobalScale is the upper level of two-level scaling: it brings the largest
// block's scale to the top of E4M3.
func GlobalScale(amax float32, format quant.Format) float32 {
	return Scale(amax, format.Max()*quant.E4M3.Max(), 0, false)
}

// BlockScale returns the factor that a block's values are multiplied by before
// their cast, and the factor that is stored to undo it.
func BlockScale(spec quant.Spec, amax, global float32) (encode, decode float32) {
	limit := spec.Format.Max()
	switch spec.Scale {
	case quant.ScaleMXUp:
		decode = quant.E8M0.Round(amax * (1 / limit))
	case quant.ScaleMXDown:
		code := uint32(0xFF)
		if Finite(amax) {
			headroom := math.Float32bits(limit)>>23 - 127
			code = max(math.Float32bits(amax)>>23, headroom) - headroom
		}
		decode = quant.E8M0.Decode(code)
	case quant.ScaleTwoLevel:
		decode = quant.E4M3.Round(amax * (global * (1 / limit)))
		return TwoLevelFactor(decode, global), decode
	default:
		encode = Scale(amax, limit, spec.Epsilon, spec.Scale == quant.ScalePowerOfTwo)
		return encode, 1 / encode
	}
	return 1 / decode, decode
}

// QuantileStep is the divisor that carries a quantile to the format's largest value.
func QuantileStep(quantile float32, format quant.Format) float32 {
	if step := quantile / format.Max(); step > 0 && Finite(step) {
		return step
	}
	return 1
}
