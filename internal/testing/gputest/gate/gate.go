// Package gate decides whether a test that lacks MPI or a part of CUDA skips or fails.
// It stands apart from gputest so that the tests inside package cuda can use it.
package gate

import (
	"cmp"
	"os"
	"strconv"
	"testing"

	"github.com/octocoral-ml/octocoral/internal/pose"
)

// The environment variables that, set to 1, turn a skip into a failure.
const (
	GPU   = "OCTOCORAL_REQUIRE_GPU"
	NVRTC = "OCTOCORAL_REQUIRE_NVRTC"
	MPI   = "OCTOCORAL_REQUIRE_MPI"
)

// Pose is the environment variable that sets pose.Capability, as to 80 or 89.
const Pose = "OCTOCORAL_TEST_CAPABILITY"

func init() {
	var err error
	if pose.Capability, err = strconv.Atoi(cmp.Or(os.Getenv(Pose), "0")); err != nil {
		panic(Pose + ": " + err.Error())
	}
}

// Required reports whether one of those is set.
func Required(variable string) bool { return os.Getenv(variable) == "1" }

// Check ends the test if err, the reason why a part is missing, is not nil.
func Check(t testing.TB, variable string, err error) {
	t.Helper()
	switch {
	case err == nil:
	case Required(variable):
		t.Fatalf("%s=1, but: %v", variable, err)
	default:
		t.Skip(err)
	}
}
