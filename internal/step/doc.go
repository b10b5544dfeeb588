// Package step runs a lowered graph as a training step, or as an evaluation.
//
// A Machine has three layers of state. The outermost lasts for its life: counters and the
// control block. A build lasts until a parameter moves: it holds the parameters on the
// device, and knows which of their copies a step must keep fresh. A Plan is the programs
// for one set of input shapes; a build has one for the graph's own, and a few for short batches.
//
// A plan has up to three passes: a step's first micro-batch, which overwrites the gradients, a
// middle one, which adds to them, and the last, which goes on to sum them over the ranks and to
// run the solver. They share one arena, and on a GPU each is one CUDA graph. The host sends
// the inputs and a control block, starts a pass, and reads the control block back.
package step
