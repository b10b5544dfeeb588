package tokenizer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tiktoken-go/tokenizer/codec"
)

func TestIDsEqualThoseOfTheTokenizersPackage(t *testing.T) {
	for _, v := range variants(t) {
		t.Run(v.Name, func(t *testing.T) {
			tokenizer := open(t, small(t, string(v.Change)))
			for i, text := range texts(t) {
				require.Equal(t, "["+v.IDs[i]+"]", fmt.Sprint(tokenizer.Encode(text)), "%+q", text)
			}
		})
	}
}

// tiktoken encodes text with that library. It loses 0x7F and bytes that are not UTF-8,
// so it gets 0x01 for each, which like them is in no longer token.
func tiktoken(r50k *codec.Codec, text string) (ids []int32) {
	var hidden []byte
	shown := []byte(text)
	for at, r := range text {
		if _, size := utf8.DecodeRuneInString(text[at:]); size == 1 && (r == 1 || r >= 0x7F) {
			hidden, shown[at] = append(hidden, text[at]), 1
		}
	}
	for part := range strings.SplitSeq(string(shown), endOfText) {
		found, pieces, _ := r50k.Encode(part)
		for i, id := range found {
			if pieces[i] == "\x01" {
				for id = 0; must(r50k.Decode([]uint{id})) != string(hidden[:1]); {
					id++
				}
				hidden = hidden[1:]
			}
			ids = append(ids, int32(id))
		}
		ids = append(ids, 50256)
	}
	return ids[:len(ids)-1]
}

func TestGPT2GivesTheIDsOfStoredRuns(t *testing.T) {
	assert.Equal(t, append(GPT2().Encode("\u1c89'"), GPT2().Encode("s")...), GPT2().Encode("\u1c89's"), "a letter of Unicode 16 is none here")
	if unicode.Version != "15.0.0" {
		t.Skip("tiktoken follows Go's Unicode version, which is no longer 15")
	}
	rng, r50k := rand.New(rand.NewPCG(1, 1)), codec.NewR50kBase()
	for i := range 4000 {
		text := randomText(rng, 20)
		if i%2 == 0 { // tokens side by side make long words with many merges
			text = ""
			for range 1 + rng.IntN(30) {
				text += strings.TrimSpace(GPT2().tokens[rng.IntN(GPT2().Size())])
			}
		}
		require.Equal(t, fmt.Sprint(tiktoken(r50k, text)), fmt.Sprint(GPT2().Encode(text)), "%+q", text)
	}
}

func TestBuiltInTokenizers(t *testing.T) {
	assert.Equal(t, []int32{'a', 0xC3, 0xA9, 0xFF, 0}, Bytes().Encode("aé\xff\x00"))
	assert.Equal(t, []int{256, 50257}, []int{Bytes().Size(), GPT2().Size()})
	assert.Equal(t, "0 false 0 false", fmt.Sprint(Bytes().BOS())+" "+fmt.Sprint(Bytes().EOS()))
	assert.Equal(t, "50256 true 50256 true", fmt.Sprint(GPT2().BOS())+" "+fmt.Sprint(GPT2().EOS()))
	assert.False(t, GPT2().HasTemplate())
}

func TestAppendLeavesOutThePostProcessor(t *testing.T) {
	tokenizer := open(t, small(t, `{"post_processor": {"type": "TemplateProcessing",
		"single": [{"SpecialToken": {"id": "<"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": ">"}}],
		"special_tokens": {"<": {"ids": [1, 2]}, ">": {"ids": [3]}}}}`))
	ids := tokenizer.Append([]int32{1, 2}, "coral")
	assert.Equal(t, "coral", tokenizer.Decode(ids[2:]))
	assert.Equal(t, append(ids, 3), tokenizer.Encode("coral"))
}

func TestDecode(t *testing.T) {
	// As in Python, one U+FFFD stands for the start of a character, and one for each stray byte.
	assert.Equal(t, "a\uFFFDb\uFFFD\uFFFDé", Bytes().Decode([]int32{'a', 0xE4, 0xB8, 'b', 0x80, 0xFF, -1, 256, 0xC3, 0xA9}))
}

