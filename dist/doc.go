// Package dist trains one model in several processes, called ranks, each on its
// own share of every batch. GPUs exchange gradients through NCCL, and CPUs through
// Open MPI. Both are loaded at run time, and a process on its own needs neither.
//
// [Join] reads what mpirun, srun or torchrun put in the environment. Build the
// layers on the group's Device, and give the group to autograd.NewVM.
//
// The optimizer's level decides what travels. Under optim.FP32, gradients do in
// FP32. Below it they do in FP8, and optim.O3 also shards the master weights and
// the moments.
package dist
