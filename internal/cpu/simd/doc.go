// Package simd holds the CPU engine's inner loops.
//
// Most functions call an AVX2 routine, which returns how many elements it did, and
// finish in a plain Go loop that shows what the routine computes. Without AVX2 the
// routine does none, and the loop does them all. With AVX-512, those that training spends its
// time in jump to a twin of twice the width. They all give the same bits, except
// in sums, exponentials, norms and products.
//
// Unless a function says otherwise, its slices are at least as long as the first,
// and an output may be the same slice as an input.
package simd
