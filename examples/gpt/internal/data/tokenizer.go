package data

import "github.com/octocoral-ml/octocoral/tokenizer"

// Tokenizer reads text as bytes, or as GPT-2's tokens.
type Tokenizer struct{ *tokenizer.Tokenizer }

// NewTokenizer returns bytes for a vocabulary of 256, and GPT-2's tokens for one that
// has room for them.
func NewTokenizer(vocabulary int) (Tokenizer, error) {
	t, err := byVocabulary(vocabulary)
	return Tokenizer{t}, err
}

// Start returns the token that comes before a text: bytes have only the end of a line.
func (t Tokenizer) Start() int32 {
	if id, has := t.BOS(); has {
		return id
	}
	return '\n'
}

// Ends reports whether a token marks the end of a text.
func (t Tokenizer) Ends(id int32) bool {
	end, has := t.EOS()
	return has && id == end
}

// Encode returns a text's tokens.
func (t Tokenizer) Encode(text string) ([]int32, error) { return t.Tokenizer.Encode(text), nil }

// Decode returns the text of tokens.
func (t Tokenizer) Decode(ids []int32) (string, error) { return t.Tokenizer.Decode(ids), nil }
