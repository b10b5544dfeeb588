package data

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func header(fields ...int32) string {
	head, _ := binary.Append(nil, binary.LittleEndian, append(fields, make([]int32, 256-len(fields))...))
	return string(head)
}

func stored(tokens ...uint16) string {
	body, _ := binary.Append(nil, binary.LittleEndian, tokens)
	return header(gpt2Magic, 1, int32(len(tokens))) + string(body)
}

// sparse returns a token file of that many zeros, which takes no room on most disks.
func sparse(t *testing.T, count int32) string {
	path := filepath.Join(writeFiles(t, map[string]string{"a.bin": header(gpt2Magic, 1, count)}), "a.bin")
	require.NoError(t, os.Truncate(path, headerBytes+2*int64(count)))
	return path
}

func TestTokenFilesReadEndToEnd(t *testing.T) {
	folder := writeFiles(t, map[string]string{"a é.bin": stored(1, 2, 999), "b.bin": stored(), "c.bin": stored(4), "d.bin": stored(5, 6)})
	want := []int32{1, 2, 999, 4, 5, 6}
	for _, pattern := range []string{folder, filepath.Join(folder, "*.bin")} {
		corpus := read(t, pattern, 1000)
		for from := range want {
			for to := from; to <= len(want); to++ {
				got := make([]int32, to-from)
				require.NoError(t, corpus.Copy(got, from))
				require.Equal(t, want[from:to], got)
			}
		}
	}
}

func TestRefusesDamagedTokenFiles(t *testing.T) {
	good := stored(1, 2, 3)
	for _, c := range []struct{ content, want string }{
		{good[:6], "truncated"},
		{good[:len(good)-1], "truncated"},
		{header(gpt2Magic, 1, 1<<31-1), "truncated"},
		{good + "\x00\x00", "oversized"},
		{header(gpt2Magic, 1, -1), "corrupt"},
		{header(gpt2Magic, 1, 0, 7), "corrupt"},
		{"\x89" + good[1:], "corrupt token file"},
		{header(gpt2Magic, 2, 0), "version 2"},
		{header(llama3Magic, 1, 0), "only version 7"},
		{header(llama3Magic, 7, 2) + "\x01\x00\x02\x00", "truncated"},
		{stored(), "is empty"},
		{stored(1, 255, 256), `x.bin" has the token 256 at position 2, beyond the model's vocabulary of 256`},
	} {
		_, err := Read(t.Context(), writeFiles(t, map[string]string{"x.bin": c.content}), Options{Vocabulary: 256, Notify: t.Errorf})
		require.ErrorContains(t, err, c.want)
	}
	for _, name := range []string{"a.txt", "z.txt"} {
		_, err := Read(t.Context(), writeFiles(t, map[string]string{"x.bin": good, name: "text"}), Options{Vocabulary: 256, Notify: t.Errorf})
		assert.ErrorContains(t, err, name+`" is text or is damaged`)
	}
}

func TestATokenFileTakesNoMemory(t *testing.T) {
	path := sparse(t, 1<<24)
	assert.Less(t, allocated(func() { assert.Equal(t, 1<<24, read(t, path, 256).Len()) }), 1<<20)
}

func TestATokenFileThatShrinksInUseIsAnError(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows lets no one shorten a mapped file")
	}
	path := sparse(t, 1<<17)
	corpus := read(t, path, 256)
	require.NoError(t, os.Truncate(path, 0))
	assert.ErrorContains(t, corpus.Copy(make([]int32, 8), 1<<16), "cut short")
}

// FuzzRead covers both kinds of file, as their first bytes tell them apart.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{stored(1, 2, 3), stored(300), header(gpt2Magic, 1, 9), "\ufeffa\r\nb\r", "\xff\xfea\x00\x3d\xd8", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		corpus, err := Read(t.Context(), writeFiles(t, map[string]string{"file": content}), Options{Vocabulary: 256, Notify: func(string, ...any) {}})
		if err != nil {
			require.NotContains(t, err.Error(), "cut short", "that would be a recovered panic")
			return
		}
		defer corpus.Close()
		require.LessOrEqual(t, corpus.Len(), 2*len(content))
		for _, id := range all(t, corpus) {
			require.Less(t, uint32(id), uint32(256))
		}
	})
}
