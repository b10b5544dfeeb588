package dylib

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func openLibm(t *testing.T) *Library {
	t.Helper()
	library, err := Open("libm.so.6")
	if errors.Is(err, ErrNotFound) {
		t.Skip("no GNU C library")
	}
	require.NoError(t, err)
	return library
}

func TestBind(t *testing.T) {
	library := openLibm(t)
	assert.FileExists(t, library.Path)
	var math struct {
		Scale   func(x float64, exponent int32) float64 `c:"ldexp"`
		Address uintptr                                 `c:"cos"`
	}
	require.NoError(t, library.Bind(&math))
	assert.Equal(t, 24.0, math.Scale(3, 3))
	assert.NotZero(t, math.Address)

	var future struct {
		Call func() `c:"no_such_function"`
	}
	require.ErrorContains(t, library.Bind(&future), "is too old: it lacks no_such_function")
}

func TestFindGoesPastUnusableFiles(t *testing.T) {
	const name = "liboctocoral-test.so.12"
	broken, good := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(broken, name), []byte("not a library"), 0o600))
	require.NoError(t, os.Symlink(openLibm(t).Path, filepath.Join(good, name)))
	names := Versioned("liboctocoral-test", 0)
	var path string
	accept := func(l *Library) error {
		path = l.Path
		return nil
	}

	require.ErrorIs(t, Find(names, []string{t.TempDir()}, accept), ErrNotFound)
	require.ErrorContains(t, Find(names, []string{broken}, accept), filepath.Join(broken, name)+" does not load")
	require.EqualError(t, Find(names, []string{good}, func(*Library) error { return errors.New("too old") }), "too old")
	require.NoError(t, Find(names, []string{broken, good}, accept))
	assert.Equal(t, filepath.Join(good, name), path)
}

func TestVersionsSuitTheDriver(t *testing.T) {
	assert.Equal(t, []string{"libx.so.12"}, Versioned("libx", 12))
	assert.Equal(t, []string{"libx.so.13", "libx.so.12"}, Versioned("libx", 14))
}

func TestToolkitFolders(t *testing.T) {
	root := t.TempDir()
	t.Chdir(root)
	for variable, value := range map[string]string{
		"CUDA_HOME": root + "/toolkit", "CUDA_PATH": "relative", "CONDA_PREFIX": root + "/conda", "VIRTUAL_ENV": root + "/venv",
		"PYTHONPATH": root + "/target", "PATH": root + "/python/bin/:" + root + "/pyenv/shims:.", "HOME": root + "/home",
	} {
		t.Setenv(variable, value)
	}
	want := []string{
		"toolkit/lib64", "conda/lib", "conda/targets/x86_64-linux/lib", "target/nvidia/cu13/lib",
		"venv/lib/python3.12/site-packages/nvidia/cublas/lib", "python/lib/python3/dist-packages/nvidia/cuda_nvrtc/lib",
		"pyenv/versions/3.11.7/lib/python3.11/site-packages/nvidia/cu13/lib", "home/.local/lib/python3.13/site-packages/nvidia/cu13/lib",
	}
	for _, folder := range append([]string{"relative/lib"}, want...) {
		require.NoError(t, os.MkdirAll(folder, 0o700))
	}
	var got []string
	for _, folder := range ToolkitFolders() {
		require.True(t, filepath.IsAbs(folder), folder)
		if relative, err := filepath.Rel(root, folder); err == nil && filepath.IsLocal(relative) {
			got = append(got, relative)
		}
	}
	assert.Equal(t, want, got)
}
