package tokenizer

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// scripts/make-tokenizer-fixtures.py writes testdata, but for its templates.

type object = map[string]any

func fixture(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return data
}

func parsed[T any](t testing.TB, data []byte) (value T) {
	require.NoError(t, json.Unmarshal(data, &value))
	return value
}

// A variant is a change to the small tokenizer, and the ids of each text in texts.json after it.
type variant struct {
	Name   string
	Change json.RawMessage
	IDs    []string
}

func variants(t testing.TB) []variant { return parsed[[]variant](t, fixture(t, "encodings.json")) }

func texts(t testing.TB) []string { return parsed[[]string](t, fixture(t, "texts.json")) }

// small returns the small tokenizer's files, with the fields of change in place of tokenizer.json's and its model's.
func small(t testing.TB, change string) folderFiles {
	file, fields := parsed[object](t, fixture(t, "small/"+jsonFile)), parsed[object](t, []byte(change))
	if model, ok := fields["model"].(object); ok {
		maps.Copy(file["model"].(object), model)
		delete(fields, "model")
	}
	maps.Copy(file, fields)
	return folderFiles{jsonFile: must(json.Marshal(file)), configFile: fixture(t, "small/"+configFile)}
}

func open(t testing.TB, files folderFiles) *Tokenizer {
	tokenizer, err := fromFiles(files, "")
	require.NoError(t, err)
	return tokenizer
}

func written(t testing.TB, files folderFiles) (folder string) {
	folder = t.TempDir()
	for name, data := range files {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), data, 0o666))
	}
	return folder
}

var fragments = strings.Split(" | | |  |\n|\n|\r|\t|'|'s|'re|'LL|'ſ|a|e|the|S|0|19|.|,|<|>|\x7f|\x04|\u00a0|\u0085|\u3000|\u0301|\u0323|"+
	"é|\u0958|\u1112|\u1161|中|。|½|🪸|\U0002EBF0|\U00011DE0|\xff|\xe4\xb8|\x80|<L>|<R>|<LR>|cat|cafe\u0301s|<a>|<b>|<think>", "|")

// randomText has any characters, broken ones, and what patterns and added tokens turn on.
func randomText(rng *rand.Rand, pieces int) string {
	var text strings.Builder
	for range pieces {
		switch kind := rng.IntN(50); {
		case kind == 0:
			text.WriteString(endOfText)
		case kind < 8:
			text.WriteRune(rng.Int32N(0x80 << (2 * (kind - 1))))
		default:
			text.WriteString(fragments[rng.IntN(len(fragments))])
		}
	}
	return text.String()
}
