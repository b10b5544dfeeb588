// Package gputest opens a GPU for a test.
package gputest

import (
	"testing"

	"github.com/octocoral-ml/octocoral/cuda"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest/gate"
)

// Open opens the first GPU until the test ends. Without a usable one it skips the
// test with the reason, or fails it if OCTOCORAL_REQUIRE_GPU is 1.
func Open(t testing.TB) *backend.Device {
	t.Helper()
	device, err := cuda.Open(0)
	gate.Check(t, gate.GPU, err)
	t.Cleanup(func() {
		if err := device.Close(); err != nil {
			t.Errorf("closing the GPU: %v", err)
		}
	})
	return device
}
