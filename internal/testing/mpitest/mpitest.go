// Package mpitest starts a test binary again as the ranks of a job on this machine.
package mpitest

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/octocoral-ml/octocoral/internal/testing/gputest/gate"
)

// Ranks is some processes that get the same arguments.
type Ranks struct {
	Count int
	Args  []string
}

// Command returns mpirun for the groups of ranks, whose environment gains the
// variables. Without Open MPI it skips the test, unless gate.MPI is set.
func Command(t *testing.T, variables []string, groups ...Ranks) *exec.Cmd {
	t.Helper()
	launcher, err := exec.LookPath("mpirun")
	gate.Check(t, gate.MPI, err)
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	args := []string{"--oversubscribe", "--bind-to", "none"}
	for _, group := range groups {
		args = slices.Concat(args, []string{"-n", strconv.Itoa(group.Count), self}, group.Args, []string{":"})
	}
	command := exec.CommandContext(t.Context(), launcher, args[:len(args)-1]...)
	// SIGTERM lets mpirun take its ranks with it.
	command.Cancel, command.WaitDelay = func() error { return command.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	command.Env = slices.Concat(os.Environ(), variables, []string{
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", // as in a container
		"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,tcp", "OMPI_MCA_btl_tcp_if_include=lo", "OMPI_MCA_oob_tcp_if_include=lo",
		"OMPI_MCA_mpi_yield_when_idle=1", "GOMAXPROCS=1", // other tests share the cores
	})
	return command
}
