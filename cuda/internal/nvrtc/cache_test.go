package nvrtc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/testing/gputest/gate"
)

func sampleUnit() Unit {
	return Unit{
		Source:  File{"k.cu", `#include "k.cuh"` + "\n" + `extern "C" __global__ void k(float* x) { *x = twice(VALUE); }`},
		Headers: []File{{"k.cuh", "__device__ float twice(float x) { return 2 * x; }"}},
		Options: []string{"-arch=sm_80", "-DVALUE=1"},
	}
}

// compilations returns how often a new process would compile, given a cache folder.
func compilations(t *testing.T, version, folder string, unit Unit) int {
	t.Helper()
	var count atomic.Int32
	c := newCompiler(version, folder, func(u Unit) ([]byte, error) {
		count.Add(1)
		return fmt.Append(nil, u), nil
	})
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if cubin, err := c.Compile(unit); assert.NoError(t, err) {
				assert.Equal(t, fmt.Sprint(unit), string(cubin))
			}
		})
	}
	callers.Wait()
	return int(count.Load())
}

func TestCacheKey(t *testing.T) {
	folder := t.TempDir()
	require.Equal(t, 1, compilations(t, "13.0", folder, sampleUnit()))
	require.Equal(t, 0, compilations(t, "13.0", folder, sampleUnit()))
	assert.Equal(t, 1, compilations(t, "13.1", folder, sampleUnit()))
	for name, change := range map[string]func(*Unit){
		"source":       func(u *Unit) { u.Source.Text += " " },
		"header":       func(u *Unit) { u.Headers[0].Text += " " },
		"header name":  func(u *Unit) { u.Headers[0].Name = "other.cuh" },
		"architecture": func(u *Unit) { u.Options[0] = "-arch=sm_89" },
		"boundary":     func(u *Unit) { u.Options = []string{u.Options[0] + u.Options[1]} },
	} {
		unit := sampleUnit()
		change(&unit)
		assert.Equal(t, 1, compilations(t, "13.0", folder, unit), name)
	}
}

func TestDamagedFileIsReplaced(t *testing.T) {
	folder := t.TempDir()
	compilations(t, "13.0", folder, sampleUnit())
	for name, damage := range map[string]func([]byte) []byte{
		"empty":     func([]byte) []byte { return nil },
		"truncated": func(file []byte) []byte { return file[:len(file)-1] },
		"changed":   func(file []byte) []byte { return append([]byte{^file[0]}, file[1:]...) },
	} {
		paths, err := filepath.Glob(filepath.Join(folder, "*"))
		require.NoError(t, err)
		require.Len(t, paths, 1)
		file, err := os.ReadFile(paths[0])
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(paths[0], damage(file), 0o600))
		assert.Equal(t, 1, compilations(t, "13.0", folder, sampleUnit()), name)
		assert.Equal(t, 0, compilations(t, "13.0", folder, sampleUnit()), name)
	}
}

func TestUnwritableCacheIsNoError(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	assert.Equal(t, 1, compilations(t, "13.0", filepath.Join(file, "cache"), sampleUnit()))
	assert.Equal(t, 1, compilations(t, "13.0", "", sampleUnit()))
}

func TestFailureIsNotStored(t *testing.T) {
	folder := t.TempDir()
	_, err := newCompiler("13.0", folder, func(Unit) ([]byte, error) { return nil, errors.New("no") }).Compile(sampleUnit())
	require.Error(t, err)
	assert.Equal(t, 1, compilations(t, "13.0", folder, sampleUnit()))
}

func TestInstalledCompiler(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("OCTOCORAL_CACHE", folder)
	c, err := Load(0, 0)
	if err != nil {
		gate.Check(t, gate.NVRTC, fmt.Errorf("NVRTC: %w", err))
	}
	assert.Contains(t, c.Archs, int32(90))
	unit := sampleUnit()
	cubin, err := c.Compile(unit)
	require.NoError(t, err)
	assert.Equal(t, "\x7fELF", string(cubin[:4]))
	stored, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Len(t, stored, 1)

	unit.Options = unit.Options[:1]
	_, err = c.Compile(unit)
	require.ErrorContains(t, err, `k.cu(2): error: identifier "VALUE" is undefined`)
}
