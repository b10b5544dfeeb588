package hub

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Package model tests the downloads, against a server of its own.

func FuzzParseListing(f *testing.F) {
	f.Add([]byte(`{"sha":"` + strings.Repeat("a", 40) + `","siblings":[{"rfilename":"config.json","lfs":null}]}`))
	f.Add([]byte(`{"sha":"../elsewhere"}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if commit, files, err := parseListing(text); err == nil {
			require.NotNil(t, files)
			require.Equal(t, "snapshots", filepath.Dir(filepath.Join("snapshots", commit)))
		}
	})
}
