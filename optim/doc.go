// Package optim holds [AdamW] and [Muon], each a gorgonia.Solver, with global-norm
// clipping and learning-rate schedules.
//
// Given to autograd.NewVM, a solver runs inside the machine's step: one fused
// kernel updates the moments and the master weights, and writes the FP8, FP4 or
// BF16 copies that the next step reads. Elsewhere its Step updates any float32
// nodes, as a stock solver's does.
//
// [AdamW.Snapshot] and [AdamW.Restore] save and resume training, bit for bit.
package optim
