// Package data turns text into tokens, and tokens into the rows of batches.
package data

import (
	"math"
	"math/rand/v2"
)

// Tokens is a sequence of token ids, however it is stored.
type Tokens interface {
	Len() int
	// Copy fills dst with the tokens from a position on.
	Copy(dst []int32, from int)
}

type inMemory[T uint8 | uint16] []T

func (t inMemory[T]) Len() int { return len(t) }

func (t inMemory[T]) Copy(dst []int32, from int) {
	for i, token := range t[from : from+len(dst)] {
		dst[i] = int32(token)
	}
}

// Random returns n tokens drawn evenly from a vocabulary.
func Random(n, vocabulary int, seed uint64) Tokens {
	random := rand.New(rand.NewPCG(seed, 0))
	tokens := make(inMemory[uint16], n)
	for i := range tokens {
		tokens[i] = uint16(random.IntN(vocabulary))
	}
	return tokens
}

// UnigramEntropy returns -Σ p ln p over the tokens' frequencies: the lowest loss
// that a model can reach without looking at any context.
func UnigramEntropy(tokens Tokens, vocabulary int) float64 {
	counts, buffer := make([]int, vocabulary), make([]int32, 1<<12)
	for from := 0; from < tokens.Len(); from += len(buffer) {
		chunk := buffer[:min(len(buffer), tokens.Len()-from)]
		tokens.Copy(chunk, from)
		for _, token := range chunk {
			counts[token]++
		}
	}
	entropy := 0.0
	for _, count := range counts {
		if p := float64(count) / float64(tokens.Len()); count > 0 {
			entropy -= p * math.Log(p)
		}
	}
	return entropy
}
