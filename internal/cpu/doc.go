// Package cpu is the engine that runs kernels on the host's cores.
//
// Compile cuts each kernel into steps of independent tasks, and sets aside all the
// scratch memory that they need. A task widens a band of rows to FP32, works on it
// in cache with package simd, and stores it. Every sum is taken in an order that
// depends on shapes alone, so results do not depend on the number of threads.
package cpu
