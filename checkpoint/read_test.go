package checkpoint_test

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/checkpoint"
)

// image returns a file's bytes, made without the package's writer.
func image(header string, data ...byte) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data...)
}

func save(t testing.TB, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.safetensors")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func open(t testing.TB, path string) *checkpoint.File {
	t.Helper()
	file, err := checkpoint.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, file.Close()) })
	return file
}

func entry(name, dtype, shape string, begin, end int) string {
	return fmt.Sprintf(`%q:{"dtype":%q,"shape":[%s],"data_offsets":[%d,%d]}`, name, dtype, shape, begin, end)
}

func object(members ...string) string { return "{" + strings.Join(members, ",") + "}" }

func TestFloat32DecodesEachType(t *testing.T) {
	for dtype, c := range map[string]struct {
		data []byte
		want []float32
	}{
		"F32":     {[]byte{0, 0, 0xC0, 0x3F, 0, 0, 0x80, 0xFF}, []float32{1.5, float32(math.Inf(-1))}},
		"F16":     {[]byte{0xFF, 0x7B, 0x01, 0x80}, []float32{65504, -0x1p-24}},
		"BF16":    {[]byte{0x80, 0x3F, 0x49, 0xC0}, []float32{1, -3.140625}},
		"F8_E4M3": {[]byte{0x7E, 0x81, 0x38}, []float32{448, -0x1p-9, 1}},
		"F8_E5M2": {[]byte{0x7B, 0x81, 0x3C}, []float32{57344, -0x1p-16, 1}},
		"F8_E8M0": {[]byte{0, 127, 0xFE}, []float32{0x1p-127, 1, 0x1p127}},
		"F4":      {[]byte{0x71, 0x5A}, []float32{0.5, 6, -1, 3}},
	} {
		file := open(t, save(t, image(object(entry("x", dtype, fmt.Sprint(len(c.want)), 0, len(c.data))), c.data...)))
		values, err := file.Float32("x")
		require.NoError(t, err, dtype)
		assert.Equal(t, c.want, values, dtype)
	}
}

func TestOpenAcceptsWhatOtherWritersMake(t *testing.T) {
	header := object(
		entry("mask", "BOOL", "1,2", 8, 10),
		`"step":{"note":{"any":[1]},"data_offsets":[0,8],"shape":[],"dtype":"I64"}`,
		entry("empty", "F32", "0,3", 8, 8),
		`"__metadata__":null`,
	) + "   "
	file := open(t, save(t, image(header, 7, 0, 0, 0, 0, 0, 0, 0, 1, 0)))
	assert.Equal(t, []string{"empty", "mask", "step"}, file.Names())
	assert.Equal(t, map[string]string{}, file.Metadata())

	info, ok := file.Info("mask")
	assert.True(t, ok)
	assert.Equal(t, checkpoint.Info{DType: "BOOL", Shape: []int{1, 2}}, info)
	data, err := file.Bytes("mask")
	require.NoError(t, err)
	assert.Equal(t, []byte{1, 0}, data)
	values, err := file.Float32("empty")
	require.NoError(t, err)
	assert.Empty(t, values)

	_, err = file.Float32("step")
	require.ErrorContains(t, err, `"step" is I64`)
	_, err = file.Bytes("absent")
	require.ErrorContains(t, err, `no tensor "absent"`)
	_, ok = file.Info("absent")
	assert.False(t, ok)
}

