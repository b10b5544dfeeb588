package main

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSignalsSaveAndExit(t *testing.T) {
	// A child would inherit that SIGHUP is ignored, as it is if these tests run under nohup.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGHUP)
	defer signal.Stop(caught)
	enterSandbox(t)
	line, saved := endless, 0
	for _, stop := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		child := startAndAwait(t, line, saved)
		require.NoError(t, child.Process.Signal(stop))
		require.Error(t, child.Wait())
		assert.Equal(t, exitInterrupted, child.ProcessState.ExitCode())
		var recorded int
		saved, recorded = savedStep(t)
		assert.Equal(t, recorded, saved)
		line = endless + " --resume"
	}
	requireCatchesUp(t, saved+2)
}

// inShell is process, after a command of the shell.
func inShell(t *testing.T, first, line string) *exec.Cmd {
	child := process(t, line)
	child.Path, child.Args = "/bin/sh", append([]string{"sh", "-c", first + ` && exec "$0" "$@"`}, child.Args...)
	return child
}

func TestAnIgnoredHangUpStaysIgnored(t *testing.T) {
	enterSandbox(t)
	child := inShell(t, `trap "" HUP`, endless+" --out out")
	require.NoError(t, child.Start())
	awaitStep(t, "out", 0)
	require.NoError(t, child.Process.Signal(syscall.SIGHUP))
	awaitStep(t, "out", strings.Count(read(t, "out/metrics.jsonl"), "\n")+50)
	kill(t, child)
}

func TestAClosedPipeCostsNoFile(t *testing.T) {
	enterSandbox(t)
	start := func(line string) (child *exec.Cmd, reader *os.File) {
		reader, writer, err := os.Pipe()
		require.NoError(t, err)
		defer writer.Close()
		child = process(t, line)
		child.Stdout, child.Stderr = writer, writer
		require.NoError(t, child.Start())
		return child, reader
	}
	// As with "| head".
	succeed(t, stateful+"--out whole")
	child, reader := start(stateful + "--out out")
	require.NoError(t, reader.Close())
	require.Error(t, child.Wait(), "the result was not printed")
	requireSameRun(t, "out")

	// Ctrl-C ends "| tee log" first.
	child, reader = start("compare" + quick + "--steps 1000000 --out compared")
	awaitStep(t, "compared", 1)
	require.NoError(t, reader.Close())
	require.NoError(t, child.Process.Signal(syscall.SIGINT))
	require.Error(t, child.Wait())
	assert.Equal(t, exitInterrupted, child.ProcessState.ExitCode())
	for _, name := range []string{"report.html", "loss.png", "loss.svg"} {
		assert.FileExists(t, "compared/"+name)
	}
}

func TestFiftyKills(t *testing.T) {
	needLong(t)
	enterSandbox(t)
	succeed(t, endless+" --out out --stop-after 1")
	random := rand.New(rand.NewPCG(1, 0))
	saved, recorded, midWrite := 1, 1, 0
	for kill := range 50 {
		// Most kills come during training and saving; every fifth while the run is being restored.
		await := recorded
		if kill%5 == 0 {
			await = 0
		}
		child := startAndAwait(t, endless+" --resume --save-every 2", await)
		time.Sleep(time.Duration(random.Int64N(int64(60 * time.Millisecond))))
		require.NoError(t, child.Process.Kill())
		require.EqualError(t, child.Wait(), "signal: killed")
		before := saved
		saved, recorded = savedStep(t)
		require.GreaterOrEqual(t, saved, before)
		require.LessOrEqual(t, recorded, saved+2)
		partial, err := filepath.Glob("out/.*partial*")
		require.NoError(t, err)
		require.LessOrEqual(t, len(partial), 1)
		midWrite += len(partial)
	}
	t.Logf("%d steps were saved; %d kills left half a checkpoint beside the whole one", saved, midWrite)
	requireCatchesUp(t, saved+2)
}

// fillDisk makes a folder, and returns a function that runs a command while the folder
// has room for only so many more bytes. Only root can mount a small disk there: for
// others, a limit on the size of files stands in.
func fillDisk(t *testing.T, folder string) (runWithRoom func(line string, room int) outcome) {
	require.NoError(t, os.Mkdir(folder, 0o700))
	folder, err := filepath.Abs(folder)
	require.NoError(t, err)
	if err := syscall.Mount("tmpfs", folder, "tmpfs", 0, "size=2m"); err != nil {
		t.Logf("limiting the size of files, as no tmpfs can be mounted: %v", err)
		return func(line string, room int) outcome {
			var usual syscall.Rlimit
			require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(room + len(read(t, folder+"/metrics.jsonl")) + 50), Max: usual.Max}))
			defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }()
			return gpt(t.Context(), line)
		}
	}
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(folder, 0)) })
	return func(line string, room int) outcome {
		var disk syscall.Statfs_t
		require.NoError(t, syscall.Statfs(folder, &disk))
		write(t, folder+"/ballast", strings.Repeat("x", int(disk.Bavail)*int(disk.Bsize)-room))
		defer os.Remove(folder + "/ballast")
		return gpt(t.Context(), line)
	}
}

func TestAFullDisk(t *testing.T) {
	needLong(t)
	enterSandbox(t)
	runWithRoom := fillDisk(t, "out")
	succeed(t, endless+" --out out --stop-after 5")
	before := contents(t, "out")
	// First there is room for part of a checkpoint, and then for no more metrics.
	for _, c := range []struct {
		flags, want string
		room        int
	}{{"--save-every 7", "checkpoint is still whole", 1 << 15}, {"", "metrics.jsonl", 0}} {
		o := runWithRoom(endless+" --out out --resume "+c.flags, c.room)
		t.Log(o.stderr[strings.LastIndex(o.stderr, "gpt: "):])
		assert.Equal(t, exitFailure, o.status)
		assert.Contains(t, o.stderr, c.want)
		saved, _ := savedStep(t)
		assert.Equal(t, 5, saved)
		after := contents(t, "out")
		// These two grow as steps end.
		for _, name := range []string{"metrics.jsonl", "tensorboard/fp8-delayed,seed=1/events.out.tfevents.gpt"} {
			assert.True(t, strings.HasPrefix(after[name], before[name]), name)
			after[name] = before[name]
		}
		assert.Equal(t, before, after)
	}
	requireCatchesUp(t, 10)
}
