package data

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

// chatOptions read text as bytes, with a template whose turns are "<u>text;" and "<a>text;".
func chatOptions(t testing.TB) Options {
	folder := t.TempDir()
	require.NoError(t, tokenizer.Bytes().Save(folder))
	const template = "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }};{% endfor %}{% if add_generation_prompt %}<a>{% endif %}"
	require.NoError(t, os.WriteFile(filepath.Join(folder, "chat_template.jinja"), []byte(template), 0o600))
	loaded, err := tokenizer.Load(folder)
	require.NoError(t, err)
	return Options{Vocabulary: 256, Notify: func(string, ...any) {}, Tokenizer: func() (*tokenizer.Tokenizer, error) { return loaded, nil }}
}

// readWith also returns the notices, which grow as the corpus is used.
func readWith(t *testing.T, pattern string, options Options) (*Corpus, *strings.Builder) {
	t.Helper()
	var notices strings.Builder
	options.Notify = func(format string, args ...any) { fmt.Fprintf(&notices, format+"\n", args...) }
	corpus, err := Read(t.Context(), pattern, options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, corpus.Close()) })
	return corpus, &notices
}

func writeFile(t *testing.T, name, content string) string {
	return filepath.Join(writeFiles(t, map[string]string{name: content}), name)
}

func gzipped(content string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(content)) // a buffer cannot fail
	w.Close()
	return packed.String()
}

func TestEveryFormOfJSONReadsAsTheCleanOne(t *testing.T) {
	const one, two = `{"text": "a \"naïve}\\"}`, `{"text": "two\n[lines"}`
	clean := one + "\n" + two + "\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	require.NoError(t, err)
	for name, content := range map[string]string{
		"clean.jsonl": clean, "other.txt": clean, "none": clean, "wide.jsonl": wide, "CR.JSONL": one + "\r" + two,
		"a.jsonl.gz": gzipped(clean), "joined.gz": gzipped(one+"\n") + gzipped(two), "wide.gz": gzipped(wide),
		"blank.jsonl": "\ufeff\r\n \n" + one + " \r\n\r\n\ufeff" + two + "\n\t\n",
		"array.json":  "[" + one + "," + two + "]",
		"pretty.dat":  "[\n  {\n    " + one[1:] + ",\n  " + two[:len(two)-1] + "\n  }\n]\n",
		"extra.jsonl": `{"id": 1e999, "prompt": 3, "messages": null, "m": {"text": "x"}, ` + one[1:len(one)-1] + `, "Text": "x"}` + "\n" + `{"text": ""}` + two,
	} {
		assert.Equal(t, "a \"naïve}\\\ntwo\n[lines", text(t, read(t, writeFile(t, name, content), 256)), name)
	}
}

func TestRecordsAreSeparatedAsFilesAre(t *testing.T) {
	records := writeFile(t, "a.jsonl", `{"text": "Hello"}`+"\n"+`{"text": " world"}`)
	files := writeFiles(t, map[string]string{"a": "Hello", "b": " world"})
	const end = 7
	ends := func() []int32 { return []int32{end, 8} }
	for _, pattern := range []string{records, files} {
		assert.Equal(t, []int32{15496, endOfText, 995}, all(t, read(t, pattern, 50257)))
		corpus, _ := readWith(t, pattern, Options{Vocabulary: 50257, Ends: ends})
		assert.Equal(t, []int32{15496, end, 995}, all(t, corpus))
	}
	corpus, _ := readWith(t, files, Options{Vocabulary: 256, Ends: ends})
	assert.Equal(t, "Hello world", text(t, corpus), "bytes have no end token")
}

func TestABadRecordIsRefusedWithItsLine(t *testing.T) {
	const good = `{"prompt": "a", "completion": "b"}` + "\n"
	const asked = `{"role": "user", "content": "a"}`
	reply := func(fields string) string { return `{"messages": [` + asked + `, {` + fields + `}]}` }
	options := chatOptions(t)
	for record, want := range map[string]string{
		`{"text": "a`:                         "ends before it is complete",
		`{"text": "a"`:                        "is not JSON",
		`{'text': 'a'}`:                       "is not JSON",
		`a title`:                             "is not JSON",
		`"a"`:                                 "is a string, not a JSON object",
		"{\"text\": \"caf\xe9\"}":             "is not UTF-8",
		`{"text": 8}`:                         `has a number for "text"`,
		`{"text": null}`:                      `has null for "text"`,
		`{"body": "a", "id": 1}`:              `has no "text", no "messages", and no "prompt" with a "completion", but ["body" "id"]`,
		`{"prompt": "a"}`:                     `but ["prompt"]`,
		`{"instruction": "a", "output": "b"}`: "Alpaca",
		`{"input_ids": [1]}`:                  "--token-format",
		`{"text": "a"}`:                       "is a document",
		`{"prompt": "a", "completion": []}`:   "two strings, or two lists",
		`{"messages": "[]"}`:                  "give a list of messages",
		`{"messages": ["a"]}`:                 "has a string for message 1",
		`{"messages": [` + asked + `]}`:       "has no reply",
		asked:                                 "is one message",

		reply(`"role": "bot", "content": "b"`):                                  `message 2 of "messages", the role "bot"`,
		reply(`"content": "b"`):                                                 `nothing for "role"`,
		reply(`"role": "assistant"`):                                            `nothing for "content"`,
		reply(`"role": "assistant", "content": [{"type": "image"}]`):            `whose type is "image"`,
		reply(`"role": "assistant", "content": null, "tool_calls": [{}]`):       "tool call",
		reply(`"role": "tool", "content": "b"`):                                 "tool call",
		reply(`"role": "assistant", "content": "b", "reasoning_content": "so"`): "reasoning",
		reply(`"role": "assistant", "content": "b", "weight": 0.5`):             "weight",
		`{"tools": [{}], ` + reply(`"role": "assistant", "content": "b"`)[1:]:   `has "tools"`,
	} {
		_, err := Read(t.Context(), writeFile(t, "a.jsonl", good+"\r\n"+record+"\n"+good), options)
		require.ErrorContains(t, err, `a.jsonl" line 3 `, record)
		assert.ErrorContains(t, err, want, record)
	}
}

