// Package numeric defines, in plain Go, what every quantizer computes. The tuned
// CPU and GPU quantizers must give the same bytes.
//
// Products that feed a sum are wrapped in float32(), which forbids the compiler
// to fuse them, so that every architecture rounds alike.
//
// A cast is a fixed sequence, in which a quant.Spec chooses each part: the Hadamard
// transform, the clamp on outliers, a scale for each block, and the rounding.
// [Quantize] is that sequence. The parts are exported so that the engines can share
// them. Packages fp8 and fp4 explain the methods.
package numeric
