package data

import (
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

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

// appendGPT2 gives each byte that is not UTF-8 a token of its own, as stored runs expect.
// 0x01 stands in for it: that is no letter, digit or space, and is part of no longer token.
func appendGPT2(tokens []int32, text string) []int32 {
	const standIn, standInToken = 0x01, 189
	gpt2 := tokenizer.GPT2()
	if utf8.ValidString(text) {
		return gpt2.Append(tokens, text)
	}
	var replaced []string
	changed := []byte(text)
	for at, r := range text {
		if r == standIn || r == utf8.RuneError && !strings.HasPrefix(text[at:], "\ufffd") {
			changed[at], replaced = standIn, append(replaced, text[at:at+1])
		}
	}
	for _, id := range gpt2.Append(nil, string(changed)) {
		if id == standInToken {
			tokens, replaced = gpt2.Append(tokens, replaced[0]), replaced[1:]
		} else {
			tokens = append(tokens, id)
		}
	}
	return tokens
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
