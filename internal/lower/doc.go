// Package lower turns a graph of ops into kernels. It knows nothing of Gorgonia's graph,
// which package graph reads into a Graph, nor of running, which is package step's job.
//
// Lowering walks the nodes in order, with an Operand for each value. An operand starts
// as a formula over views of memory, so elementwise ops, reshapes, slices, transposes and
// broadcasts emit nothing: they only make a new formula or new views. Kernels are emitted
// when something needs more: a product needs its factors in memory, a reduction its result.
// The cast or the reduction that is emitted then computes the whole formula as it reads.
// That is all there is to fusion.
//
// One of our layers is an Op, which records its forward kernels and returns a function that
// records its backward ones; what it saves is whatever that function closes over. A stock
// op is a Rule, with no backward, since gorgonia.Grad spells its gradient in stock ops.
//
// Ops and rules take their shapes from their operands. So the same Graph can be lowered
// again for a batch of other rows.
package lower
