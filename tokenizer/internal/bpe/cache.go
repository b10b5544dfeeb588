package bpe

import "hash/maphash"

// A Cache remembers the tokens of recent short words, in 4 MiB. Each word has one place,
// and takes it from any other. A Cache serves one goroutine at a time.
type Cache struct {
	model   *Model
	seed    maphash.Seed
	entries []entry
	misses  int
}

// An entry fills one cache line.
type entry struct {
	word         [26]byte
	bytes, count uint8
	ids          [9]int32
}

// A cache starts small, so that a short text does not pay for all of it.
const fewEntries, manyEntries = 1 << 8, 1 << 16

// NewCache returns an empty cache for the model.
func (m *Model) NewCache() *Cache {
	return &Cache{model: m, seed: maphash.MakeSeed(), entries: make([]entry, fewEntries)}
}

// Append is the model's Append.
func (c *Cache) Append(ids []int32, word string) []int32 {
	if len(word) == 1 && c.model.Bytes[word[0]] != None {
		return append(ids, c.model.Bytes[word[0]])
	}
	if len(word) > len(entry{}.word) {
		return c.model.Append(ids, word)
	}
	e := &c.entries[maphash.String(c.seed, word)&uint64(len(c.entries)-1)]
	if string(e.word[:e.bytes]) == word {
		if e.count == 1 {
			return append(ids, e.ids[0])
		}
		return append(ids, e.ids[:e.count]...)
	}
	start := len(ids)
	ids = c.model.Append(ids, word)
	if len(ids)-start <= len(e.ids) {
		e.bytes, e.count = uint8(copy(e.word[:], word)), uint8(copy(e.ids[:], ids[start:]))
	}
	if c.misses++; c.misses == 16*fewEntries {
		c.entries = make([]entry, manyEntries)
	}
	return ids
}
