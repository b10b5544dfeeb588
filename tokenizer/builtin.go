package tokenizer

import (
	"encoding/json"
	"sync"

	"github.com/tiktoken-go/tokenizer/codec"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/bpe"
	"github.com/octocoral-ml/octocoral/tokenizer/internal/chars"
	"github.com/octocoral-ml/octocoral/tokenizer/internal/split"
)

// GPT2 returns OpenAI's tokenizer of 50,257 tokens, whose BOS and EOS are <|endoftext|>.
// It needs no files. Its letters and digits are those of Unicode 15, so that a text
// gives the ids that stored runs were trained on.
func GPT2() *Tokenizer { return gpt2() }

// Bytes returns the tokenizer whose 256 ids are the bytes. It has no BOS or EOS.
func Bytes() *Tokenizer { return byBytes() }

var gpt2 = sync.OnceValue(func() *Tokenizer {
	const merged = 50256
	tokens, r50k := make([]string, merged, merged+1), codec.NewR50kBase()
	for id := range tokens {
		tokens[id] = must(r50k.Decode([]uint{uint(id)}))
	}
	t := newBuiltIn(tokens)
	t.steps = []split.Step{split.NewScanner(split.GPT2Pattern, chars.Unicode15())}
	t.setToken(merged, endOfText)
	t.bos, t.eos, t.special[merged] = merged, merged, true
	t.raw.add(endOfText, addedToken{ID: merged})
	return t
})

var byBytes = sync.OnceValue(func() *Tokenizer {
	tokens := make([]string, 256)
	for b := range tokens {
		tokens[b] = string([]byte{byte(b)})
	}
	return newBuiltIn(tokens)
})

func newBuiltIn(tokens []string) *Tokenizer {
	t := &Tokenizer{model: must(bpe.FromRanks(tokens)), tokens: tokens, special: make([]bool, len(tokens)), bos: bpe.None, eos: bpe.None}
	t.files = sync.OnceValue(t.builtInFiles)
	t.checksum = sync.OnceValue(func() string { return t.files().checksum(plainClass) })
	return t
}

// Under plainClass transformers follows tokenizer.json, whatever the model is.
const plainClass = "PreTrainedTokenizerFast"

func (t *Tokenizer) builtInFiles() folderFiles {
	type object = map[string]any
	vocab, merges := make(map[string]int, len(t.tokens)), make([]string, len(t.model.Merges))
	for id, token := range t.tokens {
		vocab[spell(token)] = id
	}
	for i, merge := range t.model.Merges { // as strings, which old readers take too
		merges[i] = spell(t.tokens[merge.Left]) + " " + spell(t.tokens[merge.Right])
	}
	config := object{
		"tokenizer_class": plainClass, "clean_up_tokenization_spaces": false,
		"model_input_names": []string{"input_ids", "attention_mask"},
	}
	added := []addedToken{}
	if t.eos != bpe.None {
		added = append(added, addedToken{ID: t.eos, Content: endOfText, Special: true})
		config["bos_token"], config["eos_token"], config["octocoral_unicode_version"] = endOfText, endOfText, "15"
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": len(t.steps) > 0}
	return folderFiles{
		configFile: append(must(json.MarshalIndent(config, "", "  ")), '\n'),
		jsonFile: append(must(json.Marshal(object{
			"version": "1.0", "truncation": nil, "padding": nil, "added_tokens": added,
			"normalizer": nil, "pre_tokenizer": byteLevel, "post_processor": byteLevel, "decoder": byteLevel,
			"model": modelJSON{Type: "BPE", Vocab: must(json.Marshal(vocab)), Merges: must(json.Marshal(merges))},
		})), '\n'),
	}
}

// must is for calls on what is compiled in, which no input can make fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
