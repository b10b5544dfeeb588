package resume

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/study"
)

var state = State{
	Settings: []Setting{{Flag: "lr", Value: "0.1"}, {Flag: "seed", Value: "1"}, {Flag: "clip", Value: "1"}},
	Device:   "an abacus",
	History: []study.Metrics{
		{Step: 1, Loss: 1.0 / 3, Rate: 0.1, GradNorm: 2},
		{Step: 2, Loss: study.Number(math.NaN()), GradNorm: study.Number(math.NaN()), ValLoss: new(study.Number(math.NaN()))},
		{Step: 3, ValLoss: new(study.Number(0))},
	},
}

func written(t testing.TB) []byte {
	path := filepath.Join(t.TempDir(), FileName)
	require.NoError(t, Write(path, state, nil, nil))
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func open(t *testing.T, content []byte) (*Checkpoint, error) {
	path := filepath.Join(t.TempDir(), FileName)
	require.NoError(t, os.WriteFile(path, content, 0o600))
	c, err := Open(path)
	if err == nil {
		t.Cleanup(func() { assert.NoError(t, c.Close()) })
	}
	return c, err
}

func TestRoundTrip(t *testing.T) {
	c, err := open(t, written(t))
	require.NoError(t, err)
	want, err := json.Marshal(state.History)
	require.NoError(t, err)
	got, err := json.Marshal(c.History)
	require.NoError(t, err)
	assert.JSONEq(t, string(want), string(got))
	assert.Equal(t, state.Device, c.Device)
	require.NoError(t, c.Check(state.Settings))
	assert.ErrorContains(t, c.Check([]Setting{{Flag: "lr", Value: "0.2"}, {Flag: "seed", Value: "1"}, {Flag: "clip", Value: "0"}}), `--lr was "0.1", and is now "0.2"`+"\n--clip was")
}

func TestRefusesOtherFiles(t *testing.T) {
	for _, c := range []struct{ old, changed, want string }{
		{`"gpt.version":"2"`, `"gpt.version":"3"`, `format version "3"`},
		{"gpt.version", "foo.version", "no checkpoint"},
		{`"gpt.step":"3"`, `"gpt.step":"4"`, "corrupt"},
		{"F64", "I64", "corrupt"},
	} {
		_, err := open(t, resealed(t, bytes.Replace(written(t), []byte(c.old), []byte(c.changed), 1)))
		assert.ErrorContains(t, err, c.want)
	}
}

// resealed gives a file that was edited the checksum of what it now holds.
func resealed(t *testing.T, content []byte) []byte {
	field := []byte(checkpoint.ChecksumKey + `":"`)
	at := bytes.Index(content, field)
	require.Positive(t, at)
	digits := content[at+len(field):][:8]
	copy(digits, "00000000")
	copy(digits, fmt.Sprintf("%08x", crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli))))
	return content
}

func TestEveryFlippedBitIsRefused(t *testing.T) {
	content := written(t)
	for at := range content {
		bit := byte(1) << (at % 8)
		content[at] ^= bit
		_, err := open(t, content)
		require.Error(t, err, "byte %d", at)
		content[at] ^= bit
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(written(f))
	// Version 1 has no checksum to turn the changes away.
	f.Add([]byte(strings.NewReplacer(`"gpt.version":"2"`, `"gpt.version":"1"`, "crc32c", "crc32x").Replace(string(written(f)))))
	f.Fuzz(func(t *testing.T, content []byte) {
		if c, err := open(t, content); err == nil {
			require.NotEmpty(t, c.History)
			require.Less(t, 8*historyColumns*len(c.History), len(content))
		}
	})
}
