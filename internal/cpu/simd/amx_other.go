//go:build !linux

package simd

// permitAMX refuses, since AMX has run on Linux alone.
func permitAMX() bool { return false }
