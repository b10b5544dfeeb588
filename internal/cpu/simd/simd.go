package simd

//go:generate go run -C gen . -out ../avx2_amd64.s -stubs ../avx2_amd64.go -pkg simd

import (
	"runtime"

	"golang.org/x/sys/cpu"
)

var (
	// avx2 is also read by the assembly.
	avx2 = cpu.X86.HasAVX2 && cpu.X86.HasFMA
	// neon is part of every arm64 CPU. Only Product and Dots use it.
	neon = runtime.GOARCH == "arm64"
)

// Lanes is the number of float32 values in a vector.
const Lanes = 8

// Name returns the instructions in use.
func Name() string {
	switch {
	case avx2:
		return "AVX2+FMA"
	case neon:
		return "NEON"
	default:
		return "plain Go"
	}
}
