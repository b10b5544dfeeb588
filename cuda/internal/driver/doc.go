// Package driver binds the part of CUDA's driver API that the engine uses.
//
// [Calls] is a struct of functions, so that what fills it can vary: libcuda loaded at
// run time, gorgonia.org/cu under the build tag cu, or a test's fake. CUDA's current
// context belongs to a thread, and goroutines move between threads, so calls that need
// one run inside [Driver.Within].
package driver
