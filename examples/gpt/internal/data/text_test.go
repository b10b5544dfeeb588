package data

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

func writeFiles(t *testing.T, files map[string]string) string {
	folder := t.TempDir()
	for name, content := range files {
		path := filepath.Join(folder, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return folder
}

func all(t *testing.T, tokens Tokens) []int32 {
	ids := make([]int32, tokens.Len())
	require.NoError(t, tokens.Copy(ids, 0))
	return ids
}

func asBytes(text string) Tokens { return inMemory{[]byte(text), 1} }

// text returns the bytes that are a corpus's tokens.
func text(t *testing.T, tokens Tokens) string { return string(pack(all(t, tokens), 1)) }

func read(t *testing.T, pattern string, vocabulary int) *Corpus {
	corpus, err := Read(t.Context(), pattern, Options{Vocabulary: vocabulary, Notify: t.Errorf})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, corpus.Close()) })
	return corpus
}

func readContent(t *testing.T, content string, vocabulary int) []int32 {
	return all(t, read(t, writeFiles(t, map[string]string{"file": content}), vocabulary))
}

func TestReadsFilesFoldersAndGlobs(t *testing.T) {
	folder := writeFiles(t, map[string]string{
		"a.txt": "\ufeffone\r\n", "b [é].md": "two\n", "c/d.txt": "three\n", "empty.txt": "", ".git/config": "hidden",
	})
	for pattern, want := range map[string]string{"a.txt": "one\n", "b [é].md": "two\n", "": "one\ntwo\nthree\n", "[ac]*": "one\nthree\n"} {
		assert.Equal(t, want, text(t, read(t, filepath.Join(folder, pattern), 256)), pattern)
	}
}

func TestEveryEditorsFileReadsAsTheCleanOne(t *testing.T) {
	clean := strings.Repeat("A naïve 🪸\n\nhas eight arms. \n", 2500) // two passages
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	wide := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows)
		require.NoError(t, err)
		return text
	}
	for _, vocabulary := range []int{256, 50257} {
		want := readContent(t, clean, vocabulary)
		for name, content := range map[string]string{
			"mark": "\ufeff" + clean, "CRLF": windows, "CR": strings.ReplaceAll(clean, "\n", "\r"),
			"UTF-16LE": wide(unicode.LittleEndian), "UTF-16BE": wide(unicode.BigEndian),
		} {
			assert.True(t, slices.Equal(want, readContent(t, content, vocabulary)), name)
		}
	}
}

func TestRefusesWhatIsNotText(t *testing.T) {
	folder := writeFiles(t, map[string]string{
		"unmarked.txt": "a\x00b\x00", "wider": "\xff\xfe\x00\x00", "a.gz": "\x1f\x8b\x08", "none/.keep": "x", "mark": "\ufeff",
		"pointer": "version https://git-lfs.github.com/spec/v1\n",
	})
	for name, want := range map[string]string{
		"unmarked.txt": "UTF-16", "wider": "UTF-32", "a.gz": "compressed", "pointer": "git lfs pull",
		"none": "is empty", "mark": "is empty", "*.gone": "no file", "[": "no file",
	} {
		_, err := Read(t.Context(), filepath.Join(folder, name), Options{Vocabulary: 256, Notify: t.Errorf})
		assert.ErrorContains(t, err, want)
	}
}

func TestOtherEncodingsGetANotice(t *testing.T) {
	for _, vocabulary := range []int{256, 50257} {
		notices := 0
		_, err := Read(t.Context(), writeFiles(t, map[string]string{"latin1": "caf\xe9"}), Options{Vocabulary: vocabulary, Notify: func(string, ...any) { notices++ }})
		require.NoError(t, err)
		assert.Equal(t, 1, notices)
	}
}

// allocated returns the bytes that f takes from the heap, freed or not.
func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestTextIsHeldOnce(t *testing.T) {
	half := strings.Repeat("eight arms\r\n", 1<<19)
	folder := writeFiles(t, map[string]string{"a": half, "b": half})
	before := liveBytes()
	corpus := read(t, folder, 256)
	assert.Less(t, liveBytes()-before, corpus.Len()+2<<20)
	runtime.KeepAlive(half)
}

func TestALongLineIsCutBetweenCharacters(t *testing.T) {
	for _, unit := range []string{"珊", "\r\n"} {
		text := "x" + strings.Repeat(unit, mostPassageBytes)
		corpus := read(t, writeFiles(t, map[string]string{"line": text}), 256)
		assert.Equal(t, len(strings.ReplaceAll(text, "\r", "")), corpus.Len())
	}
}

func TestDefaultIsGosLibrary(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("there is no Go toolchain")
	}
	corpus, err := Default(t.Context(), Options{Vocabulary: 256, Notify: t.Errorf})
	require.NoError(t, err)
	source := pack(all(t, corpus), 1)
	assert.InDelta(t, 20e6, len(source), 10e6)
	assert.True(t, bytes.Contains(source, []byte("\nfunc Println(")))
	assert.False(t, bytes.Contains(source, []byte("\npackage fmt_test")))
}

func TestDefaultWithoutAToolchain(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	notices := 0
	corpus, err := Default(t.Context(), Options{Vocabulary: 256, Notify: func(string, ...any) { notices++ }})
	require.NoError(t, err)
	assert.Equal(t, string(builtIn), text(t, corpus))
	assert.Equal(t, 1, notices)
	assert.Greater(t, len(builtIn), 10*257)
}

func TestBPE(t *testing.T) {
	folder := writeFiles(t, map[string]string{"a": "Hello, world!<|endoftext|>Hello", "b": "", "c": " world"})
	assert.Equal(t, []int32{15496, 11, 995, 0, endOfText, 15496, endOfText, 995}, all(t, read(t, folder, 50304)))
	_, err := Read(t.Context(), folder, Options{Vocabulary: 1000, Notify: t.Errorf})
	assert.ErrorContains(t, err, "vocabulary of 1000")
}

func TestEveryByteSurvivesGPT2sVocabulary(t *testing.T) {
	assert.Equal(t, []int32{64, 221, 189, 275, 221}, readContent(t, "a\x7f\x01 b\x7f", 50257))
	corpus, err := Read(t.Context(), writeFiles(t, map[string]string{"a": "\xe2\x80\x01 the"}), Options{Vocabulary: 50257, Notify: t.Logf})
	require.NoError(t, err)
	assert.Equal(t, []int32{158, 222, 189, 262}, all(t, corpus), "stored runs have a token for each stray byte")
}

func TestARunOfVersion1KeepsItsTokens(t *testing.T) {
	corpus, err := Read(t.Context(), writeFiles(t, map[string]string{"a": "a\x7f b\x7f's"}), Options{Vocabulary: 50257, Notify: t.Errorf, Version1: true})
	require.NoError(t, err)
	assert.Equal(t, []int32{64, 275, 338}, all(t, corpus))
}

func TestPassagesEncodeAsTheWholeTextDoes(t *testing.T) {
	document := strings.Repeat("it's  naïve 珊 \n\n\t x  \n"+string(builtIn[:301]), 700)
	require.Greater(t, len(document), 3*leastPassageBytes)
	assert.True(t, slices.Equal(tokenizer.GPT2().Encode(document), readContent(t, document, 50257)))
}
