package data

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
)

// Tokens is a sequence of token ids, however it is stored.
type Tokens interface {
	Len() int
	// Copy fills dst with the tokens from a position on.
	Copy(dst []int32, from int) error
}

type inMemory[T uint8 | uint16] []T

func (t inMemory[T]) Len() int { return len(t) }

func (t inMemory[T]) Copy(dst []int32, from int) error {
	for i, token := range t[from : from+len(dst)] {
		dst[i] = int32(token)
	}
	return nil
}

// joined is several sequences, end to end.
type joined struct {
	parts  []Tokens
	starts []int
	length int
}

func (j *joined) add(part Tokens) {
	if part.Len() > 0 {
		j.parts, j.starts, j.length = append(j.parts, part), append(j.starts, j.length), j.length+part.Len()
	}
}

func (j *joined) Len() int { return j.length }

func (j *joined) Copy(dst []int32, from int) error {
	after, _ := slices.BinarySearch(j.starts, from+1)
	for i := after - 1; len(dst) > 0; i++ {
		within := from - j.starts[i]
		n := min(len(dst), j.parts[i].Len()-within)
		if err := j.parts[i].Copy(dst[:n], within); err != nil {
			return err
		}
		dst, from = dst[n:], from+n
	}
	return nil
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

// Summary is what one pass over some tokens tells.
type Summary struct {
	// UnigramEntropy is -Σ p ln p over the tokens' frequencies: the lowest loss that
	// a model can reach without looking at any context.
	UnigramEntropy float64
	// Fingerprint depends on the tokens alone, not on the files that held them.
	Fingerprint string
}

// summarize reads every token, and so meets any that cannot be read.
func summarize(ctx context.Context, tokens Tokens) (Summary, error) {
	counts, checksum := make([]int, math.MaxUint16+1), crc32.New(crc32.MakeTable(crc32.Castagnoli))
	buffer := make([]int32, 1<<15)
	stored := make([]byte, 2*len(buffer))
	for from := 0; from < tokens.Len(); from += len(buffer) {
		if err := ctx.Err(); err != nil {
			return Summary{}, err
		}
		chunk := buffer[:min(len(buffer), tokens.Len()-from)]
		if err := tokens.Copy(chunk, from); err != nil {
			return Summary{}, err
		}
		for i, token := range chunk {
			counts[token]++
			binary.LittleEndian.PutUint16(stored[2*i:], uint16(token))
		}
		checksum.Write(stored[:2*len(chunk)])
	}
	summary := Summary{Fingerprint: fmt.Sprintf("%d tokens with CRC-32C %08x", tokens.Len(), checksum.Sum32())}
	for _, count := range counts {
		if p := float64(count) / float64(tokens.Len()); count > 0 {
			summary.UnigramEntropy -= p * math.Log(p)
		}
	}
	return summary, nil
}
