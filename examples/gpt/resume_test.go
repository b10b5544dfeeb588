package main

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/recipe"
)

// stateful is a run with every kind of state: delayed scales, 8-bit moments, stochastic rounding.
const stateful = "train" + quick + "--recipe fp8-delayed --optimizer o2 --val-rows 4 --steps 20 "

// contents returns a folder's files at every depth, hidden ones too.
func contents(t *testing.T, folder string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = read(t, filepath.Join(folder, name))
		}
		return err
	}))
	return files
}

// requireSameRun requires the losses, events, weights, moments and scales of the run in "whole".
func requireSameRun(t *testing.T, got string) {
	const want = "whole"
	t.Helper()
	wantFiles, gotFiles := contents(t, want), contents(t, got)
	require.Equal(t, slices.Sorted(maps.Keys(wantFiles)), slices.Sorted(maps.Keys(gotFiles)))
	require.Equal(t, wantFiles["metrics.jsonl"], gotFiles["metrics.jsonl"])
	events, err := fs.Glob(os.DirFS(want), "tensorboard/*/*")
	require.NoError(t, err)
	require.Len(t, events, 1)
	require.Equal(t, timeless(wantFiles[events[0]]), timeless(gotFiles[events[0]]))
	for _, name := range []string{"model.safetensors", "checkpoint.safetensors"} {
		require.NotEmpty(t, wantFiles[name])
		if wantFiles[name] != gotFiles[name] {
			t.Fatalf("%s differs between %s and %s", name, want, got)
		}
	}
}

func TestResumingInANewProcessGivesTheSameBits(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		for _, name := range []string{"fp8-delayed", "fp8-fast", "fp8-fast:head=fp8-fast", "nvfp4", "fp8-tuned", "fp8-delayed:fprop-hadamard=on", "nvfp4-tuned:pull-start=5"} {
			t.Run(name, func(t *testing.T) { checkHalves(t, stateful+"--json --recipe "+name+" --device "+device) })
		}
	})
}

func checkHalves(t *testing.T, line string) {
	enterSandbox(t)
	want := decode[runJSON](t, succeed(t, line+" --out whole").stdout)

	half := decode[runJSON](t, succeed(t, line+" --out halves --stop-after 10").stdout)
	assert.Equal(t, "stopped", half.Status)
	assert.Equal(t, 10, half.Steps)
	assert.Equal(t, metrics(t, "whole")[:10], metrics(t, "halves"))
	assert.Less(t, *half.ValLoss, half.FirstLoss)

	var stderr strings.Builder
	child := process(t, line+" --out halves --resume")
	child.Stderr = &stderr
	stdout, err := child.Output()
	require.NoError(t, err, stderr.String())
	assert.Contains(t, stderr.String(), "resuming after step 10")
	assert.Equal(t, want, decode[runJSON](t, string(stdout)))
	requireSameRun(t, "halves")
}

func TestResumingAtEveryStepOfARecipeSwitch(t *testing.T) {
	enterSandbox(t)
	line := stateful + "--recipe fp4:fp8-delayed-from=2:bf16-from=0.8 --steps 5 --accumulate 2 --eval-every 2 --out "
	succeed(t, line+"whole")
	succeed(t, line+"steps --stop-after 1")
	for step := 2; step <= 6; step++ { // the last finds nothing left to do
		succeed(t, fmt.Sprint(line, "steps --resume --recompute --stop-after ", step))
	}
	requireSameRun(t, "steps")
}

func TestEveryRecipeResumes(t *testing.T) {
	needLong(t)
	enterSandbox(t)
	for _, name := range recipe.Names() {
		for _, level := range []string{"fp32", "o1", "o2", "o3"} {
			line := fmt.Sprintf("%s --steps 6 --accumulate 2 --overwrite --recipe %s --optimizer %s --out ", stateful, name, level)
			succeed(t, line+"whole")
			succeed(t, line+"halves --stop-after 3")
			succeed(t, line+"halves --resume")
			requireSameRun(t, "halves")
		}
	}
}

// lateCancel is cancelled once it has been asked so many times, as training and validation both do.
type lateCancel struct {
	context.Context
	left *int
}

func (c lateCancel) Err() error {
	if *c.left--; *c.left < 0 {
		return context.Canceled
	}
	return nil
}

// interruptEverywhere runs a line that ends in --out once for each point at which it can stop,
// and gives check the folder that each run leaves.
func interruptEverywhere(t *testing.T, line string, check func(out string)) {
	for asked := 0; ; asked++ {
		out := fmt.Sprint("after", asked)
		status := run(lateCancel{t.Context(), new(asked)}, strings.Fields(line+out), io.Discard, io.Discard)
		if status == 0 {
			return
		}
		require.Equal(t, exitInterrupted, status)
		check(out)
	}
}

func TestResumingAfterAnInterruptAtAnyPoint(t *testing.T) {
	enterSandbox(t)
	line := stateful + "--steps 2 --eval-every 1 --out "
	succeed(t, line+"whole")
	resumed := 0
	interruptEverywhere(t, line, func(out string) {
		if _, err := os.Stat(out + "/metrics.jsonl"); err == nil {
			assert.Contains(t, succeed(t, line+out+" --resume").stderr, "resuming after")
			requireSameRun(t, out)
			resumed++
		}
	})
	assert.Equal(t, 3, resumed, "in each validation, and between the steps")
}

