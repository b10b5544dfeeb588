package data

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fixtures returns files that pyarrow wrote: see testdata/make_parquet.py.
func fixtures(t testing.TB, pattern string) map[string]string {
	paths, err := filepath.Glob(filepath.Join("testdata", pattern+".parquet"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	files := map[string]string{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		files[path] = string(content)
	}
	return files
}

func TestParquetReadsAsTheSameJSONDoes(t *testing.T) {
	options := chatOptions(t)
	for _, name := range []string{"text", "messages", "parts"} {
		want, _ := readWith(t, filepath.Join("testdata", name+".jsonl"), options)
		for path := range fixtures(t, name+"-*") {
			got, _ := readWith(t, path, options)
			assert.Equal(t, want.Summary, got.Summary, path)
		}
	}
}

func TestABadRowIsRefusedWithItsNumber(t *testing.T) {
	options := chatOptions(t)
	for name, want := range map[string]string{
		"null":         `row 9 has null for "text"`,
		"null-content": `row 2 has, in message 1 of "messages", nothing for "content"`,
		"tool":         `row 2 has, in message 2 of "messages", a tool call`,
		"number":       `row 1 has a number for "text"`,
		"columns":      `row 1 has no "text", no "messages", and no "prompt" with a "completion", but ["body" "title"]`,
	} {
		_, err := Read(t.Context(), filepath.Join("testdata", "bad-"+name+".parquet"), options)
		assert.ErrorContains(t, err, name+`.parquet" `+want)
	}
}

func TestCorruptParquetIsAnError(t *testing.T) {
	options := chatOptions(t)
	for _, content := range fixtures(t, "messages-v2") {
		for damaged, want := range map[string]string{
			"": "cut short", "<html>": "cut short", content[:len(content)-1]: "cut short", content[:len(content)-1] + "E": "encrypted",
			content[:len(content)-8] + "\xff\xff\xff\x7fPAR1": "longer than the file",
			// A footer whose list of columns claims 2³¹ - 1 of them.
			"PAR1\x15\x02\x19\xfc\xff\xff\xff\xff\x07\x09\x00\x00\x00PAR1": "out of range",
			"version https://git-lfs.github.com/spec/v1\n":                 "git lfs pull",
		} {
			_, err := Read(t.Context(), writeFile(t, "a.parquet", damaged), options)
			require.ErrorContains(t, err, want)
		}
		for at := 0; at < len(content); at += 23 {
			readAnything(t, writeFile(t, "a.parquet", content[:at]+"\xff"+content[at+1:]), options)
		}
	}
}

func TestADictionaryCannotRepeatWithoutEnd(t *testing.T) {
	type row struct {
		Text string `parquet:"text,dict,zstd"`
	}
	var file bytes.Buffer
	w, long := parquet.NewGenericWriter[row](&file), []row{{strings.Repeat("a", 1<<16)}}
	for range 8000 {
		_, err := w.Write(long)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	s := inspect(writeFile(t, "a.parquet", file.String()), Options{})
	assert.ErrorIs(t, s.read(nil, new(int64), func(item) error { return nil }), errBomb)
}

func FuzzParquet(f *testing.F) {
	for _, content := range fixtures(f, "*") {
		f.Add(content)
	}
	options := chatOptions(f)
	f.Fuzz(func(t *testing.T, content string) { readAnything(t, writeFile(t, "a.parquet", content), options) })
}
