// Package pose lets tests run an older GPU's kernels on a newer one.
package pose

// Capability is the compute capability that every GPU is taken to have, such as 80, or
// else 0. Its kernels are then compiled to its PTX, which the driver finishes for the
// real GPU. cuBLASLt keeps to the real one's. Only package gate sets it.
var Capability int
