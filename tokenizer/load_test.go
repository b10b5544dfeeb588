package tokenizer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatIsNotSupportedIsRefusedByName(t *testing.T) {
	const byteLevel = `{"type": "ByteLevel"}`
	steps := func(stages string) string {
		return `{"pre_tokenizer": {"type": "Sequence", "pretokenizers": [` + stages + `]}}`
	}
	for _, c := range [][2]string{
		{`{"model": {"type": "WordPiece"}}`, "the model WordPiece"},
		{`{"model": {"type": null, "vocab": [["a", -1.5]]}}`, "Unigram"},
		{`{"model": {"byte_fallback": true}}`, "byte_fallback"},
		{`{"model": {"dropout": 0.1}}`, "dropout"},
		{`{"model": {"continuing_subword_prefix": "##"}}`, "continuing_subword_prefix"},
		{`{"model": {"end_of_word_suffix": "</w>"}}`, "end_of_word_suffix"},
		{`{"model": {"unk_token": "<unk>"}}`, `the unk_token "<unk>"`},
		{`{"model": {"merges": ["a b c"]}}`, "merge 1, \"a b c\", is not two tokens"},
		{`{"model": {"merges": [["z", "z"]]}}`, `merge 1 needs the token "zz"`},
		{`{"model": {"vocab": {"a": 2000000000}}}`, "the id 2000000000"},
		{`{"model": {"vocab": {"a": 1, "b": 1}}}`, "two tokens have the id 1"},
		{`{"model": {"vocab": {"a": 0, "b": 2}, "merges": []}}`, "would get the id 2"},
		{`{"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]}}`, "the normalizer Lowercase"},
		{`{"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "_"}}`, "the normalizer Replace"},
		{`{"pre_tokenizer": {"type": "Metaspace"}}`, "the pre-tokenizer Metaspace"},
		{`{"pre_tokenizer": null}`, "without the pre-tokenizer ByteLevel"},
		{steps(byteLevel + `, {"type": "Digits"}`), "Digits after ByteLevel"},
		{steps(`{"type": "Split", "pattern": {"Regex": "\\p{Han}"}, "behavior": "Isolated"}, ` + byteLevel), `\p{Han} is not supported`},
		{steps(`{"type": "Split", "pattern": {"Regex": "a"}, "behavior": "Odd"}, ` + byteLevel), `behavior "Odd"`},
		{steps(strings.Repeat(`{"type": "Digits"}, `, 40) + byteLevel), "the limit is 32"},
		{`{"post_processor": {"type": "RobertaProcessing"}}`, "RobertaProcessing"},
		{`{"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}]}}`, `"<s>" has no id`},
		{`{"decoder": {"type": "WordPiece"}}`, "the decoder WordPiece"},
		{`{"added_tokens": [{"content": "` + strings.Repeat("a", 2000) + `"}]}`, "may have 1024 bytes"},
	} {
		_, err := fromFiles(small(t, c[0]), "")
		assert.ErrorContains(t, err, c[1])
	}
}

func TestFoldersWithoutAVocabulary(t *testing.T) {
	_, err := Load(written(t, folderFiles{"config.json": []byte("{}")}))
	require.ErrorIs(t, err, ErrNoFiles)
	for want, files := range map[string]folderFiles{
		"SentencePiece":            {"tokenizer.model": {1}, configFile: []byte("{}")},
		"WordPiece":                {"vocab.txt": {}},
		"there is vocab.json, but": {vocabFile: []byte("{}")},
		"git lfs pull":             {jsonFile: []byte("version https://git-lfs.github.com/spec/v1\n")},
		"tokenizer.json: unexpect": {jsonFile: {}},
		"RobertaTokenizer":         {vocabFile: {}, mergesFile: {}, configFile: []byte(`{"tokenizer_class": "RobertaTokenizer"}`)},
		"model_type bart":          {vocabFile: {}, mergesFile: {}, "config.json": []byte(`{"model_type": "bart"}`)},
	} {
		_, err := Load(written(t, files))
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, ErrNoFiles)
	}
	_, err = Load(filepath.Join(t.TempDir(), "missing"))
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestAnOversizedFileIsRefused(t *testing.T) {
	folder := written(t, small(t, "{}"))
	require.NoError(t, os.Truncate(filepath.Join(folder, jsonFile), maxFileBytes+1))
	_, err := Load(folder)
	assert.ErrorContains(t, err, "the limit is")
}