var refusals = []struct {
	content []byte
	want    string
}{
	{nil, "truncated: 0 bytes"},
	{image(""), "the JSON ends where { should be"},
	{image("{}")[:9], "truncated: the header needs 2 bytes"},
	{binary.LittleEndian.AppendUint64(nil, 16<<20+1), "over the limit of 16777216"},
	{binary.LittleEndian.AppendUint64(nil, math.MaxUint64), "over the limit"},
	{[]byte("version 1 of a pointer to a large file"), "Git LFS"},
	{[]byte("PK\x03\x04\x00\x00\x08\x08"), "zip archive"},
	{image("[]"), "found [ where { should be"},
	{image("{} {}"), "more after"},
	{image(`{"x":{"dtype"`), "the JSON ends"},
	{image("{\"\xff\":1}"), "not UTF-8"},
	{image(`{"x":1}`), `tensor "x": found "1"`},
	{image(`{"x":{"dtype":"U8","data_offsets":[0,1]}}`, 0), "needs a dtype, a shape"},
	{image(`{"x":{"dtype":"U8","shape":[],"data_offsets":[0,1,1]}}`, 0), "limit of 2"},
	{image(`{"__metadata__":{"step":1}}`), "metadata: found \"1\" where a string"},
	{image(object(entry("x", "F31", "1", 0, 4))), `unknown dtype "F31"`},
	{image(object(entry("x", "U8", "-1", 0, 1))), "negative"},
	{image(object(entry("x", "U8", "1.5", 0, 1))), "not whole"},
	{image(object(entry("x", "U8", "null", 0, 0))), "where a number should be"},
	{image(object(entry("x", "U8", "4294967296,4294967296", 0, 0))), "too large"},
	{image(object(entry("x", "U8", "0,4294967296,4294967296", 0, 0))), "too large"},
	{image(object(entry("x", "U8", strings.Repeat("1,", 16)+"1", 0, 1)), 0), "limit of 16"},
	{image(object(entry("x", "F4", "3", 0, 2)), 0, 0), "whole bytes"},
	{image(object(entry("x", "F32", "2", 0, 4)), 0, 0, 0, 0), "takes 8 bytes"},
	{image(object(entry("x", "U8", "1", 1, 0)), 0), "offsets are [1 0]"},
	{image(object(entry("x", "U8", "1", 0, 1), entry("x", "U8", "1", 1, 2)), 0, 0), `"x" appears twice`},
	{image(object(entry("a", "U8", "2", 0, 2), entry("b", "U8", "1", 1, 2)), 0, 0), `"a" and "b" overlap`},
	{image(object(entry("x", "U8", "1", 1, 2)), 0, 0), "1 bytes before tensor"},
	{image(object(entry("x", "U8", "1", 0, 1)), 0, 0), "last 1 bytes belong to no tensor"},
	{image(object(entry("x", "U8", "200000000", 0, 200000000))), "truncated: the tensors need"},
}

func TestOpenRefusesDamage(t *testing.T) {
	for _, c := range refusals {
		path := save(t, c.content)
		_, err := checkpoint.Open(path)
		require.ErrorContains(t, err, c.want)
		require.ErrorContains(t, err, path)
		assert.NotContains(t, err.Error(), "\n")
	}
	_, err := checkpoint.Open(t.TempDir())
	require.ErrorContains(t, err, "not a regular file")
	_, err = checkpoint.Open(filepath.Join(t.TempDir(), "absent"))
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestOpenRefusesEveryTruncation(t *testing.T) {
	whole := image(object(`"__metadata__":{"a":"b"}`, entry("x", "BF16", "2", 0, 4)), 1, 2, 3, 4)
	for length := range whole {
		_, err := checkpoint.Open(save(t, whole[:length]))
		require.ErrorContains(t, err, "truncated", "%d bytes", length)
	}
}

func TestOpenStopsAtLimitsInBoundedMemory(t *testing.T) {
	pairs := make([]string, 1<<17+1)
	for i := range pairs {
		pairs[i] = fmt.Sprintf(`"%d":""`, i)
	}
	for _, c := range []struct {
		header, want string
		mostBytes    uint64
	}{
		{object(entry("x", "U8", strings.Repeat("1,", 4<<20)+"1", 0, 1)), "limit of 16", 9 << 20},
		{object(`"__metadata__":` + object(pairs...)), "limit of 131072", 128 << 20},
	} {
		path := save(t, image(c.header))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := checkpoint.Open(path)
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, c.want)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, c.mostBytes)
	}
}

func TestReadingIsLazy(t *testing.T) {
	content := image(object(entry("x", "BF16", "2", 0, 4)), 1, 2, 3, 4)
	path := save(t, content)
	file := open(t, path)
	require.NoError(t, os.Truncate(path, int64(len(content)-1)))
	_, err := file.Float32("x")
	require.ErrorContains(t, err, "truncated after it was opened")
}

// FuzzOpen requires that whatever opens can be read whole, and holds no more
// than the file does.
func FuzzOpen(f *testing.F) {
	for _, c := range refusals {
		f.Add(c.content)
	}
	f.Add(image(object(`"__metadata__":{"a":"b"}`, entry("x", "F4", "2,2", 0, 2), entry("y", "I8", "", 2, 3)), 1, 2, 3))
	f.Fuzz(func(t *testing.T, content []byte) {
		file, err := checkpoint.Open(save(t, content))
		if err != nil {
			require.Less(t, len(err.Error()), 2000)
			return
		}
		defer func() { require.NoError(t, file.Close()) }()
		total := 8 + int(binary.LittleEndian.Uint64(content))
		for _, name := range file.Names() {
			data, err := file.Bytes(name)
			require.NoError(t, err)
			total += len(data)
			info, _ := file.Info(name)
			if format, ok := info.DType.Format(); ok {
				values, err := file.Float32(name)
				require.NoError(t, err)
				require.Len(t, values, len(data)*8/format.Bits())
			}
		}
		require.Len(t, content, total)
	})
}
