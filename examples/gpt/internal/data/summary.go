package data

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
)

// Summary is what one pass over some tokens tells.
type Summary struct {
	// UnigramEntropy is -Σ p ln p over the tokens' frequencies: the lowest loss that
	// a model can reach without looking at any context. It counts only replies, if
	// the corpus is masked.
	UnigramEntropy float64
	// Fingerprint depends on the tokens alone, not on the files that held them.
	Fingerprint string
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// summarizer takes tokens in order, in chunks of any size.
type summarizer struct {
	masked         bool
	counts         []int
	length, scored int
	// The tokens' lower and upper 16 bits have a checksum each. Checkpoints hold
	// fingerprints of the lower alone, so the upper shows only where a bit is set.
	sums   [2]uint32
	seen   int32
	halves []byte
}

func (s *summarizer) add(tokens []int32) {
	s.halves = slices.Grow(s.halves[:0], 4*len(tokens))[:4*len(tokens)]
	lower, upper := s.halves[:2*len(tokens)], s.halves[2*len(tokens):]
	for i, token := range tokens {
		binary.LittleEndian.PutUint16(lower[2*i:], uint16(token))
		binary.LittleEndian.PutUint16(upper[2*i:], uint16(token>>16))
		if s.seen |= token; s.masked && token&replyFlag == 0 {
			continue
		}
		id := int(token &^ flags)
		if id >= len(s.counts) {
			s.counts = append(s.counts, make([]int, id+1-len(s.counts))...)
		}
		s.counts[id]++
		s.scored++
	}
	s.length += len(tokens)
	s.sums = [2]uint32{crc32.Update(s.sums[0], castagnoli, lower), crc32.Update(s.sums[1], castagnoli, upper)}
}

func (s *summarizer) summary() Summary {
	summary := Summary{Fingerprint: fmt.Sprintf("%d tokens with CRC-32C %08x", s.length, s.sums[0])}
	if s.seen>>16 != 0 {
		summary.Fingerprint += fmt.Sprintf("-%08x", s.sums[1])
	}
	for _, count := range s.counts {
		if p := float64(count) / float64(s.scored); count > 0 {
			summary.UnigramEntropy -= p * math.Log(p)
		}
	}
	return summary
}

// summarize reads every token, and so meets any that cannot be read.
func summarize(ctx context.Context, tokens Tokens) (Summary, error) {
	var s summarizer
	buffer := make([]int32, 1<<15)
	for from := 0; from < tokens.Len(); from += len(buffer) {
		if err := ctx.Err(); err != nil {
			return Summary{}, err
		}
		chunk := buffer[:min(len(buffer), tokens.Len()-from)]
		if err := tokens.Copy(chunk, from); err != nil {
			return Summary{}, err
		}
		s.add(chunk)
	}
	return s.summary(), nil
}
