// Package mpi is a backend.Transport over Open MPI, which it loads at run time.
//
// It exchanges host memory, and each call returns when it is done, so a GPU that uses
// it copies through the host. A process can start MPI only once: see [Join].
package mpi
