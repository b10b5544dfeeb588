// Package autograd holds Octocoral's Gorgonia ops, their parameters, and a
// machine that runs them on a device. Most programs build their graphs from the
// layers of package nn and Gorgonia's own ops, and come here for [Open] and [NewVM].
// [Map] makes an op of an elementwise function of your own.
//
// The ops are differentiated by gorgonia.Grad, and run in two ways:
//
//   - On Gorgonia's TapeMachine, under stock solvers. They then take and return
//     float32 *tensor.Dense, and cast their weights at every forward pass. Between
//     [ToDevice] and [ToHost], values stay on the device.
//   - Under a [VM], which runs the stock ops too. It keeps everything on the device,
//     fuses what is elementwise, plans its memory once, and on a GPU replays the
//     whole step, solver included, as one CUDA graph.
//
// Gorgonia's ops know no BF16. So a node whose value is stored in BF16 is declared
// float32, and any op can follow it.
//
// Low-precision casts saturate, which would hide an Inf, and FP4 has no NaN. So
// a pass in which a cast meets either gives NaN for all its results.
//
// A graph, and the parameters in it, belong to one goroutine at a time. For forward
// passes of any batch size, from any goroutine, see [FreezeModel].
package autograd
