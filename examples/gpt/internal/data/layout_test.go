package data

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

func bare(width int, tokens ...int32) string { return string(pack(tokens, width)) }

func numPy(kind, shape, array string) string {
	return fmt.Sprintf("\x93NUMPY\x01\x00\x76\x00%-117s\n%s", fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }", kind, shape), array)
}

func TestEveryLayoutGivesTheSameTokens(t *testing.T) {
	small, large := []int32{0xfeff, 0, 0x8b1f, 8}, []int32{1<<18 - 1, 0, 65536, 8}
	fingerprints := map[int32]string{}
	for _, c := range []struct {
		name, content, format string
		want                  []int32
	}{
		{"a.bin", stored(0xfeff, 0, 0x8b1f, 8), "", small},
		{"a.bin", stored(0xfeff, 0, 0x8b1f, 8), "uint32", small},
		{"a.bin", bare(2, small...), "uint16", small},
		{"a.bin", bare(4, small...), "uint32", small},
		{"a.npy", numPy("<u2", "4,", bare(2, small...)), "uint16", small},
		{"a.bin", header(llama3Magic, 7, 4) + bare(4, large...), "", large},
		{"shard", bare(4, large...), "uint32", large},
		{"a.npy", numPy("<i4", "2, 2", bare(4, large...)), "uint32", large},
	} {
		refused := func() (*tokenizer.Tokenizer, error) { return nil, assert.AnError }
		corpus, _ := readWith(t, writeFile(t, c.name, c.content), Options{Vocabulary: 1 << 18, TokenFormat: c.format, Tokenizer: refused})
		assert.Equal(t, c.want, all(t, corpus))
		if _, has := fingerprints[c.want[0]]; !has {
			fingerprints[c.want[0]] = corpus.Fingerprint
		}
		assert.Equal(t, fingerprints[c.want[0]], corpus.Fingerprint)
	}
}

func TestATokenFileWithoutAHeaderIsToldWhatToPass(t *testing.T) {
	for _, c := range []struct{ name, content, format, want string }{
		{"a.bin", bare(2, 'a', 'b'), "", "pass --token-format uint16 or --token-format uint32"},
		{"a.bin", bare(2, 0xfeff, 0xfafa, 0xfbfb), "", "pass --token-format uint16"},
		{"shard", bare(2, 'a', 'b'), "", "pass --token-format uint16"},
		{"a.bin", bare(2, 1, 2, 3), "uint32", "no whole number of uint32"},
		{"a.bin", bare(2, 1, 2), "uint32", "check --token-format"},
		{"a.bin", bare(4, -1), "uint32", "the token 4294967295"},
		{"a.bin", bare(4, slices.Repeat([]int32{7}, 40)...), "uint16", "pass --token-format uint32"},
		{"a.bin", bare(2, 1), "int8", "give uint16 or uint32"},
		{"a.npy", numPy("<u2", "1,", bare(2, 1)), "", "pass --token-format uint16"},
		{"a.npy", numPy("<u4", "1,", bare(4, 1)), "uint16", "pass --token-format uint32"},
		{"a.npy", numPy("<i8", "1,", bare(4, 1, 0)), "uint32", "astype"},
		{"a.npy", numPy("<u2", "2,", bare(2, 1)), "uint16", "truncated"},
		{"a.npy", "\x93NUMPY", "", "astype"},
	} {
		_, err := Read(t.Context(), writeFile(t, c.name, c.content), Options{Vocabulary: 1000, TokenFormat: c.format})
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "UTF-16")
	}
}

func TestTextStaysTextUnderATokenFormat(t *testing.T) {
	corpus, notices := readWith(t, writeFile(t, "val", "ab"), Options{Vocabulary: 256, TokenFormat: "uint16"})
	assert.Equal(t, "ab", text(t, corpus))
	assert.Contains(t, notices.String(), "--token-format does not apply")
}

func TestLargeVocabularies(t *testing.T) {
	assert.Greater(t, slices.Max(all(t, Random(100, 1<<24, 1))), int32(1<<23))
	summary := func(id int32) Summary {
		s, err := summarize(t.Context(), inMemory{pack([]int32{1, id}, 4), 4})
		require.NoError(t, err)
		return s
	}
	assert.NotEqual(t, summary(1<<16+1).Fingerprint, summary(1<<17+1).Fingerprint)
	assert.Positive(t, summary(1<<16+1).UnigramEntropy)
}

func FuzzLayout(f *testing.F) {
	for _, seed := range []string{bare(4, 1, 2), numPy("<u4", "1, 2", bare(4, 1, 2)), header(llama3Magic, 7, 1) + bare(4, 1)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		l, err := findLayout([]byte(content[:min(len(content), headerBytes)]), int64(len(content)), Options{TokenFormat: "uint32"})
		if err == nil {
			require.GreaterOrEqual(t, l.count, 0)
			require.Len(t, content, l.offset+l.width*l.count)
		}
	})
}
