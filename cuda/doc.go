// Package cuda opens NVIDIA GPUs of compute capability 8.0 and later.
//
// It needs no build step and no CUDA headers. The driver, NVRTC and cuBLASLt are
// loaded at run time, and kernels are compiled on first use and cached on disk.
// [Probe] says what is installed and how to get what is not.
//
// Under the build tag cu, gorgonia.org/cu serves the driver's calls, and Adopt and
// Wrap take a caller's own context, stream and memory.
package cuda
