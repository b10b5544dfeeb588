// Package bpe merges the bytes of a word into tokens.
package bpe

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
)

// None stands in place of an id.
const None = -1

// A Model is a vocabulary and its merges. It does not change while words are encoded.
type Model struct {
	Bytes       [256]int32       // each byte's token, or None
	Unknown     int32            // the token for a byte that has none; None drops the byte
	FuseUnknown bool             // one Unknown serves a run of such bytes
	Whole       map[string]int32 // words that are a token without merging
	Merges      []Merge          // the first has the highest priority

	// slots is a hash table of Merges by pair, with linear probing, at most half full.
	slots      []slot
	multiplier uint64 // random, so that no file can be made to collide
	shift      uint8
}

// A Merge makes Left and Right into Result.
type Merge struct{ Left, Right, Result int32 }

type slot struct {
	pair uint64 // 0 in an empty slot
	rule
}

type rule struct{ rank, result int32 }

const noRank = math.MaxInt32

// New returns a model with no tokens, and room for so many merges.
func New(merges int) *Model {
	size := bits.Len(uint(2*merges + 1))
	m := &Model{
		Unknown: None, Merges: make([]Merge, 0, merges),
		slots: make([]slot, 1<<size), multiplier: rand.Uint64() | 1, shift: uint8(64 - size),
	}
	for i := range m.Bytes {
		m.Bytes[i] = None
	}
	return m
}

// Add appends a merge. It replaces an earlier one of the same pair.
func (m *Model) Add(merge Merge) {
	*m.find(merge.Left, merge.Right) = slot{pairOf(merge.Left, merge.Right), rule{int32(len(m.Merges)), merge.Result}}
	m.Merges = append(m.Merges, merge)
}

func pairOf(left, right int32) uint64 { return uint64(left+1)<<32 | uint64(right) }

// find returns the pair's slot, or the empty one that it would take.
func (m *Model) find(left, right int32) *slot {
	pair := pairOf(left, right)
	hash := pair * m.multiplier
	hash = (hash ^ hash>>32) * m.multiplier
	for i := int(hash >> m.shift); ; i = (i + 1) & (len(m.slots) - 1) {
		if s := &m.slots[i]; s.pair == pair || s.pair == 0 {
			return s
		}
	}
}

func (m *Model) rule(left, right int32) rule {
	if s := m.find(left, right); s.pair != 0 {
		return s.rule
	}
	return rule{rank: noRank}
}

// FromRanks recovers the merges of a vocabulary whose ids are in the order of training,
// as tiktoken's are: the merges before a token's own leave its bytes as two tokens.
func FromRanks(tokens []string) (*Model, error) {
	m := New(len(tokens))
	var parts []int32
	for id, token := range tokens {
		if len(token) == 1 {
			m.Bytes[token[0]] = int32(id)
			continue
		}
		if parts = m.merge(parts[:0], token); len(parts) != 2 {
			return nil, fmt.Errorf("token %d is no merge of two earlier ones", id)
		}
		m.Add(Merge{parts[0], parts[1], int32(id)})
	}
	return m, nil
}
