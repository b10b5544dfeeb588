package dist

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMeetingIgnoresACrashedJob(t *testing.T) {
	const size = 4
	options := Options{Folder: t.TempDir(), Timeout: time.Minute}
	folder := filepath.Join(options.Folder, meetingFolder)
	require.NoError(t, os.Mkdir(folder, 0o700))
	for _, name := range []string{"A" + question, "A" + answer, "B" + question} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte("stale"), 0o600))
	}
	var arrived, all sync.WaitGroup
	arrived.Add(size)
	for rank := size - 1; rank >= 0; rank-- {
		all.Go(func() {
			newID := func() ([]byte, error) { return []byte{'f', byte(rank)}, nil }
			assert.NoError(t, meet(t.Context(), Launch{Rank: rank, Size: size}, options, newID, func(id []byte) error {
				assert.Equal(t, []byte{'f', 0}, id)
				arrived.Done()
				arrived.Wait()
				return nil
			}))
		})
	}
	all.Wait()
	assert.NoDirExists(t, folder)
}

func TestMeetingThatNobodyElseComesTo(t *testing.T) {
	for rank, awaited := range []string{"the other ranks", "rank 0"} {
		wait := func(ctx context.Context, options Options) error {
			return meet(ctx, Launch{Launcher: "srun", Rank: rank, Size: 2}, options, func() ([]byte, error) { return nil, nil }, nil)
		}
		require.ErrorContains(t, wait(t.Context(), Options{}), "need a folder")
		err := wait(t.Context(), Options{Folder: t.TempDir(), Timeout: time.Millisecond})
		require.ErrorContains(t, err, "waiting for "+awaited)
		require.ErrorContains(t, err, "no answer for 1ms")
		canceled, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, wait(canceled, Options{Folder: t.TempDir(), Timeout: time.Hour}), context.Canceled)
	}
}
