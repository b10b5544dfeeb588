package main

import (
	"fmt"
	"math"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/mpi"
	"github.com/octocoral-ml/octocoral/internal/testing/mpitest"
)

// job returns mpirun with a rank for each command line.
func job(t *testing.T, lines ...string) *exec.Cmd {
	var groups []mpitest.Ranks
	for _, line := range lines {
		groups = append(groups, mpitest.Ranks{Count: 1, Args: strings.Fields(line)})
	}
	return mpitest.Command(t, []string{asProgram + "=1"}, groups...)
}

func finish(t *testing.T, command *exec.Cmd) outcome {
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr = &stdout, &stderr
	require.NoError(t, command.Start())
	_ = command.Wait() // the status tells
	return outcome{command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func repeat(line string, ranks int) []string {
	return strings.Split(strings.Repeat("\n"+line, ranks), "\n")[1:]
}

type ranksJSON struct {
	runJSON
	Ranks, Batch, Accumulate int
	Transport                string
	SentBytes                float64 `json:"sent_bytes"`
}

// trainOn requires that a job succeeds, that one rank reports, and that all end with the same weights.
func trainOn(t *testing.T, ranks int, flags string) ranksJSON {
	t.Helper()
	o := finish(t, job(t, repeat("train --json "+flags, ranks)...))
	require.Zero(t, o.status, o.stderr)
	assert.Equal(t, 1, strings.Count(o.stderr, "model: "), o.stderr)
	if ranks > 1 {
		assert.Contains(t, o.stderr, fmt.Sprintf("All %d ranks hold the same weights", ranks))
	}
	result := decode[ranksJSON](t, o.stdout)
	assert.Equal(t, ranks, result.Ranks)
	return result
}

// failWith requires that a job fails, and that its ranks say one line between them.
func failWith(t *testing.T, command *exec.Cmd, want string) {
	t.Helper()
	o := finish(t, command)
	assert.NotZero(t, o.status)
	assert.Empty(t, o.stdout)
	assert.Contains(t, o.stderr, want)
	assert.Equal(t, 1, strings.Count(o.stderr, "gpt: "), o.stderr)
}

func assertFollows(t *testing.T, want, got []metricsJSON, within float64) {
	t.Helper()
	require.Len(t, got, len(want))
	var largest float64
	for i := range want {
		largest = max(largest, math.Abs(*got[i].Loss-*want[i].Loss))
		if want[i].ValLoss != nil {
			largest = max(largest, math.Abs(*got[i].ValLoss-*want[i].ValLoss))
		}
	}
	t.Logf("the largest difference in loss is %.2g", largest)
	assert.LessOrEqual(t, largest, within)
}

const tinyOnText = " --model tiny --data text.txt --device cpu --val-rows 4 "

func TestRanksFollowOneProcess(t *testing.T) {
	enterSandbox(t)
	const flags = tinyOnText + "--recipe fp32 --steps 20 --eval-every 10 "
	succeed(t, "train"+flags+"--batch 8 --out one")
	assert.Equal(t, "mpi", trainOn(t, 2, flags+"--batch 2 --accumulate 2 --out two").Transport)
	assertFollows(t, metrics(t, "one"), metrics(t, "two"), 1e-4)
	trainOn(t, 4, flags+"--batch 2 --out four")
	assertFollows(t, metrics(t, "one"), metrics(t, "four"), 1e-4)
}

func TestFP8ReductionOverRanks(t *testing.T) {
	needLong(t)
	t.Chdir(t.TempDir())
	const flags = "--device cpu --model tiny --recipe fp8 --batch 8 --steps 300 --optimizer "
	wide, narrow := trainOn(t, 2, flags+"fp32"), trainOn(t, 2, flags+"o1")
	t.Logf("validation loss %.4f against %.4f; %.0f bytes against %.0f", *narrow.ValLoss, *wide.ValLoss, narrow.SentBytes, wide.SentBytes)
	assert.InEpsilon(t, *wide.ValLoss, *narrow.ValLoss, 0.01)
	assert.LessOrEqual(t, narrow.SentBytes/wide.SentBytes, 0.27)
}

func TestResumeUnderOtherRanks(t *testing.T) {
	enterSandbox(t)
	const flags = quick + "--recipe fp32 --steps 12 --eval-every 5 --out "
	trainOn(t, 2, flags+"unbroken")
	trainOn(t, 2, flags+"run --stop-after 3")
	failWith(t, job(t, repeat("train"+flags+"run --resume", 3)...), "8 rows a step, which 3 ranks cannot share")
	refuse(t, "train"+flags+"run --resume --batch 5", "repeat --batch 4 --accumulate 1, or give two whose product is 8")
	four := trainOn(t, 4, flags+"run --resume --stop-after 6")
	assert.Equal(t, []int{2, 1}, []int{four.Batch, four.Accumulate})
	one := decode[ranksJSON](t, succeed(t, "train --json"+flags+"run --resume --stop-after 9").stdout)
	assert.Equal(t, []int{4, 2}, []int{one.Batch, one.Accumulate})
	succeed(t, "train"+flags+"run --resume --batch 8")
	assertFollows(t, metrics(t, "unbroken"), metrics(t, "run"), 1e-4)
}

func TestResumeTellsOfLostHistories(t *testing.T) {
	enterSandbox(t)
	for _, recipe := range []string{"fp8-delayed:reduce-amax=off", "fp8-delayed:reduce-amax=off:fprop=bf16"} {
		line := "train" + quick + "--recipe " + recipe + " --out run "
		require.Zero(t, finish(t, job(t, repeat(line+"--overwrite --stop-after 1", 2)...)).status)
		assert.Contains(t, finish(t, job(t, repeat(line+"--resume", 2)...)).stderr, "only rank 0's amax histories were saved", recipe)
	}
}

func TestRanksRefuseTogether(t *testing.T) {
	enterSandbox(t)
	const line = "train" + quick + "--out run "
	failWith(t, job(t, line, line+"--seed 2"), `--seed is "1" on rank 0, but "2" on rank 1`)
	failWith(t, job(t, line, line+"--data missing.txt"), "rank 1: --data")
	failWith(t, job(t, repeat(line+"--recipe fp9", 2)...), "fp9")
	assert.NoDirExists(t, "run")
	succeed(t, line)
	failWith(t, job(t, line, line), "already holds")
}

func TestLaunchersNeverGiveSeparateRuns(t *testing.T) {
	enterSandbox(t)
	for name, value := range map[string]string{"SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"} {
		t.Setenv("OMPI_COMM_WORLD_"+name, value)
	}
	t.Setenv(mpi.LibraryVariable, t.TempDir()+"/libmpi.so")
	refuse(t, "train"+quick, "apt install openmpi-bin")
	refuse(t, "eval --model small --data text.txt", "runs in one process")
	for name, value := range map[string]string{"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"} {
		t.Setenv(name, value)
	}
	refuse(t, "train"+quick, "give --out a folder that all can see")
	refuse(t, "train"+quick+"--out run", "ranks on CPUs need Open MPI's mpirun")
	assert.NoDirExists(t, "runs")
}

func TestCompareAndBenchOverRanks(t *testing.T) {
	enterSandbox(t)
	o := finish(t, job(t, repeat("compare --json"+quick+"--out run --optimizer o3 --recipes bf16,fp4:fp8-delayed-from=2", 2)...))
	require.Zero(t, o.status, o.stderr)
	assert.Len(t, decode[compareJSON](t, o.stdout).Runs, 2)
	assert.Contains(t, read(t, "run/report.html"), "2, over mpi")

	o = finish(t, job(t, repeat("bench --json --model small --device cpu --steps 2", 2)...))
	require.Zero(t, o.status, o.stderr)
	result := decode[struct {
		Parameters float64
		Sent       float64 `json:"sent_bytes_per_step"`
	}](t, o.stdout)
	assert.InDelta(t, 4*result.Parameters, result.Sent, 4, "every gradient, and the flag")
}
