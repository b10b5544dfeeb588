package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/testing/shared"
	"github.com/octocoral-ml/octocoral/recipe"
)

// asCommand makes the test binary run main, so that tests see its streams and exit status.
const asCommand = "OCTOCORAL_TEST_AS_QUANTIZE"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	m.Run()
}

func run(t *testing.T, args ...string) (stdout, stderr string, ok bool) {
	t.Helper()
	command := exec.CommandContext(t.Context(), os.Args[0], append([]string{"--device", "cpu"}, args...)...)
	command.Env = append(os.Environ(), asCommand+"=1")
	var out, diagnostics bytes.Buffer
	command.Stdout, command.Stderr = &out, &diagnostics
	err := command.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		require.NoError(t, err)
	}
	return out.String(), diagnostics.String(), err == nil
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, ok := run(t, args...)
	require.True(t, ok, stderr)
	return stdout
}

func write(t *testing.T, tensors ...checkpoint.Tensor) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "mon modèle.safetensors")
	require.NoError(t, checkpoint.Write(path, tensors, map[string]string{"format": "pt"}))
	return path
}

func open(t *testing.T, path string) *checkpoint.File {
	t.Helper()
	file, err := checkpoint.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, file.Close()) })
	return file
}

func values(t *testing.T, file *checkpoint.File, name string) []float32 {
	t.Helper()
	x, err := file.Float32(name)
	require.NoError(t, err)
	return x
}

// Under mxfp4 this has scale 1, and becomes 6, 0, 3, 0 and 1.
var weight = checkpoint.FromFloat32("weight", []float32{7, 0.125, 2.75, 0, 1.25}, 1, 5)

func TestJSONHoldsTheMeasures(t *testing.T) {
	path := write(t, weight, checkpoint.FromFloat32("zero", []float32{0}, 1, 1), checkpoint.FromFloat32("bias", []float32{1}, 1))
	var report struct {
		Device  string
		Results []map[string]any
		Skipped []string
	}
	require.NoError(t, json.Unmarshal([]byte(succeed(t, path, "--json", "--scheme", "MXFP4, e4m3")), &report))
	assert.Equal(t, "cpu", report.Device)
	assert.Equal(t, []string{"bias"}, report.Skipped)
	require.Len(t, report.Results, 4)

	first := report.Results[0]
	assert.InDelta(t, 10*math.Log10(58.140625/1.140625), first["snr_db"], 1e-9)
	delete(first, "snr_db")
	assert.Equal(t, map[string]any{
		"tensor": "weight", "shape": []any{1.0, 5.0}, "scheme": "mxfp4",
		"median_error": 0.25, "max_error": 1.0, "flushed": 0.2, "saturated": 0.2, "bytes": 4.0,
	}, first)
	assert.Subset(t, report.Results[1], map[string]any{"scheme": "e4m3", "saturated": 0.0, "bytes": 9.0})
	assert.Subset(t, report.Results[2], map[string]any{"tensor": "zero", "snr_db": nil, "flushed": 0.0})
}

func TestTableHasEveryScheme(t *testing.T) {
	table := succeed(t, write(t, weight))
	for _, scheme := range recipe.Schemes() {
		assert.Contains(t, table, "\n  "+scheme+" ")
	}
	assert.Regexp(t, `mxfp4 +17\.1 +2\.50e-01 +1\.00e\+00 +20\.000% +20\.000% +4\n`, table)
}

