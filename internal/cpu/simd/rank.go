package simd

import "math"

// Keys maps values, or their magnitudes, to integers that sort as they do. NaN and
// -0 count as 0. keys may be x's own memory.
func Keys(keys []int32, x []float32, magnitudes bool) {
	keep := ^uint32(0)
	if magnitudes {
		keep &^= signBit
	}
	for i := keysAVX2(keys, x, keep); i < len(keys); i++ {
		bits := math.Float32bits(x[i]) & keep
		magnitude, negative := int32(bits&^signBit), int32(bits)>>31
		if magnitude > infBits {
			magnitude = 0
		}
		keys[i] = (magnitude ^ negative) - negative
	}
}

// KeyValue undoes Keys.
func KeyValue(key int32) float32 {
	if key < 0 {
		return -math.Float32frombits(uint32(-key))
	}
	return math.Float32frombits(uint32(key))
}

// Bubble is one pass of a bubble sort down each of the Lanes columns of keys. It
// moves their largest keys, or their smallest, to the first row.
func Bubble(keys []int32, largest bool) {
	best, rest := (*[Lanes]int32)(keys), keys[Lanes:]
	if largest {
		for i := bubbleLargestAVX2(best, rest); i < len(rest); i++ {
			at := &best[i&(Lanes-1)]
			*at, rest[i] = max(*at, rest[i]), min(*at, rest[i])
		}
		return
	}
	for i := bubbleSmallestAVX2(best, rest); i < len(rest); i++ {
		at := &best[i&(Lanes-1)]
		*at, rest[i] = min(*at, rest[i]), max(*at, rest[i])
	}
}

// Outside sets bit i%8 of marks[i/8] where x[i] is below low or above high, and
// clears all other bits.
func Outside(marks []byte, x []float32, low, high float32) {
	i := outsideAVX2(marks, x, low, high)
	clear(marks[i/8:])
	for ; i < len(x); i++ {
		if x[i] < low || x[i] > high {
			marks[i/8] |= 1 << (i % 8)
		}
	}
}
