// Package cpu is the engine that runs kernels on the host's cores.
//
// Compile cuts each kernel into steps of independent tasks, and sets aside all the
// scratch memory that they need. A task widens a band of rows to FP32, works on it
// in cache with package simd, and stores it. Products have three ways: few rows by
// codes as they are stored, BF16 in tiles where the processor multiplies it, and
// anything else in FP32 panels. Every sum is taken in an order that depends on shapes
// alone, so results do not depend on the number of threads.
package cpu
