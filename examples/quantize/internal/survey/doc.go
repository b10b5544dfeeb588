// Package survey quantizes the matrices of a safetensors file, one at a time,
// and measures what each scheme loses.
//
// [Run] casts each matrix by each scheme and back, and compares the result with the
// original. A [Loss] gives the error's size, and how many values were flushed to zero
// or saturated, which one ratio would hide.
package survey
