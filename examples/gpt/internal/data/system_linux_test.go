package data

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// piped returns a name for a pipe that gives the content, as the shell's <(...) does.
func piped(t *testing.T, content string) string {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	go func() {
		_, _ = w.WriteString(content) // the reader may refuse it
		w.Close()
	}()
	return fmt.Sprintf("/dev/fd/%d", r.Fd())
}

func TestPipes(t *testing.T) {
	want := read(t, writeFile(t, "a.jsonl", manyPairs), 256).Summary
	folder := smallCache(t)
	for _, content := range []string{manyPairs, gzipped(manyPairs)} {
		assert.Equal(t, want, read(t, piped(t, content), 256).Summary)
	}
	assert.NoDirExists(t, folder)
	for _, content := range []string{stored(1), "PAR1\x15"} {
		_, err := Read(t.Context(), piped(t, content), Options{Vocabulary: 256})
		assert.ErrorContains(t, err, "name the file itself")
	}
}

func TestAFullDiskIsNamed(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	require.NoError(t, err)
	defer full.Close()
	e, err := newEncoder(Options{Vocabulary: 256})
	require.NoError(t, err)
	err = newCache(nil, e).write(t.Context(), full, func(emit func(item) error) error {
		return emit(item{place: place{source: &source{}}, text: "eight arms"})
	})
	assert.ErrorContains(t, err, "no space left on device): free some space, or set OCTOCORAL_CACHE")
}
