// Package program turns a list of kernels into something that runs.
//
// A Builder collects the kernels. Each declares what it reads and writes, and passes work
// from that alone, on the finished list: FuseAdds folds additions into products,
// Recompute and DeferTransposedCasts trade time for memory, and Link chains kernels and
// plans the arena.
//
// A tensor whose buffer has no place when it is recorded is a temporary. It lives from
// the first kernel that names it to the last, so nobody frees it. All that lasts longer
// belongs to a Scope.
package program