func TestOutRoundsMatricesAndCarriesTheRest(t *testing.T) {
	carried := []checkpoint.Tensor{
		checkpoint.FromFloat32("bias", []float32{0.1, 0.2}, 2),
		checkpoint.FromFloat32("mask", []float32{0.1, float32(math.Inf(-1))}, 1, 1, 2),
		checkpoint.FromFloat32("empty", nil, 0, 2),
		checkpoint.FromFloat32("wte.weight", []float32{0.1, 0.7}, 1, 2),
		{Name: "ids", DType: "U8", Shape: []int{1, 2}, Data: []byte{1, 2}},
		{Name: "codes", DType: checkpoint.F8E4M3, Shape: []int{1, 2}, Data: []byte{1, 0x7E}},
	}
	column := checkpoint.Tensor{Name: "column", DType: checkpoint.BF16, Shape: []int{2, 1}, Data: []byte{0xE0, 0x40, 0x80, 0xBF}}
	out := filepath.Join(t.TempDir(), "out.safetensors")
	succeed(t, write(t, append(carried, weight, column)...), "--scheme", "mxfp4", "--skip", "wte.*", "--out", out)

	file := open(t, out)
	assert.Equal(t, map[string]string{"format": "pt"}, file.Metadata())
	assert.Equal(t, []float32{6, 0, 3, 0, 1}, values(t, file, "weight"))
	for _, want := range append(carried, checkpoint.FromFloat32("column", []float32{6, -1}, 2, 1)) {
		info, _ := file.Info(want.Name)
		data, err := file.Bytes(want.Name)
		require.NoError(t, err)
		assert.Equal(t, want, checkpoint.Tensor{Name: want.Name, DType: info.DType, Shape: info.Shape, Data: data})
	}
}

func TestOutMatchesOtherImplementations(t *testing.T) {
	golden := func(name string) string { return shared.Path(t, "golden", "quantize", name+".safetensors") }
	for _, scheme := range []string{"e4m3-128x128", "e4m3-quantile", "mxfp4"} {
		out := filepath.Join(t.TempDir(), "out.safetensors")
		succeed(t, golden("inputs"), "--scheme", scheme, "--out", out)
		got, want := open(t, out), open(t, golden(scheme))
		require.Equal(t, want.Names(), got.Names())
		for _, name := range want.Names() {
			assert.Equal(t, values(t, want, name), values(t, got, name), "%s %s", scheme, name)
		}
	}
}

func TestBadInputGetsOneLineAndChangesNothing(t *testing.T) {
	path := write(t, weight)
	folder := filepath.Dir(path)
	original, err := os.ReadFile(path)
	require.NoError(t, err)
	cut, link, out := filepath.Join(folder, "cut"), filepath.Join(folder, "link"), filepath.Join(folder, "out")
	require.NoError(t, os.WriteFile(cut, original[:len(original)-1], 0o600))
	require.NoError(t, os.Link(path, link))
	poisoned := write(t, weight, checkpoint.FromFloat32("z", []float32{1, float32(math.NaN())}, 2, 1))

	for want, args := range map[string][]string{
		"<file>":                      {},
		"unknown flag":                {path, "--fast"},
		"absent":                      {filepath.Join(folder, "absent")},
		"not a regular file":          {folder},
		"truncated":                   {cut},
		"has no matrix":               {write(t, checkpoint.FromFloat32("bias", []float32{1}, 1))},
		`unknown scheme "int8"`:       {path, "--scheme", "int8"},
		`unknown device "tpu"`:        {path, "--device", "tpu"},
		"exactly one --scheme":        {path, "--out", out},
		"is the input file":           {path, "--scheme", "e4m3", "--out", path},
		"link is the input file":      {path, "--scheme", "e4m3", "--out", link},
		"cannot write":                {path, "--scheme", "e4m3", "--out", filepath.Join(out, "nested")},
		"matches no tensor":           {path, "--skip", "wieght"},
		`unknown --axis "rows"`:       {path, "--axis", "rows"},
		"config.json should say":      {withConfig(t, write(t, weight), `{"model_type": "gp`)},
		"malformed":                   {path, "--skip", "["},
		`"z": row 1, column 0 is NaN`: {poisoned, "--scheme", "e4m3", "--out", out},
	} {
		stdout, stderr, ok := run(t, args...)
		assert.False(t, ok, want)
		assert.Empty(t, stdout, want)
		assert.Contains(t, stderr, want)
		assert.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
	}
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, original, after)
	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Len(t, entries, 3)
}