func TestEncodingFromManyGoroutines(t *testing.T) {
	tokenizer := open(t, small(t, `{"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
		{"type": "Split", "pattern": {"Regex": "\\s+(?!\\S)"}, "behavior": "Isolated"}, {"type": "ByteLevel"}]}}`))
	text := randomText(rand.New(rand.NewPCG(1, 2)), 30_000) // enough words to make the cache grow
	want := tokenizer.Encode(text)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { assert.Equal(t, want, tokenizer.Encode(text)) })
	}
	group.Wait()
}

// Each of these would take many minutes in quadratic time.
func TestEnormousWords(t *testing.T) {
	const size = 1 << 19
	word := strings.Repeat("the", size/3)
	assert.Equal(t, word, GPT2().Decode(GPT2().Encode(word)))
	strips := open(t, small(t, `{"normalizer": {"type": "NFC"}, "added_tokens": [{"content": "\t", "lstrip": true, "rstrip": true}]}`))
	assert.Len(t, strips.Encode(strings.Repeat("\t", size)), 1)
	marks := "q" + strings.Repeat("\u0301\u0323", size/8)
	assert.Equal(t, "q"+strings.Repeat("\u0323", size/8)+strings.Repeat("\u0301", size/8), strips.Decode(strips.Encode(marks)))
}

// checkCuts tries every cut that is offered in a window of text.
func checkCuts(t *testing.T, tokenizer *Tokenizer, text string, from, to int) (cuts int) {
	whole, window := tokenizer.Append(nil, text), []byte(text[from:to])
	for least := 0; ; cuts++ {
		at := tokenizer.Cut(window, least)
		if at == 0 {
			return cuts
		}
		left, right := text[:from+at], text[from+at:]
		if at < least || at >= len(window) || !slices.Equal(whole, tokenizer.Append(tokenizer.Append(nil, left), right)) {
			t.Fatalf("a cut at or after %d is at %d, between %+q and %+q", least, at, left, right)
		}
		least = at + 1
	}
}

func TestCutKeepsTheIDs(t *testing.T) {
	tokenizers := map[string]*Tokenizer{"GPT2": GPT2(), "Bytes": Bytes()}
	for _, v := range variants(t) {
		tokenizers[v.Name] = open(t, small(t, string(v.Change)))
	}
	for name, tokenizer := range tokenizers {
		t.Run(name, func(t *testing.T) {
			rng, cuts := rand.New(rand.NewPCG(1, 3)), 0
			for range 1000 {
				text := randomText(rng, 16)
				cuts += checkCuts(t, tokenizer, text, rng.IntN(4), len(text)-rng.IntN(4))
			}
			if slices.Contains(strings.Fields("GPT2 Bytes gpt2 smollm2 llama3 qwen prefix added added-prefix unknown"), name) {
				assert.Greater(t, cuts, 200)
				assert.Positive(t, tokenizer.Cut([]byte("no lines, just words"), 5))
			}
		})
	}
	assert.Equal(t, 6, tokenizers["qwen"].Cut([]byte("珊瑚。没有空格"), 1))
}

func FuzzEncode(f *testing.F) {
	var tokenizers []*Tokenizer
	for _, v := range variants(f) {
		tokenizers = append(tokenizers, open(f, small(f, string(v.Change))))
	}
	for i, text := range texts(f) {
		f.Add(text, uint8(i))
	}
	f.Fuzz(func(t *testing.T, text string, which uint8) {
		var back strings.Builder
		for _, id := range GPT2().Encode(text) {
			back.WriteString(GPT2().tokens[id])
		}
		require.Equal(t, text, back.String())
		checkCuts(t, tokenizers[int(which)%len(tokenizers)], text, 0, min(len(text), 200))
	})
}

func BenchmarkEncode(b *testing.B) {
	for name, text := range map[string]string{
		"cached words": strings.Repeat(strings.Join(texts(b)[:4], " "), 1000),
		"random":       randomText(rand.New(rand.NewPCG(1, 4)), 1<<19),
		"one word":     strings.Repeat("the", 1<<20),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for ids := GPT2().Encode(text); b.Loop(); {
				ids = GPT2().Append(ids[:0], text)
			}
		})
	}
}
