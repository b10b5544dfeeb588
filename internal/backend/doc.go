// Package backend is the narrow interface between the layers and the hardware.
//
// A kernel is a plain struct that names its tensors, and declares in access.go which it
// reads and which it writes. An Engine compiles a list of kernels into a Program. Package
// reference defines what each computes.
//
// The list of kernels is short because three of them are general. Cast, Reduce and Scatter
// read a Source: a formula of package expr over Views, each of which is a tensor under a
// Layout of sizes and strides. So an activation, a broadcast or a transpose is no kernel
// of its own, but part of what the next kernel reads.
package backend
