package simd

import "math"

const (
	signBit = 1 << 31
	infBits = 0x7F800000
)

var inf = math.Float32frombits(infBits)

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ signBit) }

// clamp keeps NaN, and the sign of a zero.
func clamp(x, low, high float32) float32 {
	switch {
	case x < low:
		return low
	case x > high:
		return high
	default:
		return x
	}
}

// Add computes x + y.
func Add(dst, x, y []float32) {
	for i := addAVX2(dst, x, y); i < len(dst); i++ {
		dst[i] = x[i] + y[i]
	}
}

// Multiply computes x * y.
func Multiply(dst, x, y []float32) {
	for i := multiplyAVX2(dst, x, y); i < len(dst); i++ {
		dst[i] = x[i] * y[i]
	}
}

// Divide computes x / y.
func Divide(dst, x, y []float32) {
	for i := divideAVX2(dst, x, y); i < len(dst); i++ {
		dst[i] = x[i] / y[i]
	}
}

// Raise lifts each amax to the magnitude of x, skipping NaN.
func Raise(amax, x []float32) {
	for i := raiseAVX2(amax, amax, x); i < len(amax); i++ {
		if abs(x[i]) > amax[i] {
			amax[i] = abs(x[i])
		}
	}
}

// Scale computes x * factor.
func Scale(dst, x []float32, factor float32) { ScaleWithin(dst, x, factor, inf) }

// ScaleWithin computes x * factor, saturating at ±limit.
func ScaleWithin(dst, x []float32, factor, limit float32) {
	for i := scaleAVX2(dst, x, factor, limit); i < len(dst); i++ {
		dst[i] = clamp(x[i]*factor, -limit, limit)
	}
}

// Spread repeats each value of x run times, as far as dst goes.
func Spread(dst, x []float32, run int) {
	i := 0
	if run%Lanes == 0 || run >= len(dst) {
		i = spreadAVX2(dst[:min(len(dst), len(x)*run)], x, run)
	}
	for i < len(dst) {
		value := x[i/run]
		for end := min((i/run+1)*run, len(dst)); i < end; i++ {
			dst[i] = value
		}
	}
}

// Clamp limits x in place.
func Clamp(x []float32, low, high float32) {
	for i := clampAVX2(x, low, high); i < len(x); i++ {
		x[i] = clamp(x[i], low, high)
	}
}

// Sum adds up x. Here and below, the plain loop sums in float64, as its one long
// chain would otherwise lose more than the assembly's eight.
func Sum(x []float32) float32 {
	done, partial := sumAVX2(x)
	total := float64(partial)
	for _, value := range x[done:] {
		total += float64(value)
	}
	return float32(total)
}

// Dot adds up x * y.
func Dot(x, y []float32) float32 {
	i, partial := dotAVX2(x, y)
	total := float64(partial)
	for ; i < len(x); i++ {
		total += float64(x[i] * y[i])
	}
	return float32(total)
}

// Squares adds up (x - center)².
func Squares(x []float32, center float32) float32 {
	done, partial := squaresAVX2(x, center)
	total := float64(partial)
	for _, value := range x[done:] {
		total += float64((value - center) * (value - center))
	}
	return float32(total)
}

// Max returns the largest value, skipping NaN.
func Max(x []float32) float32 {
	done, largest := maxAVX2(x)
	if done == 0 {
		largest = -inf
	}
	for _, value := range x[done:] {
		if value > largest {
			largest = value
		}
	}
	return largest
}

// Amax returns the largest magnitude, skipping NaN, and whether all of x is finite.
func Amax(x []float32) (amax float32, finite bool) {
	done, amax, top := amaxAVX2(x)
	largest := math.Float32bits(amax)
	for _, value := range x[done:] {
		magnitude := math.Float32bits(value) &^ signBit
		if top = max(top, magnitude); magnitude <= infBits {
			largest = max(largest, magnitude)
		}
	}
	return math.Float32frombits(largest), top < infBits
}
