package data

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// smallCache makes a kilobyte a large text, and returns the cache's folder.
func smallCache(t *testing.T) string {
	t.Setenv("OCTOCORAL_CACHE", t.TempDir())
	before := mostUncachedBytes
	mostUncachedBytes = 1000
	t.Cleanup(func() { mostUncachedBytes = before })
	return cacheFolder()
}

// cached returns the files of the cache, less its locks.
func cached(t *testing.T) []string {
	paths, err := filepath.Glob(filepath.Join(cacheFolder(), "*"))
	require.NoError(t, err)
	return slices.DeleteFunc(paths, func(path string) bool { return filepath.Ext(path) == ".lock" })
}

// readCached also reports whether it had to tokenize into the cache.
func readCached(t *testing.T, path string, vocabulary int) (corpus *Corpus, tokenized bool) {
	var progress strings.Builder
	corpus, _ = readWith(t, path, Options{Vocabulary: vocabulary, Progress: &progress})
	return corpus, strings.Contains(progress.String(), "tokenizing")
}

var manyPairs = strings.Repeat(pairs([]string{"How many arms?", "And polyps?"}, " Eight."), 2000)

func TestTheCacheGivesWhatMemoryDoes(t *testing.T) {
	folder := writeFiles(t, map[string]string{"a.txt": string(builtIn), "b.jsonl": manyPairs, "c.gz": gzipped(strings.Repeat("\xe9 ", 1000))})
	for _, name := range []string{"a.txt", "b.jsonl", "c.gz"} {
		for _, vocabulary := range []int{256, 50257} {
			t.Run(name, func(t *testing.T) {
				path := filepath.Join(folder, name)
				want, wantNotices := readWith(t, path, Options{Vocabulary: vocabulary})
				smallCache(t)
				for _, first := range []bool{true, false} {
					got, tokenized := readCached(t, path, vocabulary)
					assert.Equal(t, first, tokenized)
					assert.Equal(t, want.Summary, got.Summary)
					assert.Equal(t, all(t, want), all(t, got))
					if require.Equal(t, want.Masked(), got.Masked()); want.Masked() {
						assert.Equal(t, want.examples.index, got.examples.index)
						assert.Equal(t, all(t, want.examples.flagged), all(t, got.examples.flagged))
					}
				}
				_, notices := readWith(t, path, Options{Vocabulary: vocabulary})
				assert.Equal(t, wantNotices.String(), notices.String())
			})
		}
	}
}

func TestASmallTextLeavesNoCache(t *testing.T) {
	folder := smallCache(t)
	read(t, writeFile(t, "a.txt", "eight arms"), 256)
	assert.NoDirExists(t, folder)
}

func TestTheCacheFollowsTheTextAndTheTokenizer(t *testing.T) {
	smallCache(t)
	path := writeFile(t, "a.txt", strings.Repeat("a", 2000))
	read(t, path, 256)
	changed := strings.Repeat("a", 1999) + "b"
	require.NoError(t, os.WriteFile(path, []byte(changed), 0o600))
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Second)))
	assert.Equal(t, changed, text(t, read(t, path, 256)))
	assert.Len(t, cached(t), 1, "the old tokens are replaced")

	assert.Less(t, read(t, path, 50257).Len(), 1000)
	_, tokenized := readCached(t, path, 50304)
	assert.False(t, tokenized, "padding a vocabulary changes no token")
	assert.Len(t, cached(t), 2)
}

func TestADamagedOrAbandonedCacheIsMadeAgain(t *testing.T) {
	smallCache(t)
	path := writeFile(t, "a.jsonl", manyPairs)
	first, _ := readCached(t, path, 256)
	require.NoError(t, first.Close())
	file := cached(t)[0]
	whole, err := os.ReadFile(file)
	require.NoError(t, err)
	content, index := string(whole), len(whole)-100
	for _, damaged := range []string{"", content[:len(content)-1], content[4:], content[:index] + "??" + content[index+2:]} {
		require.NoError(t, os.WriteFile(file, []byte(damaged), 0o600))
		require.NoError(t, os.WriteFile(file+".partial-1", whole, 0o600))
		again, tokenized := readCached(t, path, 256)
		assert.True(t, tokenized)
		assert.Equal(t, first.Summary, again.Summary)
		assert.Equal(t, []string{file}, cached(t))
		require.NoError(t, again.Close())
	}
}

func TestAFailureLeavesNoTokens(t *testing.T) {
	smallCache(t)
	_, err := Read(t.Context(), writeFile(t, "a.jsonl", manyPairs+"{}"), Options{Vocabulary: 256})
	require.ErrorContains(t, err, "line 4001")

	ctx, cancel := context.WithCancel(t.Context())
	_, err = Read(ctx, writeFile(t, "a.jsonl", manyPairs), Options{Vocabulary: 256, Progress: onWrite(cancel)})
	require.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, cached(t))
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) { f(); return len(p), nil }

func TestOneOfSeveralRanksTokenizes(t *testing.T) {
	smallCache(t)
	path := writeFile(t, "a.jsonl", manyPairs)
	var (
		group    sync.WaitGroup
		progress [4]strings.Builder
		corpora  [4]*Corpus
		errs     [4]error
	)
	for rank := range corpora {
		group.Go(func() {
			corpora[rank], errs[rank] = Read(t.Context(), path, Options{Vocabulary: 256, Progress: &progress[rank]})
		})
	}
	group.Wait()
	workers := 0
	for rank, corpus := range corpora {
		require.NoError(t, errs[rank])
		assert.Equal(t, corpora[0].Summary, corpus.Summary)
		require.NoError(t, corpus.Close())
		workers += strings.Count(progress[rank].String(), " into ")
	}
	assert.Equal(t, 1, workers)
}

func TestWithoutACacheTheTextIsHeldInMemory(t *testing.T) {
	smallCache(t)
	path := writeFile(t, "a.txt", string(builtIn))
	t.Setenv("OCTOCORAL_CACHE", path)
	corpus, notices := readWith(t, path, Options{Vocabulary: 256})
	assert.Equal(t, string(builtIn), text(t, corpus))
	assert.Contains(t, notices.String(), "set OCTOCORAL_CACHE")
}

func FuzzCache(f *testing.F) {
	f.Add(strings.Repeat("\x00", 44))
	f.Fuzz(func(t *testing.T, content string) {
		file, err := os.Open(writeFile(t, "a.tokens", content))
		require.NoError(t, err)
		defer file.Close()
		if found, ok := new(cache).readContents(file); ok {
			require.LessOrEqual(t, found.Width*found.Count, len(content))
		}
	})
}
