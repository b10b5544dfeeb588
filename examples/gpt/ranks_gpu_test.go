package main

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/testing/gputest"
)

func TestRanksShareAGPU(t *testing.T) {
	t.Run("gpu", func(t *testing.T) {
		flags := quick + "--steps 10 --eval-every 5 --device " + gputest.Open(t).Name()
		enterSandbox(t)
		succeed(t, "train"+flags+" --recipe fp32 --batch 8 --out one")
		assert.Equal(t, "mpi", trainOn(t, 2, flags+" --recipe fp32 --out two").Transport)
		assertFollows(t, metrics(t, "one"), metrics(t, "two"), 1e-4)

		trainOn(t, 2, flags+" --recipe fp8-delayed --optimizer o2 --out o2")
		trainOn(t, 2, flags+" --recipe fp8-delayed --optimizer o3 --out o3")
		assertFollows(t, metrics(t, "o2"), metrics(t, "o3"), 0)

		assert.Equal(t, "nccl", trainOn(t, 1, flags+" --recipe fp32 --batch 8 --transport nccl --out nccl").Transport)
		assertFollows(t, metrics(t, "one"), metrics(t, "nccl"), 0)
		failWith(t, job(t, repeat("train"+flags+" --transport nccl", 2)...), "two share one")
	})
}

type startedRank struct {
	*exec.Cmd
	stdout, stderr strings.Builder
}

// startOverNCCL starts two ranks as torchrun would. NCCL takes one rank for each GPU
// of a host, so each names a host of its own, and they talk over loopback.
func startOverNCCL(t *testing.T, flags string) (ranks [2]*startedRank) {
	for number := range ranks {
		rank := &startedRank{Cmd: process(t, "train --json"+flags)}
		rank.Stdout, rank.Stderr = &rank.stdout, &rank.stderr
		rank.Env = append(rank.Env, "TORCHELASTIC_RUN_ID=1", "WORLD_SIZE=2", "LOCAL_RANK=0", fmt.Sprint("RANK=", number),
			fmt.Sprint("NCCL_HOSTID=host", number), "NCCL_NET=Socket", "NCCL_SOCKET_IFNAME=lo")
		require.NoError(t, rank.Start())
		ranks[number] = rank
	}
	return ranks
}

func trainOverNCCL(t *testing.T, flags string) {
	t.Helper()
	ranks := startOverNCCL(t, flags)
	for _, rank := range ranks {
		require.NoError(t, rank.Wait(), &rank.stderr)
	}
	assert.Equal(t, "nccl", decode[ranksJSON](t, ranks[0].stdout.String()).Transport)
	assert.Contains(t, ranks[0].stderr.String(), "All 2 ranks hold the same weights")
	assert.Empty(t, ranks[1].stdout.String())
}

// A sum of two terms has no order, so the transports must agree to the bit.
func TestNCCLBetweenTwoRanks(t *testing.T) {
	t.Run("gpu", func(t *testing.T) {
		flags := quick + "--steps 10 --eval-every 5 --overwrite --device " + gputest.Open(t).Name()
		enterSandbox(t)
		for _, recipe := range []string{"fp32", "fp8:reduce-amax=on:optimizer=o1", "fp8-delayed:optimizer=o3"} {
			trainOn(t, 2, flags+" --out mpi --recipe "+recipe)
			trainOverNCCL(t, flags+" --out nccl --recipe "+recipe)
			assertFollows(t, metrics(t, "mpi"), metrics(t, "nccl"), 0)
			assert.Equal(t, read(t, "mpi/model.safetensors"), read(t, "nccl/model.safetensors"), "the weights under %s", recipe)
		}
	})
}

func TestNCCLOutlivesARank(t *testing.T) {
	t.Run("gpu", func(t *testing.T) {
		flags := quick + "--recipe fp8-delayed --optimizer o3 --steps 1000000 --save-every 5 --device " + gputest.Open(t).Name()
		enterSandbox(t)
		// This also fills the kernel cache, so that a short timeout will do.
		trainOverNCCL(t, flags+" --out unbroken --stop-after 1")

		ranks := startOverNCCL(t, flags+" --out run --rank-timeout 10s")
		awaitCheckpoint(t, "run")
		require.NoError(t, ranks[1].Process.Kill())
		killed := time.Now()
		require.Error(t, ranks[1].Wait())
		require.Error(t, ranks[0].Wait())
		t.Logf("rank 0 ended after %v, saying:\n%s", time.Since(killed), &ranks[0].stderr)
		assert.Equal(t, 1, ranks[0].ProcessState.ExitCode())
		assert.Contains(t, ranks[0].stderr.String(), "contact with the other ranks is lost")

		end := fmt.Sprint(" --resume --stop-after ", strings.Count(read(t, "run/metrics.jsonl"), "\n")+7)
		trainOverNCCL(t, flags+" --out run"+end)
		trainOverNCCL(t, flags+" --out unbroken"+end)
		assert.Equal(t, read(t, "unbroken/checkpoint.safetensors"), read(t, "run/checkpoint.safetensors"))
	})
}
