//go:build !arm64

package simd

// stripNEON is called on arm64 alone.
func stripNEON(_, _, _, _, _ *float32, _, _, _, _, _, _, _, _, _ int, _ float32) {}

// So are these.
var dots32NEON, dots16NEON, dots8NEON, dots4NEON dotsRoutine
