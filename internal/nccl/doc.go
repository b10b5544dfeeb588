// Package nccl binds the part of NVIDIA's NCCL that data parallelism uses.
//
// A collective is enqueued on a stream like a kernel, so it can overlap the backward
// pass and be replayed in a graph. The price is that a dead rank leaves the stream
// waiting for ever. So all waiting is done inside [Comm.Guard], which aborts the
// communicator after a timeout.
package nccl
