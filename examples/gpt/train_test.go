package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTrainSavesAModelThatTrainsOn(t *testing.T) {
	enterSandbox(t)
	write(t, "row.txt", "polyp 7 has eight")
	first := decode[runJSON](t, succeed(t, "train --json"+quick+"--steps 5 --eval-every 2 --val-data row.txt").stdout)
	assert.Equal(t, 5, first.Steps)
	for _, line := range metrics(t, "runs/train-1") {
		assert.Equal(t, line.Step != 1 && line.Step != 3, line.ValLoss != nil, line.Step)
	}

	o := succeed(t, "train --json"+quick+"--model runs/train-1 --data row.txt --batch 1 --steps 1")
	assert.Equal(t, *first.ValLoss, decode[runJSON](t, o.stdout).FirstLoss)
	assert.Contains(t, o.stderr, "validation sees the training text")
	assert.DirExists(t, "runs/train-2")
}

func TestNothingInOutIsLostUnasked(t *testing.T) {
	enterSandbox(t)
	require.NoError(t, os.Mkdir("out", 0o700))
	write(t, "out/notes.txt", "mine")
	assert.Contains(t, succeed(t, "train"+quick+"--out out").stdout, "val loss")
	earlier := read(t, "out/metrics.jsonl")
	for _, line := range []string{"train" + quick + "--out out", "compare" + quick + "--out out", "train" + quick + "--out small"} {
		o := gpt(t.Context(), line+" --seed 2")
		assert.Equal(t, exitFailure, o.status)
		assert.Contains(t, o.stderr, "--overwrite")
	}
	assert.Equal(t, earlier, read(t, "out/metrics.jsonl"))

	succeed(t, "train"+quick+"--out out --steps 1 --overwrite")
	assert.Len(t, metrics(t, "out"), 1)
	assert.Equal(t, "mine", read(t, "out/notes.txt"))
}

func TestADivergedModelIsNotSaved(t *testing.T) {
	enterSandbox(t)
	for _, steps := range []string{"5", "30"} { // fewer and more than the solver's patience
		o := gpt(t.Context(), "train"+quick+"--lr 1e30 --steps "+steps+" --out "+steps)
		assert.Equal(t, exitFailure, o.status)
		assert.Regexp(t, `gpt: .*training diverged.*\n$`, o.stderr)
		assert.NoFileExists(t, steps+"/model.safetensors")
	}
}

// cancelOn stands for a user who reads standard error, and presses Ctrl-C at some text.
type cancelOn struct {
	text   string
	cancel func()
}

func (c cancelOn) Write(line []byte) (int, error) {
	if strings.Contains(string(line), c.text) {
		c.cancel()
	}
	return len(line), nil
}

func TestAnInterruptKeepsWhatRan(t *testing.T) {
	enterSandbox(t)
	for _, command := range []string{"train", "compare"} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var stdout strings.Builder
		args := strings.Fields(command + quick + "--steps 20 --out " + command)
		assert.Equal(t, exitInterrupted, run(ctx, args, &stdout, cancelOn{"step 4/20", cancel}))
		assert.Contains(t, stdout.String(), "interrupted")
		assert.Len(t, metrics(t, command), 4)
		assert.FileExists(t, command+"/loss.svg")
		assert.Equal(t, exitInterrupted, gpt(ctx, command+quick).status)
		assert.NoDirExists(t, "runs")
	}
	assert.FileExists(t, "train/model.safetensors")
}