func TestTheFirstOfManyBadRecordsIsNamed(t *testing.T) {
	good := strings.Repeat("{\n\"text\": \"eight arms\"\n}\n", 20_000)
	_, err := Read(t.Context(), writeFile(t, "a.json", good+"{}\n"+good+"{}"), Options{Vocabulary: 256})
	assert.ErrorContains(t, err, "line 60001 ")
}

func TestRefusesDamagedJSONFiles(t *testing.T) {
	packed := gzipped(strings.Repeat(`{"text": "a"}`+"\n", 1000))
	for content, want := range map[string]string{
		`[{"text": "a"},`:      "ends before its JSON array does",
		packed[:len(packed)-9]: "damaged or cut short",
		packed[:20]:            "damaged or cut short",
		"[]":                   "is empty",
		`{"messages": [{"role": "assistant", "content": "a"}]}`: "has no chat template",
	} {
		_, err := Read(t.Context(), writeFile(t, "a.json", content), Options{Vocabulary: 256})
		assert.ErrorContains(t, err, want)
	}
}

func TestLimits(t *testing.T) {
	_, err := parseJSON(`{"text": "` + strings.Repeat("a", mostRecordBytes))
	require.ErrorIs(t, err, errLongRecord)

	t.Setenv("OCTOCORAL_CACHE", t.TempDir())
	_, err = Read(t.Context(), writeFile(t, "a.jsonl.gz", strings.Repeat(gzipped(strings.Repeat(" ", 1<<22)), 64)), Options{Vocabulary: 256})
	assert.ErrorIs(t, err, errBomb)
}

func TestFilesBesideADataset(t *testing.T) {
	const record = `{"text": "a"}`
	for _, c := range []struct {
		files        map[string]string
		want, notice string
	}{
		{map[string]string{"README.md": "x", "dataset_infos.json": `{"a": 1}`, "a.png": "\x00", "data/a.jsonl": record}, "a", `README.md" comes with the dataset, and is not read as data (such files: 3)`},
		{map[string]string{"README.md": "x", "a.bin": stored('a')}, "a", "comes with the dataset"},
		{map[string]string{"README.md": "x", "a.txt": "a"}, "xa", ""},
		{map[string]string{"a.txt": "x", "b.txt": "y", "c.json": record}, "xy\na", "is read along with the records"},
		{map[string]string{"a.js": "x", "b.js": "y", "package.json": `{"a": 1}`}, `xy{"a": 1}`, `package.json" holds JSON, but is read as plain text`},
		{map[string]string{"a.txt": "title\n" + record}, "title\n" + record, "holds JSON"},
	} {
		corpus, notices := readWith(t, writeFiles(t, c.files), Options{Vocabulary: 256})
		assert.Equal(t, c.want, text(t, corpus))
		assert.Contains(t, notices.String(), c.notice)
		assert.Equal(t, c.notice == "", notices.Len() == 0)
	}
}

func TestAnEarlierRunKeepsItsRawText(t *testing.T) {
	folder := writeFiles(t, map[string]string{"README.md": "x", "a.jsonl": `{"text": "a"}`, "b.bin": "\xe9\xe9\xe9\xe9"})
	unused := func() (*tokenizer.Tokenizer, error) { return nil, assert.AnError }
	corpus, _ := readWith(t, folder, Options{Vocabulary: 256, Tokenizer: unused, Version1: true})
	assert.Equal(t, `x{"text": "a"}`+"\xe9\xe9\xe9\xe9", text(t, corpus))
}

func FuzzJSON(f *testing.F) {
	for _, seed := range []string{
		`{"text": "a\"\n"}` + "\r\n{}", `[{"prompt": "a", "completion": "b"}]`, gzipped(`{"text": "a"}`),
		`{"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}, {"from": "gpt", "value": "b", "weight": 1}]}`,
	} {
		f.Add(seed)
	}
	options := chatOptions(f)
	f.Fuzz(func(t *testing.T, content string) { readAnything(t, writeFile(t, "a.jsonl", content), options) })
}

// readAnything requires an error that names the file, or else rows with targets.
func readAnything(t *testing.T, path string, options Options) {
	corpus, err := Read(t.Context(), path, options)
	if err != nil {
		require.ErrorContains(t, err, filepath.Base(path))
		return
	}
	defer corpus.Close()
	if rows, err := corpus.Rows(8); err == nil {
		count, err := rows.Targets(0, rows.Len())
		require.NoError(t, err)
		require.GreaterOrEqual(t, count, rows.Len())
		require.NoError(t, rows.Fill(make([]int32, rows.Context()), make([]int32, rows.Context()), rows.Len()-1))
	}
}