// older returns the small tokenizer as vocab.json and merges.txt.
func older(t testing.TB) folderFiles {
	model := parsed[tokenizerJSON](t, fixture(t, "small/"+jsonFile)).Model
	return folderFiles{
		vocabFile:  model.Vocab,
		mergesFile: []byte("#version: 0.2\n" + strings.Join(parsed[[]string](t, model.Merges), "\n") + "\n"),
	}
}

func TestOtherFormsOfTheFilesGiveTheSameIDs(t *testing.T) {
	want := map[string][]string{}
	for _, v := range variants(t) {
		want[v.Name] = v.IDs
	}
	with := func(files folderFiles, name, content string) folderFiles {
		files[name] = []byte(content)
		return files
	}
	windows := func(files folderFiles) folderFiles {
		for name, data := range files {
			files[name] = append([]byte("\uFEFF"), bytes.ReplaceAll(append(data, '\n'), []byte("\n"), []byte("\r\n"))...)
		}
		return files
	}
	pairs := must(json.Marshal(splitMerges(strings.Split(strings.TrimSpace(string(older(t)[mergesFile])), "\n"))))
	for name, files := range map[string]folderFiles{
		"gpt2, merges as pairs":      small(t, `{"model": {"merges": `+string(pairs)+`}}`),
		"gpt2, with truncation":      small(t, `{"truncation": {"max_length": 2}, "padding": {"pad_id": 0}}`),
		"gpt2, from Windows":         windows(small(t, "{}")),
		"gpt2, beside other files":   with(small(t, "{}"), vocabFile, "{}"),
		"gpt2, older":                older(t),
		"gpt2, older, from Windows":  windows(older(t)),
		"qwen, older":                with(older(t), configFile, `{"tokenizer_class": "Qwen2Tokenizer"}`),
		"qwen, older, by model_type": with(older(t), "config.json", `{"model_type": "qwen2"}`),
	} {
		tokenizer, err := Load(written(t, files))
		require.NoError(t, err, name)
		kind, _, _ := strings.Cut(name, ",")
		for i, text := range texts(t)[:8] { // the rest have added tokens
			require.Equal(t, "["+want[kind][i]+"]", fmt.Sprint(tokenizer.Encode(text)), name)
		}
	}
}

func TestAddedTokensOfTheOlderFiles(t *testing.T) {
	for name, c := range map[string]struct {
		files    map[string]string
		text     string
		ids      []int32
		bos, eos int32
	}{
		"defaults": {nil, endOfText, []int32{600}, 600, 600},
		"added_tokens.json": {map[string]string{
			addedFile:   `{"<b>": 601, "<a>": 600}`,
			specialFile: `{"bos_token": null, "eos_token": {"content": "<b>"}, "unk_token": "<a>", "additional_special_tokens": ["<c>"]}`,
		}, "<c><b><a>", []int32{602, 601, 600}, -1, 601},
		"added_tokens_decoder": {map[string]string{
			configFile: `{"added_tokens_decoder": {"600": {"content": "<s>"}, "601": {"content": "<a>", "lstrip": true}},
				"bos_token": "<s>", "add_bos_token": true}`,
			specialFile: `{"bos_token": "<a>"}`,
		}, "  <a>", []int32{600, 601}, 600, 602},
	} {
		files := older(t)
		for file, content := range c.files {
			files[file] = []byte(content)
		}
		tokenizer := open(t, files)
		assert.Equal(t, c.ids, tokenizer.Encode(c.text), name)
		assert.Equal(t, []int32{c.bos, c.eos}, []int32{tokenizer.bos, tokenizer.eos}, name)
	}
}

