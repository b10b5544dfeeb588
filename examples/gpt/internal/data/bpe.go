package data

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/tiktoken-go/tokenizer/codec"
)

// endOfText is GPT-2's last token. It separates documents, and stands for its own
// name in a text; the codec knows neither use.
const (
	endOfText     = 50256
	endOfTextName = "<|endoftext|>"
)

// bpeBatchBytes is how much text waits to be shared among the cores.
const bpeBatchBytes = 4 << 20

// bpeEncoder makes GPT-2's tokens. It keeps them, but not the text.
type bpeEncoder struct {
	waiting      []passage
	waitingBytes int
	begun        bool
	tokens       joined
	err          error
}

type passage struct {
	text       string
	startsAnew bool // endOfText comes before it
}

func (e *bpeEncoder) add(text []byte, startsDocument bool) {
	e.waiting, e.begun = append(e.waiting, passage{string(text), startsDocument && e.begun}), true
	if e.waitingBytes += len(text); e.waitingBytes >= bpeBatchBytes {
		e.encodeWaiting()
	}
}

func (e *bpeEncoder) encodeWaiting() {
	if e.tokens.Len() > 2*bpeBatchBytes {
		// The codec's garbage would otherwise grow as large as all the tokens so far.
		defer debug.SetGCPercent(debug.SetGCPercent(30))
	}
	parts, errs := make([][]uint16, len(e.waiting)), make([]error, len(e.waiting))
	workers := min(runtime.GOMAXPROCS(0), len(e.waiting))
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			gpt2 := codec.NewR50kBase()
			for i := worker; i < len(parts); i += workers {
				parts[i], errs[i] = e.waiting[i].encode(gpt2)
			}
		})
	}
	group.Wait()
	e.tokens.add(inMemory[uint16](slices.Concat(parts...)))
	e.waiting, e.waitingBytes, e.err = nil, 0, cmp.Or(e.err, cmp.Or(errs...))
}

func (e *bpeEncoder) finish() (Tokens, error) {
	if e.encodeWaiting(); e.err != nil {
		return nil, fmt.Errorf("encoding the text as GPT-2's tokens: %w", e.err)
	}
	return &e.tokens, nil
}

func (p passage) encode(gpt2 *codec.Codec) (tokens []uint16, err error) {
	for i, text := range strings.Split(p.text, endOfTextName) {
		if i > 0 || p.startsAnew {
			tokens = append(tokens, endOfText)
		}
		ids, _, err := gpt2.Encode(text)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			tokens = append(tokens, uint16(id))
		}
	}
	return tokens, nil
}
