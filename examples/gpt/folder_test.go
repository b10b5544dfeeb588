package main

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
)

const endless = stateful + "--steps 1000000"

// startAndAwait starts a command in the folder "out", and returns once its metrics go beyond a step.
func startAndAwait(t *testing.T, line string, step int) *exec.Cmd {
	child := process(t, line+" --out out")
	require.NoError(t, child.Start())
	awaitStep(t, "out", step)
	return child
}

func awaitStep(t *testing.T, out string, step int) {
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(filepath.Join(out, "metrics.jsonl"))
		return bytes.Count(text, []byte("\n")) > step
	}, time.Minute, time.Millisecond)
}

func kill(t *testing.T, child *exec.Cmd) {
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
}

func TestNothingStaleOutlivesOverwrite(t *testing.T) {
	enterSandbox(t)
	succeed(t, "train"+quick+"--out other")
	succeed(t, "compare"+quick+"--recipes fp8 --telemetry-every 1 --out out")
	succeed(t, endless+" --out out --overwrite --stop-after 4")
	assert.NoFileExists(t, "out/report.html")

	line := endless + " --model other"
	kill(t, startAndAwait(t, line+" --overwrite", 4))
	for name := range contents(t, "out") {
		assert.True(t, name == "metrics.jsonl" || strings.HasPrefix(name, ".") || strings.HasPrefix(name, "tensorboard/fp8-delayed,"), name)
	}
	refuse(t, endless+" --out out --resume --stop-after 6", "another run")
	succeed(t, line+" --out out --resume --stop-after 6")
	succeed(t, line+" --out whole --stop-after 6")
	requireSameRun(t, "out")
}

func TestAnOverwriteThatCannotStartCostsNothing(t *testing.T) {
	enterSandbox(t)
	succeed(t, "train"+quick+"--out out")
	before := contents(t, "out")
	o := gpt(t.Context(), "train"+quick+"--out out --overwrite --batch 1000000 --model tiny --context 1024")
	assert.Equal(t, exitFailure, o.status, o.stderr)
	assert.Equal(t, before, contents(t, "out"))
}

func TestTrainDoesNotResumeAKilledCompare(t *testing.T) {
	enterSandbox(t)
	const flags = quick + "--steps 1000000 --optimizer fp32"
	kill(t, startAndAwait(t, "compare"+flags, 1))
	before := contents(t, "out")
	for _, recipe := range []string{"bf16", "fp8"} {
		refuse(t, "train"+flags+" --out out --resume --stop-after 1 --recipe "+recipe, "metrics of compare")
	}
	assert.Equal(t, before, contents(t, "out"))

	// Version 1 left only the metrics.
	require.NoError(t, os.Mkdir("old", 0o700))
	write(t, "old/metrics.jsonl", before["metrics.jsonl"])
	refuse(t, "train"+flags+" --out old --resume --stop-after 1", "metrics of bf16")
	assert.Equal(t, map[string]string{"metrics.jsonl": before["metrics.jsonl"]}, contents(t, "old"))
}

func TestOneCommandAtATimeHasAFolder(t *testing.T) {
	enterSandbox(t)
	child := startAndAwait(t, endless+" --save-every 1", 2)
	refuse(t, "train"+quick+"--out out --overwrite", "in use by another command")
	refuse(t, "compare"+quick+"--out ./out/ --overwrite", "in use by another command")
	refuse(t, endless+" --out out --resume --stop-after 1", "in use by another command")
	kill(t, child)
	succeed(t, "train"+quick+"--out out --overwrite")
}

func TestTheSourceModelIsReplacedOnlyKnowingly(t *testing.T) {
	enterSandbox(t)
	succeed(t, stateful+"--out whole")
	before := contents(t, "small")
	o := gpt(t.Context(), stateful+"--out ./small/")
	assert.Equal(t, exitFailure, o.status)
	assert.Regexp(t, "would replace the source model.*--overwrite", o.stderr)
	assert.Equal(t, before, contents(t, "small"))

	assert.Contains(t, succeed(t, stateful+"--out small --overwrite --stop-after 4").stderr, "will replace the source model")
	succeed(t, stateful+"--out small --resume")
	requireSameRun(t, "small")
}

func TestControlCharactersGiveValidFiles(t *testing.T) {
	enterSandbox(t)
	succeed(t, "compare"+quick+"--out out", "--recipes", "fp8:layer.h.[0\x01\ufffe]*=bf16")
	var err error
	for svg := xml.NewDecoder(strings.NewReader(read(t, "out/loss.svg"))); err == nil; {
		_, err = svg.Token()
	}
	require.ErrorIs(t, err, io.EOF)
	for _, name := range []string{"out/loss.svg", "out/report.html"} {
		assert.False(t, strings.ContainsAny(read(t, name), "\x01\ufffe"), name)
		assert.Contains(t, read(t, name), `[0\x01\ufffe]`, name)
	}
	assert.Contains(t, metrics(t, "out")[0].Recipe, "\x01")
}

// savedStep requires a whole checkpoint, and metrics of whole lines that reach it.
func savedStep(t *testing.T) (saved, recorded int) {
	const out = "out"
	c, err := resume.Open(filepath.Join(out, resume.FileName))
	require.NoError(t, err)
	defer c.Close()
	lines := metrics(t, out)
	require.GreaterOrEqual(t, len(lines), len(c.History))
	for i, line := range lines {
		require.Equal(t, i+1, line.Step)
	}
	return len(c.History), len(lines)
}

// requireCatchesUp resumes the endless run in "out", and holds it to an unbroken one.
func requireCatchesUp(t *testing.T, step int) {
	line := fmt.Sprint(endless, " --stop-after ", step)
	succeed(t, line+" --resume --out out")
	succeed(t, line+" --out whole")
	requireSameRun(t, "out")
}
