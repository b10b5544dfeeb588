package tokenizer

import (
	"strings"
	"sync"
	"unicode/utf8"

	xunicode "golang.org/x/text/encoding/unicode"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/bpe"
	"github.com/octocoral-ml/octocoral/tokenizer/internal/chars"
	"github.com/octocoral-ml/octocoral/tokenizer/internal/split"
)

// A Tokenizer turns text into ids and back. It is safe for concurrent use.
type Tokenizer struct {
	// The stages of encoding, in order.
	raw            addedSet // added tokens that are sought before normalizing
	nfc            bool
	normalized     addedSet // and those sought after
	steps          []split.Step
	model          *bpe.Model
	prefix, suffix []int32 // from the post-processor

	tokens   []string // the bytes of each id
	special  []bool   // for each id
	bos, eos int32    // or bpe.None
	chat     chatTemplate

	files    func() folderFiles // what Save writes
	checksum func() string
	encoders sync.Pool
}

// Size returns one more than the largest id.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// BOS returns the token that begins a text, if the tokenizer names one. Encode adds it
// only where the post-processor does.
func (t *Tokenizer) BOS() (int32, bool) { return max(t.bos, 0), t.bos != bpe.None }

// EOS returns the token that ends a text or a turn, if the tokenizer names one.
func (t *Tokenizer) EOS() (int32, bool) { return max(t.eos, 0), t.eos != bpe.None }

// Checksum returns a digest that changes whenever the ids or the chat template could.
// Saving and loading a tokenizer keep it.
func (t *Tokenizer) Checksum() string { return t.checksum() }

// Encode returns the ids of text, between those that the post-processor adds, such as
// Llama 3's BOS. The name of a special token stands for that token. A byte that is not
// UTF-8 is encoded as it is, like a character that is no letter, digit or space.
func (t *Tokenizer) Encode(text string) []int32 {
	ids := append(make([]int32, 0, len(t.prefix)+len(text)/3+len(t.suffix)), t.prefix...)
	return append(t.Append(ids, text), t.suffix...)
}

// Append appends the ids of text, without the post-processor's, and returns the longer slice.
func (t *Tokenizer) Append(ids []int32, text string) []int32 {
	e := t.encoder()
	e.ids = ids
	t.raw.split(text, e.plain, e.added)
	ids, e.ids = e.ids, nil
	t.encoders.Put(e)
	return ids
}

// An encoder is the chain of stages for one goroutine. Each hands its pieces to the next.
type encoder struct {
	ids   []int32
	plain func(text string) // takes what is between the raw added tokens
	added func(id int32, start, end int)
}

// encoder returns an idle encoder, for the caller to put back.
func (t *Tokenizer) encoder() *encoder {
	if e, ok := t.encoders.Get().(*encoder); ok {
		return e
	}
	e, cache := new(encoder), t.model.NewCache()
	words := func(word string) { e.ids = cache.Append(e.ids, word) }
	for i := len(t.steps) - 1; i >= 0; i-- {
		step, next := t.steps[i], words
		words = func(text string) { step.Split(text, next) }
	}
	e.added = func(id int32, _, _ int) { e.ids = append(e.ids, id) }
	e.plain = func(text string) { t.normalized.split(t.normalize(text), words, e.added) }
	return e
}

func (t *Tokenizer) normalize(text string) string {
	if t.nfc {
		return chars.NFC(text)
	}
	return text
}

// Decode returns the text of ids, special tokens included. Bytes that make no character
// become U+FFFD, and an id that has no token gives nothing.
func (t *Tokenizer) Decode(ids []int32) string {
	var text strings.Builder
	for _, id := range ids {
		if id >= 0 && int(id) < len(t.tokens) {
			text.WriteString(t.tokens[id])
		}
	}
	if utf8.ValidString(text.String()) {
		return text.String()
	}
	valid, _ := xunicode.UTF8.NewDecoder().String(text.String()) // it replaces, and never fails
	return valid
}