func TestResumingAfterACrash(t *testing.T) {
	enterSandbox(t)
	succeed(t, stateful+"--out whole")
	succeed(t, stateful+"--stop-after 5")
	// The crash came some steps after the checkpoint, while the next was being written.
	write(t, "runs/train-1/metrics.jsonl", read(t, "whole/metrics.jsonl")+`{"recipe":"fp`)
	write(t, "runs/train-1/.checkpoint.safetensors.partial-X", "half")
	require.NoError(t, os.Rename("text.txt", "moved.txt"))
	succeed(t, stateful+"--resume --data moved.txt")
	requireSameRun(t, "runs/train-1")

	require.NoError(t, os.Mkdir("early", 0o700))
	write(t, "early/metrics.jsonl", "{}\n")
	assert.Contains(t, succeed(t, stateful+"--resume --data moved.txt --out early").stderr, "before its first checkpoint")
	requireSameRun(t, "early")
}

func TestResumingAnotherRunIsRefusedByName(t *testing.T) {
	enterSandbox(t)
	refuse(t, stateful+"--resume", "no run in runs")
	succeed(t, stateful+"--out out --stop-after 2")
	write(t, "other.txt", strings.Replace(read(t, "text.txt"), "eight", "seven", 1))
	before := contents(t, "out")
	for _, flag := range []string{
		"--recipe fp8", "--optimizer o1", "--seed 2", "--steps 21", "--batch 2", "--accumulate 2", "--lr 0.02", "--warmup 0",
		"--weight-decay 0", "--clip 2", "--data other.txt", "--val-data text.txt", "--model tiny",
	} {
		refuse(t, stateful+"--out out --resume "+flag, strings.Fields(flag)[0]+" was")
	}
	refuse(t, stateful+"--out out --resume --stop-after 1", "already at step 2")
	refuse(t, stateful+"--out out", "--resume")
	refuse(t, stateful+"--out small --resume", "has no checkpoint")
	refuse(t, stateful+"--out typo --resume", "has no checkpoint")
	refuse(t, stateful+"--stop-after 0", "--stop-after")
	refuse(t, stateful+"--save-every 0", "--save-every")
	assert.Equal(t, before, contents(t, "out"))

	whole := before["checkpoint.safetensors"]
	for damaged, want := range map[string]string{
		whole[:len(whole)-1]: "truncated",
		strings.Replace(whole, `"wte.weight:m"`, `"wte.weight:x"`, 1):       "checksum",
		strings.Replace(whole, `"adamw.steps":"2"`, `"adamw.steps":"3"`, 1): "checksum",
		flipped(whole, len(whole)/2):                                        "checksum",
		flipped(whole, len(whole)-1):                                        "checksum",
	} {
		write(t, "out/checkpoint.safetensors", damaged)
		before["checkpoint.safetensors"] = damaged
		o := gpt(t.Context(), stateful+"--out out --resume")
		assert.Equal(t, exitFailure, o.status)
		assert.Contains(t, o.stderr, want)
		assert.Equal(t, before, contents(t, "out"))
	}
}

func flipped(content string, at int) string {
	return content[:at] + string([]byte{content[at] ^ 1}) + content[at+1:]
}

func TestResumingFromOtherFirstWeightsIsRefused(t *testing.T) {
	enterSandbox(t)
	succeed(t, "train"+quick+"--out other")
	succeed(t, stateful+"--out out --stop-after 4")
	before := contents(t, "out")
	refuse(t, stateful+"--out out --resume --model other", "--model's weights was")
	assert.Equal(t, before, contents(t, "out"))

	require.NoError(t, os.Rename("small", "moved"))
	succeed(t, stateful+"--out out --resume --model moved")
}

func TestAModelChangesPrecision(t *testing.T) {
	weights := func(t *testing.T, folder string) (all []float32) {
		m, err := model.Load(t.Context(), folder, model.BuildOptions{})
		require.NoError(t, err)
		for _, p := range m.Params() {
			values, err := p.Read()
			require.NoError(t, err)
			all = append(all, values...)
		}
		return all
	}
	onEachDevice(t, func(t *testing.T, device string) {
		enterSandbox(t)
		line := stateful + "--json --device " + device
		first := decode[runJSON](t, succeed(t, line+" --recipe bf16 --out first").stdout)
		// At this rate, a step moves no weight.
		line += " --steps 1 --lr 1e-30"
		fp8 := decode[runJSON](t, succeed(t, line+" --model first --recipe fp8-delayed --out fp8").stdout)
		back := decode[runJSON](t, succeed(t, line+" --model fp8 --recipe bf16 --out back").stdout)
		assert.InDeltaSlice(t, weights(t, "first"), weights(t, "fp8"), 1e-20)
		assert.InDeltaSlice(t, weights(t, "first"), weights(t, "back"), 1e-20)
		assert.Equal(t, *first.ValLoss, *back.ValLoss)
		// The very first step has usable scales.
		assert.Zero(t, fp8.Skipped)
		assert.InEpsilon(t, back.FirstLoss, fp8.FirstLoss, 0.03)
	})
}
