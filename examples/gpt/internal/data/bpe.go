package data

import (
	"bytes"
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/tiktoken-go/tokenizer/codec"
)

// endOfText is GPT-2's last token. It separates documents, and stands for its own
// name in a text; the codec knows neither use.
const endOfText = 50256

// passage is a stretch of text that encodes the same alone as in its place.
type passage struct {
	text       []byte
	startsAnew bool // endOfText comes before it
	tokens     []uint16
	err        error
}

// encodeBPE returns GPT-2's tokens for the documents, using every core.
func encodeBPE(documents [][]byte) (Tokens, error) {
	passages := cutPassages(documents)
	workers := min(runtime.GOMAXPROCS(0), len(passages))
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			gpt2 := codec.NewR50kBase()
			for i := worker; i < len(passages); i += workers {
				passages[i].encode(gpt2)
			}
		})
	}
	group.Wait()
	var err error
	parts := make([][]uint16, len(passages))
	for i, p := range passages {
		parts[i], err = p.tokens, cmp.Or(err, p.err)
	}
	if err != nil {
		return nil, fmt.Errorf("encoding the text as GPT-2's tokens: %w", err)
	}
	return inMemory[uint16](slices.Concat(parts...)), nil
}

func (p *passage) encode(gpt2 *codec.Codec) {
	var ids []uint
	ids, _, p.err = gpt2.Encode(string(p.text))
	if p.startsAnew {
		p.tokens = append(p.tokens, endOfText)
	}
	for _, id := range ids {
		p.tokens = append(p.tokens, uint16(id))
	}
}

func cutPassages(documents [][]byte) []passage {
	var passages []passage
	for _, document := range documents {
		for text := range bytes.SplitSeq(document, []byte("<|endoftext|>")) {
			for first := true; first || len(text) > 0; first = false {
				end := passageEnd(text)
				passages = append(passages, passage{text: text[:end], startsAnew: first && len(passages) > 0})
				text = text[end:]
			}
		}
	}
	return passages
}

// passageEnd cuts where white space follows a printed character: no token spans that.
func passageEnd(text []byte) int {
	const leastBytes = 1 << 16
	for i := leastBytes; i < len(text); i++ {
		if (text[i] == ' ' || text[i] == '\n') && text[i-1] > ' ' && text[i-1] <= '~' {
			return i
		}
	}
	return len(text)
}
