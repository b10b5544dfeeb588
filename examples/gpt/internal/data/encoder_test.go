package data

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

const (
	llamaBOS = 70_000
	llamaEnd = 70_001
)

// llamaOptions have bytes, the token ".\n", Llama 3's split pattern, and a BOS before each text.
func llamaOptions(t *testing.T) (*tokenizer.Tokenizer, Options) {
	type object = map[string]any
	folder := t.TempDir()
	require.NoError(t, tokenizer.Bytes().Save(folder))
	path := filepath.Join(folder, "tokenizer.json")
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	var file object
	require.NoError(t, json.Unmarshal(content, &file))
	const pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	model := file["model"].(object)
	model["merges"], model["vocab"].(object)[".Ċ"], model["vocab"].(object)["<s>"] = []string{". Ċ"}, 256, llamaBOS
	file["added_tokens"] = []object{{"id": llamaBOS, "content": "<s>", "special": true}}
	file["pre_tokenizer"] = object{"type": "Sequence", "pretokenizers": []any{
		object{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": "Isolated"}, file["pre_tokenizer"],
	}}
	file["post_processor"] = object{
		"type":           "TemplateProcessing",
		"single":         []object{{"SpecialToken": object{"id": "<s>"}}, {"Sequence": object{"id": "A"}}},
		"special_tokens": object{"<s>": object{"id": "<s>", "ids": []int{llamaBOS}}},
	}
	content, err = json.Marshal(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, content, 0o600))
	loaded, err := tokenizer.Load(folder)
	require.NoError(t, err)
	return loaded, Options{Vocabulary: llamaEnd + 1, Ends: func() []int32 { return []int32{llamaEnd} }, Tokenizer: func() (*tokenizer.Tokenizer, error) { return loaded, nil }}
}

func TestEachDocumentStartsWithTheBOS(t *testing.T) {
	_, options := llamaOptions(t)
	for _, files := range []map[string]string{{"a": "a", "b": "", "c": "b"}, {"a.jsonl": `{"text": "a"}{"text": ""}{"text": "b"}`}} {
		corpus, _ := readWith(t, writeFiles(t, files), options)
		assert.Equal(t, []int32{llamaBOS, 'a', llamaEnd, llamaBOS, 'b'}, all(t, corpus))
	}
	corpus, _ := readWith(t, writeFile(t, "a.jsonl", pairs([]string{"a"}, "b")), options)
	assert.Equal(t, []int32{llamaBOS | startFlag, 'a', 'b' | replyFlag, llamaEnd | replyFlag}, all(t, corpus.examples.flagged))
}

func TestNoTokenIsCutAtALinesEnd(t *testing.T) {
	llama, options := llamaOptions(t)
	document := strings.Repeat("polyp.\n", leastPassageBytes)
	want := llama.Encode(document)
	require.Contains(t, want[:8], int32(256))
	corpus, _ := readWith(t, writeFile(t, "a", document), options)
	assert.True(t, slices.Equal(want, all(t, corpus)))
}

func TestATokenizerThatDoesNotFitTheModel(t *testing.T) {
	_, options := llamaOptions(t)
	path := writeFile(t, "a", "a")
	options.Vocabulary = 1000
	_, err := Read(t.Context(), path, options)
	require.ErrorContains(t, err, "eos_token_id")
	options.Ends = nil
	_, err = Read(t.Context(), path, options)
	assert.ErrorContains(t, err, "gives the token 70000, beyond the model's vocabulary of 1000")
}

// BenchmarkRead reads the file or folder that OCTOCORAL_DATA names, with the tokenizer of
// the folder in OCTOCORAL_TOKENIZER or else GPT-2's, into an empty cache and then from it.
func BenchmarkRead(b *testing.B) {
	pattern, options := os.Getenv("OCTOCORAL_DATA"), Options{Vocabulary: 1 << 24, Notify: b.Logf}
	if pattern == "" {
		b.Skip("set OCTOCORAL_DATA")
	}
	if folder := os.Getenv("OCTOCORAL_TOKENIZER"); folder != "" {
		loaded, err := tokenizer.Load(folder)
		require.NoError(b, err)
		options.Tokenizer = func() (*tokenizer.Tokenizer, error) { return loaded, nil }
	}
	b.Setenv("OCTOCORAL_CACHE", b.TempDir())
	for _, start := range []string{"first", "again"} {
		b.Run(start, func(b *testing.B) {
			for b.Loop() {
				if start == "first" {
					require.NoError(b, os.RemoveAll(cacheFolder()))
				}
				corpus, err := Read(b.Context(), pattern, options)
				require.NoError(b, err)
				b.ReportMetric(float64(corpus.Len()), "tokens")
				require.NoError(b, corpus.Close())
			}
		})
	}
}