func TestSaveKeepsEveryByteAndClearsOtherTokenizers(t *testing.T) {
	files := older(t)
	files[templateFile] = []byte("{{ broken")
	source := written(t, files)
	tokenizer, err := Load(source)
	require.NoError(t, err)
	target := written(t, folderFiles{jsonFile: []byte("stale"), "tokenizer.model": {}, vocabFile: {}, "config.json": {}})
	for _, folder := range []string{source, target, filepath.Join(target, "new")} {
		require.NoError(t, tokenizer.Save(folder))
		saved, err := readFolder(folder)
		require.NoError(t, err)
		assert.Equal(t, files, saved)
	}
	assert.FileExists(t, filepath.Join(target, "config.json"))
	assert.Len(t, must(os.ReadDir(source)), len(files))
}

func TestBuiltInTokenizersLoadAsTheyWereSaved(t *testing.T) {
	for _, tokenizer := range []*Tokenizer{GPT2(), Bytes()} {
		folder := written(t, older(t))
		require.NoError(t, tokenizer.Save(folder))
		loaded, err := Load(folder)
		require.NoError(t, err)
		text := randomText(rand.New(rand.NewPCG(1, 5)), 5000) + "\u1c89's"
		assert.Equal(t, tokenizer.Encode(text), loaded.Encode(text))
		assert.True(t, slices.Equal(tokenizer.tokens, loaded.tokens))
		assert.Equal(t, []any{tokenizer.bos, tokenizer.eos, tokenizer.Checksum()}, []any{loaded.bos, loaded.eos, loaded.Checksum()})
		assert.Equal(t, tokenizer.Cut([]byte(text), 9), loaded.Cut([]byte(text), 9))
	}
}

func TestChecksumFollowsEveryFileThatIsRead(t *testing.T) {
	seen := map[string]bool{open(t, older(t)).Checksum(): true, must(fromFiles(older(t), "qwen2")).Checksum(): true}
	for _, name := range []string{configFile, specialFile, addedFile, templateFile, vocabFile, mergesFile, jsonFile} {
		files := older(t)
		maps.Copy(files, folderFiles{name: append(slices.Clone(files[name]), '\n')})
		if name == jsonFile {
			files[name] = small(t, "{}")[name]
		} else if len(files[name]) == 1 {
			files[name] = []byte("{}")
		}
		seen[open(t, files).Checksum()] = true
	}
	assert.Len(t, seen, 9)
}

// exercise uses whatever loads.
func exercise(t *testing.T, files folderFiles) {
	tokenizer, err := fromFiles(files, "")
	if err != nil {
		return
	}
	const text = "ab  a<a> b\xff1é\n"
	ids := tokenizer.Encode(text)
	for _, id := range ids {
		require.True(t, id >= 0 && int(id) < tokenizer.Size())
	}
	tokenizer.Decode(ids)
	checkCuts(t, tokenizer, text, 0, len(text))
	if ids, reply, err := tokenizer.EncodeChat([]Message{{"user", text}, {"assistant", text}}); err == nil {
		require.Len(t, reply, len(ids))
	}
}

const tinyVocab = `{"a": 0, "b": 1, "ab": 2, "Ġ": 3, "Ġa": 4, "?": 5}`

func FuzzTokenizerJSON(f *testing.F) {
	for _, v := range variants(f) {
		file := parsed[object](f, []byte(`{"pre_tokenizer": {"type": "ByteLevel"}}`))
		maps.Copy(file, parsed[object](f, v.Change))
		file["model"] = json.RawMessage(`{"unk_token": "?", "vocab": ` + tinyVocab + `, "merges": [["a", "b"], ["Ġ", "a"]]}`)
		f.Add(must(json.Marshal(file)), fixture(f, "small/"+configFile))
	}
	f.Fuzz(func(t *testing.T, file, config []byte) { exercise(t, folderFiles{jsonFile: file, configFile: config}) })
}

func FuzzVocabAndMerges(f *testing.F) {
	f.Add([]byte(tinyVocab), []byte("#version: 0.2\na b\nĠ a\n"), []byte(`{"<a>": 6}`), []byte(`{"eos_token": {"content": "<a>", "lstrip": true}}`))
	f.Fuzz(func(t *testing.T, vocab, merges, added, special []byte) {
		exercise(t, folderFiles{vocabFile: vocab, mergesFile: merges, addedFile: added, specialFile: special})
	})
}
