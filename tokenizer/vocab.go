package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/bpe"
)

// modelJSON is the model of a tokenizer.json, with the fields that tell BPE from other kinds.
type modelJSON struct {
	Type          string          `json:"type"`
	Dropout       *float64        `json:"dropout"`
	UnkToken      *string         `json:"unk_token"`
	SubwordPrefix *string         `json:"continuing_subword_prefix"`
	WordSuffix    *string         `json:"end_of_word_suffix"`
	FuseUnk       bool            `json:"fuse_unk"`
	ByteFallback  bool            `json:"byte_fallback"`
	IgnoreMerges  bool            `json:"ignore_merges"`
	Vocab         json.RawMessage `json:"vocab"`
	Merges        json.RawMessage `json:"merges"` // strings "a b", or pairs
}

func (m *modelJSON) check() error {
	switch {
	case m.Type != "" && m.Type != "BPE":
		return unsupported("the model " + m.Type)
	case m.Vocab == nil:
		return errors.New("there is no model.vocab")
	case m.Type == "" && m.Vocab[0] == '[':
		return unsupported("the model Unigram")
	case m.Type == "" && m.Merges == nil:
		return unsupported("a model without merges (WordPiece or WordLevel)")
	case m.ByteFallback:
		return unsupported("byte_fallback (a SentencePiece vocabulary)")
	case m.Dropout != nil && *m.Dropout != 0:
		return unsupported("BPE dropout")
	case m.SubwordPrefix != nil && *m.SubwordPrefix != "":
		return unsupported("continuing_subword_prefix")
	case m.WordSuffix != nil && *m.WordSuffix != "":
		return unsupported("end_of_word_suffix")
	}
	return nil
}

func (m *modelJSON) pairs() (pairs [][]string, err error) {
	if bytes.HasPrefix(bytes.TrimSpace(bytes.TrimPrefix(m.Merges, []byte("["))), []byte(`"`)) {
		var lines []string
		err := json.Unmarshal(m.Merges, &lines)
		return splitMerges(lines), err
	}
	err = json.Unmarshal(m.Merges, &pairs)
	return pairs, err
}

func splitMerges(lines []string) [][]string {
	pairs := make([][]string, 0, len(lines))
	for _, line := range lines {
		if !strings.HasPrefix(line, "#version") {
			pairs = append(pairs, strings.SplitN(line, " ", 3))
		}
	}
	return pairs
}

// setModel sets the tokens and their merges. Both are spelled in the alphabet.
func (t *Tokenizer) setModel(settings *modelJSON, vocab map[string]int32, merges [][]string) error {
	if len(vocab) == 0 {
		return errors.New("the vocabulary is empty")
	}
	t.model = bpe.New(len(merges))
	if settings.IgnoreMerges {
		t.model.Whole = make(map[string]int32, len(vocab))
	}
	for spelling, id := range vocab {
		if id < 0 || id >= maxTokens {
			return fmt.Errorf("the token %.40q has the id %d, which is not from 0 to %d", spelling, id, maxTokens-1)
		}
		if int(id) < len(t.tokens) && t.tokens[id] != "" && spelling != "" {
			return fmt.Errorf("two tokens have the id %d", id)
		}
		token, spelled := unspell(spelling)
		t.setToken(id, token)
		if spelled && len(token) == 1 {
			t.model.Bytes[token[0]] = id
		}
		if spelled && settings.IgnoreMerges {
			t.model.Whole[token] = id
		}
	}
	if settings.UnkToken != nil {
		id, ok := vocab[*settings.UnkToken]
		if !ok && slices.Contains(t.model.Bytes[:], bpe.None) {
			return fmt.Errorf("the unk_token %.40q is not in the vocabulary", *settings.UnkToken)
		}
		t.model.Unknown, t.model.FuseUnknown = id, settings.FuseUnk
	}
	for i, pair := range merges {
		if len(pair) != 2 {
			return fmt.Errorf("merge %d, %.40q, is not two tokens", i+1, strings.Join(pair, " "))
		}
		var ids [3]int32
		for j, spelling := range [...]string{pair[0], pair[1], pair[0] + pair[1]} {
			var ok bool
			if ids[j], ok = vocab[spelling]; !ok || spelling == "" {
				return fmt.Errorf("merge %d needs the token %.40q, which is not in the vocabulary", i+1, spelling)
			}
		}
		t.model.Add(bpe.Merge{Left: ids[0], Right: ids[1], Result: ids[2]})
	}
	return nil
}

func (t *Tokenizer) setToken(id int32, token string) {
	if more := int(id) + 1 - len(t.tokens); more > 0 {
		t.tokens, t.special = append(t.tokens, make([]string, more)...), append(t.special, make([]bool, more)...)
	}
	t.tokens[id] = cmp.Or(token, t.tokens[id])
}

// The files spell each byte as a visible character: itself in Latin-1 if that is
// visible, and else the next one from U+0100 on. So a space is Ġ.
var alphabet, alphabetBytes = func() (letters [256]rune, values map[rune]byte) {
	values = map[rune]byte{}
	spare := rune(0x100)
	for b := range rune(256) {
		letters[b] = b
		if b <= ' ' || 0x7F <= b && b <= 0xA0 || b == 0xAD {
			letters[b], spare = spare, spare+1
		}
		values[letters[b]] = byte(b)
	}
	return letters, values
}()

func spell(token string) string {
	letters := make([]rune, len(token))
	for i := range letters {
		letters[i] = alphabet[token[i]]
	}
	return string(letters)
}

// unspell returns a token's bytes. A token with a character outside the alphabet stands for itself.
func unspell(spelling string) (token string, spelled bool) {
	raw := make([]byte, 0, 64)
	for _, letter := range spelling {
		b, ok := alphabetBytes[letter]
		if !ok {
			return spelling, false
		}
		raw = append(raw, b)
	}
	return string(raw), true
}
