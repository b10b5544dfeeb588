package simd

//go:generate go run -C gen . -out ../routines_amd64.s -stubs ../routines_amd64.go -pkg simd

import (
	"runtime"

	"golang.org/x/sys/cpu"
)

var (
	// avx2 and avx512 are also read by the assembly.
	avx2   = cpu.X86.HasAVX2 && cpu.X86.HasFMA
	avx512 = avx2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL
	// neon is part of every arm64 CPU. Only Product and Dots use it.
	neon = runtime.GOARCH == "arm64"
)

// Lanes is the number of float32 values in a vector of AVX2.
const Lanes = 8

// Name returns the instructions in use.
func Name() string {
	switch {
	case bf16Unit() == amx:
		return "AVX-512+AMX"
	case bf16Unit() == dotProduct:
		return "AVX-512+BF16"
	case avx512:
		return "AVX-512"
	case avx2:
		return "AVX2+FMA"
	case neon:
		return "NEON"
	default:
		return "plain Go"
	}
}
