package data

import "math/bits"

// permute returns where a random permutation of 0..n-1, chosen by key, sends i.
//
// A Feistel network swaps two halves of the index's bits, and scrambles one by a
// hash of the other. Each round can be undone, so the whole is a permutation of a
// power of four. Repeating it until the result is below n keeps it one.
func permute(i, n int, key uint64) int {
	const rounds = 8
	half := max(1, (bits.Len(uint(n-1))+1)/2)
	mask := uint64(1)<<half - 1
	for x := uint64(i); ; {
		left, right := x>>half, x&mask
		for round := range uint64(rounds) {
			left, right = right, left^mix(key^(right*rounds+round))&mask
		}
		if x = left<<half | right; x < uint64(n) {
			return int(x)
		}
	}
}

// mix is SplitMix64's hash: each bit of x flips about half the bits of the result.
func mix(x uint64) uint64 {
	x += 0x9E3779B97F4A7C15
	x = (x ^ x>>30) * 0xBF58476D1CE4E5B9
	x = (x ^ x>>27) * 0x94D049BB133111EB
	return x ^ x>>31
}
