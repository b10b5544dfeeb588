package data

import (
	"fmt"
	"strings"
	"sync"

	"github.com/tiktoken-go/tokenizer/codec"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

// endOfText is GPT-2's last token.
const endOfText = 50256

func byVocabulary(vocabulary int) (*tokenizer.Tokenizer, error) {
	switch {
	case vocabulary > endOfText:
		return tokenizer.GPT2(), nil
	case vocabulary == 256:
		return tokenizer.Bytes(), nil
	}
	return nil, fmt.Errorf("no tokenizer fits a vocabulary of %d: use a model with 256 (bytes) or at least %d (GPT-2), or token files", vocabulary, endOfText+1)
}

var version1Codec = sync.OnceValue(codec.NewR50kBase)

// appendVersion1 uses the library that version 1 did, with its faults: see Options.
func appendVersion1(tokens []int32, text string) ([]int32, error) {
	for i, part := range strings.Split(text, "<|endoftext|>") {
		if i > 0 {
			tokens = append(tokens, endOfText)
		}
		ids, _, err := version1Codec().Encode(part)
		if err != nil {
			return tokens, fmt.Errorf("cannot be encoded as GPT-2's tokens: %w", err)
		}
		for _, id := range ids {
			tokens = append(tokens, int32(id))
		}
	}
	return tokens, nil
}
