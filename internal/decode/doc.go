// Package decode runs a transformer a few tokens at a time, over a cache of keys and values.
//
// A Network has the weights, each in the one form in which it is multiplied. They never change,
// so any number of goroutines can read them. Each goroutine has a Session: a cache with a slot
// for each of its sequences, and programs that are lowered from the same ops as training's.
//
// A prompt goes into its slot in passes of many rows. From then on, one program takes the next
// token of every slot. Only the tokens and the lengths change between its runs, so a GPU replays it.
package decode
