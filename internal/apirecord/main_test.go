package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var sample = map[string]string{
	"go.mod": "module example.com/m\n\ngo 1.26\n",
	"internal/in/in.go": `package in
type Device struct{ Name string }
func (*Device) Close() error { return nil }`,
	"p/p.go": `package p
import "example.com/m/internal/in"
type Device = in.Device
type base struct{ Seed int }
type Options struct{ base; Rate float32 }
type Solver interface{ Step(n int) }
type result struct{ Loss []float64 }
const Most = 3
func Open(name string, more ...Options) (*in.Device, result) { return nil, result{} }
func First[T any](list []T) T { return list[0] }`,
	"p/cu.go": "//go:build cu\n\npackage p\nfunc Adopt() *Device { return nil }",
}

// writeSample writes the module into root, with pairs of old and new text replaced.
func writeSample(t *testing.T, root string, replacements ...string) {
	for name, text := range sample {
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
		require.NoError(t, os.WriteFile(path, []byte(strings.NewReplacer(replacements...).Replace(text)), 0o666))
	}
}

func recordedSample(t *testing.T) (root string) {
	root = t.TempDir()
	writeSample(t, root)
	require.NoError(t, os.Mkdir(filepath.Join(root, "api"), 0o777))
	require.NoError(t, run(root, false, true))
	return root
}

func readRecord(t *testing.T, root, name string) string {
	text, err := os.ReadFile(filepath.Join(root, "api", name))
	require.NoError(t, err)
	return string(text)
}

func TestRecordListsEveryPromise(t *testing.T) {
	root := recordedSample(t)
	assert.Equal(t, `const Most untyped int = 3
func First[T any]([]T) T
func Open(string, ...Options) (*Device, result)
method (*Device) Close() error
method (Solver) Step(int)
type Device is comparable
type Device struct
type Device struct, Name string
type Options is comparable
type Options struct
type Options struct, Rate float32
type Options struct, Seed int, promoted
type Solver interface { Step }
type result struct
type result struct, Loss []float64
`, readRecord(t, root, "p.txt"))

	require.ErrorContains(t, run(root, true, false), "+ func Adopt")
	require.NoError(t, run(root, true, true))
	assert.Equal(t, "func Adopt() *Device\n", readRecord(t, root, "p-cu.txt"))
	require.NoError(t, run(root, false, false), "each build has its own records")
}

func TestBreaksAreRefused(t *testing.T) {
	root := recordedSample(t)
	before := readRecord(t, root, "p.txt")
	for gone, change := range map[string][]string{
		"const Most untyped int = 3":     {"= 3", "= 4"},
		"method (*Device) Close() error": {"Close", "Shut"},
		"type Options is comparable":     {"Rate float32", "Rate float32; hook func()"},
		"type Solver interface { Step }": {"Step(n int)", "Step(n int); Reset()"},
		"type Solver interface":          {"Step(n int)", "Step(n int); seal()"},
		"type result struct, Loss":       {"[]float64", "[]float32"},
		"func Open":                      {"package p", "package main\n", "const Most", "func main() {}\nconst Most"},
	} {
		writeSample(t, root, change...)
		require.ErrorContains(t, run(root, false, true), "- "+gone)
		assert.Equal(t, before, readRecord(t, root, "p.txt"))
	}
}

func TestAdditionsMustBeRecorded(t *testing.T) {
	root := recordedSample(t)
	writeSample(t, root, "Rate float32", "Rate, Decay float32")
	require.ErrorContains(t, run(root, false, false), "+ type Options struct, Decay float32")
	require.NoError(t, run(root, false, true))
	require.NoError(t, run(root, false, false))
}

func TestPrivateNamesMayChange(t *testing.T) {
	root := recordedSample(t)
	writeSample(t, root, "name string", "path string", "base", "common",
		"in.Device", "in.Engine", "type Device struct", "type Engine struct", "(*Device)", "(*Engine)")
	require.NoError(t, run(root, false, false))
}
