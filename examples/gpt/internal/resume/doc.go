// Package resume reads and writes training checkpoints: all that a run needs to go on
// bit for bit, in one safetensors file. docs/checkpoints.md describes the format.
//
// A checkpoint is the solver's snapshot and a [State]: the history so far, and the
// settings that decide the run's bits. [Checkpoint.Check] names each setting that has
// changed, so a resumed run is never a different one unnoticed.
package resume
