package data

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tiktoken-go/tokenizer/codec"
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

func TestReadsFilesFoldersAndGlobs(t *testing.T) {
	folder := writeFiles(t, map[string]string{
		"a.txt": "\ufeffone\r\n", "b [é].md": "two\n", "c/d.txt": "three\n", "empty.txt": "", ".git/config": "hidden",
	})
	for pattern, want := range map[string]string{"a.txt": "one\n", "b [é].md": "two\n", "": "one\ntwo\nthree\n", "[ac]*": "one\nthree\n"} {
		text, err := Read(filepath.Join(folder, pattern), t.Errorf)
		require.NoError(t, err)
		tokens, err := text.Tokens(256)
		require.NoError(t, err)
		assert.Equal(t, inMemory[uint8](want), tokens, pattern)
	}
}

func TestRefusesWhatIsNotText(t *testing.T) {
	folder := writeFiles(t, map[string]string{"wide": "\xff\xfea\x00", "tokens": "\x88\xd8\x34\x01\x01\x00", "none/.keep": "x"})
	for name, want := range map[string]string{"wide": "UTF-16", "tokens": "token file", "none": "is empty", "*.gone": "no file", "[": "no file"} {
		_, err := Read(filepath.Join(folder, name), t.Errorf)
		assert.ErrorContains(t, err, want)
	}
}

func TestOtherEncodingsGetANotice(t *testing.T) {
	notices := 0
	_, err := Read(writeFiles(t, map[string]string{"latin1": "caf\xe9"}), func(string, ...any) { notices++ })
	require.NoError(t, err)
	assert.Equal(t, 1, notices)
}

func TestDefaultIsGosLibrary(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("there is no Go toolchain")
	}
	source := bytes.Join(Default(t.Errorf).documents, nil)
	assert.InDelta(t, 20e6, len(source), 10e6)
	assert.True(t, bytes.Contains(source, []byte("\nfunc Println(")))
	assert.False(t, bytes.Contains(source, []byte("\npackage fmt_test")))
}

func TestDefaultWithoutAToolchain(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	notices := 0
	assert.Equal(t, [][]byte{builtIn}, Default(func(string, ...any) { notices++ }).documents)
	assert.Equal(t, 1, notices)
	assert.Greater(t, len(builtIn), 10*257)
}

func TestBPE(t *testing.T) {
	text := Text{documents: [][]byte{[]byte("Hello, world!<|endoftext|>Hello"), []byte(" world")}}
	tokens, err := text.Tokens(50304)
	require.NoError(t, err)
	assert.Equal(t, inMemory[uint16]{15496, 11, 995, 0, endOfText, 15496, endOfText, 995}, tokens)
	_, err = text.Tokens(1000)
	assert.ErrorContains(t, err, "vocabulary of 1000")
}

func TestPassagesEncodeAsTheWholeTextDoes(t *testing.T) {
	document := bytes.Repeat(append([]byte("it's  naïve \n\n\t x  \n"), builtIn[:301]...), 700)
	require.Greater(t, len(cutPassages([][]byte{document})), 3)
	ids, _, err := codec.NewR50kBase().Encode(string(document))
	require.NoError(t, err)
	want := make(inMemory[uint16], len(ids))
	for i, id := range ids {
		want[i] = uint16(id)
	}
	got, err := encodeBPE([][]byte{document})
	require.NoError(t, err)
	assert.Equal(t, want, got)
}
