package data

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
)

// Tokens is a sequence of token ids, however it is stored.
type Tokens interface {
	Len() int
	// Copy fills dst with the tokens from a position on.
	Copy(dst []int32, from int) error
}

// inMemory is tokens of width bytes each, as a file would hold them.
type inMemory struct {
	bytes []byte
	width int
}

func (t inMemory) Len() int { return len(t.bytes) / t.width }

func (t inMemory) Copy(dst []int32, from int) error {
	unpack(dst, t.bytes[t.width*from:], t.width)
	return nil
}

// pack returns tokens as little-endian numbers of 1, 2 or 4 bytes.
func pack(tokens []int32, width int) []byte {
	packed := make([]byte, width*len(tokens))
	for i, token := range tokens {
		switch width {
		case 1:
			packed[i] = byte(token)
		case 2:
			binary.LittleEndian.PutUint16(packed[2*i:], uint16(token))
		default:
			binary.LittleEndian.PutUint32(packed[4*i:], uint32(token))
		}
	}
	return packed
}

func unpack(dst []int32, packed []byte, width int) {
	switch width {
	case 1:
		for i, token := range packed[:len(dst)] {
			dst[i] = int32(token)
		}
	case 2:
		for i := range dst {
			dst[i] = int32(binary.LittleEndian.Uint16(packed[2*i:]))
		}
	default:
		for i := range dst {
			dst[i] = int32(binary.LittleEndian.Uint32(packed[4*i:]))
		}
	}
}

// widthFor returns the fewest bytes that hold any token of a vocabulary.
func widthFor(vocabulary int) int {
	switch {
	case vocabulary <= 1<<8:
		return 1
	case vocabulary <= 1<<16:
		return 2
	}
	return 4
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
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(random.IntN(vocabulary))
	}
	return inMemory{pack(tokens, widthFor(vocabulary)), widthFor(vocabulary)}
}
