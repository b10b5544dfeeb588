package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// processOfRank finds a rank among the children of one mpirun.
func processOfRank(t *testing.T, launcher, rank int) int {
	statuses, err := filepath.Glob("/proc/[0-9]*/status")
	require.NoError(t, err)
	for _, path := range statuses {
		if status, _ := os.ReadFile(path); !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", launcher)) {
			continue
		}
		if folder := filepath.Dir(path); strings.Contains(read(t, folder+"/environ"), fmt.Sprintf("OMPI_COMM_WORLD_RANK=%d\x00", rank)) {
			number, err := strconv.Atoi(filepath.Base(folder))
			require.NoError(t, err)
			return number
		}
	}
	require.FailNow(t, "mpirun has no such rank", "rank %d", rank)
	return 0
}

func TestUnboundRanksShareTheCores(t *testing.T) {
	enterSandbox(t)
	command := job(t, repeat("train"+quick, 2)...)
	command.Env = append(command.Env, "GOMAXPROCS=")
	o := finish(t, command)
	require.Zero(t, o.status, o.stderr)
	assert.Contains(t, o.stderr, fmt.Sprintf("device: cpu (%d ", max(runtime.GOMAXPROCS(0)/2, 1)))
}

func TestRanksOutliveOneOfThem(t *testing.T) {
	enterSandbox(t)
	const flags = quick + "--recipe fp8-delayed --optimizer o3 --steps 1000000 --save-every 5 --out "
	for i, c := range []struct {
		rank   int
		signal syscall.Signal
		flags  string
		says   string
	}{
		{1, syscall.SIGKILL, "", "--resume"},
		{0, syscall.SIGKILL, "", "--resume"},
		{1, syscall.SIGSTOP, " --rank-timeout 10s", "contact with the other ranks is lost: no answer for 10s"},
		{1, syscall.SIGINT, "", "what ran until then is saved"},
	} {
		out := fmt.Sprint("run", i)
		var stderr strings.Builder
		command := job(t, repeat("train"+flags+out+c.flags, 2)...)
		// A busy machine may take more than mpirun's usual second to let a rank speak.
		command.Stderr, command.Env = &stderr, append(command.Env, "OMPI_MCA_odls_base_sigkill_timeout=2")
		require.NoError(t, command.Start())
		awaitCheckpoint(t, out)
		require.NoError(t, syscall.Kill(processOfRank(t, command.Process.Pid, c.rank), c.signal))
		require.Error(t, command.Wait())
		// Over TCP, Open MPI 5 itself ends a rank whose peer has died, before it can speak.
		if silenced := strings.Contains(stderr.String(), "An error occurred in Socket closed"); !silenced || c.signal != syscall.SIGKILL {
			assert.Contains(t, stderr.String(), c.says)
		}
		assert.NotContains(t, stderr.String(), "rank 1: interrupted")

		end := fmt.Sprint(" --stop-after ", strings.Count(read(t, out+"/metrics.jsonl"), "\n")+7)
		trainOn(t, 2, flags+out+" --resume"+end)
		trainOn(t, 2, flags+"unbroken --overwrite"+end)
		assert.Equal(t, read(t, "unbroken/checkpoint.safetensors"), read(t, out+"/checkpoint.safetensors"), "after %v", c.signal)
	}
}
