// Package ranks records what data parallelism adds to a step, and keeps the ranks
// in agreement. It knows neither MPI nor NCCL.
//
// A collective is a kernel like any other. [Reducer.Reduce] inserts one for each bucket
// of gradients as soon as backward has written it, and [Spread] hands out sharded
// weights after the update. Every rank must make the same collectives in the same
// order, so none may skip a step or fail alone: [Reducer.Vote] and [Check] make those
// decisions common.
package ranks
