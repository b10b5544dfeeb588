// Package nvrtc compiles CUDA C++ to cubins with NVIDIA's run-time compiler, and
// caches them. It needs no GPU.
//
// Kernels are templates with too many variants to ship, so each is compiled when a
// program first needs it. The caches, in memory and on disk, are keyed by a hash of the
// whole [Unit] and NVRTC's version, so an entry cannot be stale.
package nvrtc
