// Package weights holds a parameter in all its states, and moves it between them.
//
// A Param starts on the host. While a machine holds it, it is Resident: a master weight and a
// gradient on the device, stored as the solver's level says. Layers do not read the master.
// Each reads a Copy, cast as its recipe wants, which the solver rewrites at every step, and
// which machines share. Version numbers say when a copy is stale. When the last machine lets
// go, the master comes back to the host.
//
// Solver is where a machine and package optim meet, out of users' sight.
package weights
