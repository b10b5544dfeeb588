// Package quant is the vocabulary of low-precision training: number formats,
// packed tensors, the specs that say how a matrix is quantized, and the recipes
// that give a spec to each operand of a linear layer.
//
// It holds data and its validation. Packages fp8 and fp4 quantize on the host,
// package autograd does so on a device, and package recipe names the
// established recipes.
package quant
