package main

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const growing = "compare --json" + quick + "--steps 4 --eval-every 2 --telemetry-every 2 --optimizer o2 "

var timeFields = regexp.MustCompile(`"(ms_per_step|speedup|peak_gib|out)": ?[^,]*,`)

// requireSameStudy requires all but the times of the comparison in "whole".
func requireSameStudy(t *testing.T, folder string) {
	t.Helper()
	want, got := contents(t, "whole"), contents(t, folder)
	names := slices.Sorted(maps.Keys(want))
	require.Equal(t, names, slices.Sorted(maps.Keys(got)))
	for _, name := range names {
		switch {
		case strings.HasPrefix(name, "tensorboard/"):
			require.Equal(t, timeless(want[name]), timeless(got[name]), name)
		case !slices.Contains([]string{"study.json", "report.html", "summary.csv"}, name): // those have the commands, or times
			require.Equal(t, timeFields.ReplaceAllString(want[name], ""), timeFields.ReplaceAllString(got[name], ""), name)
		}
	}
}

// trained returns the runs that have logged a step.
func trained(o outcome) (runs []string) {
	for _, match := range regexp.MustCompile(`(?m)^(.*, seed \d+)  step `).FindAllStringSubmatch(o.stderr, -1) {
		runs = append(runs, match[1])
	}
	return slices.Compact(runs)
}

func TestAComparisonGrows(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		enterSandbox(t)
		line := growing + "--device " + device
		whole := succeed(t, line+" --out whole --recipes bf16,fp8-delayed,nvfp4 --seeds 2")
		succeed(t, line+" --recipes bf16,nvfp4 --seed 2")
		write(t, "moved.txt", read(t, "text.txt"))
		assert.Equal(t, []string{"fp8-delayed, seed 2"}, trained(succeed(t, line+" --resume --data moved.txt --recipes bf16,fp8-delayed,nvfp4")))
		grown := succeed(t, line+" --resume --seeds 2")
		assert.Equal(t, []string{"bf16, seed 1", "fp8-delayed, seed 1", "nvfp4, seed 1"}, trained(grown))
		assert.Equal(t, timeFields.ReplaceAllString(whole.stdout, ""), timeFields.ReplaceAllString(grown.stdout, ""))
		requireSameStudy(t, "runs/compare-1")

		again := succeed(t, line+" --resume --recipes nvfp4")
		assert.Empty(t, trained(again))
		assert.Equal(t, grown.stdout, again.stdout)
	})
}

func TestAComparisonGoesOnAfterAnInterruptAtAnyPoint(t *testing.T) {
	enterSandbox(t)
	line := growing + "--steps 2 --eval-every 1 --val-rows 4 --recipes bf16,fp8-delayed --out "
	succeed(t, line+"whole")
	resumed := 0
	interruptEverywhere(t, line, func(out string) {
		resumed += strings.Count(succeed(t, line+out+" --resume").stderr, "resuming after")
		requireSameStudy(t, out)
	})
	assert.Equal(t, 6, resumed, "in each validation, and between the steps of each run")
}

func TestAComparisonGoesOnAfterAKill(t *testing.T) {
	enterSandbox(t)
	const steps = 150
	line := fmt.Sprint(growing, "--eval-every 50 --telemetry-every 50 --save-every 5 --steps ", steps)
	succeed(t, line+" --recipes bf16,fp8-delayed,fp4 --out whole")
	// Wherever the kill lands, even after the end, the result is the same.
	child := startAndAwait(t, line+" --recipes bf16,fp8-delayed", steps+10)
	_ = child.Process.Kill()
	_ = child.Wait()
	o := succeed(t, line+" --recipes fp4 --out out --resume")
	assert.NotContains(t, trained(o), "bf16, seed 1")
	assert.NotContains(t, o.stderr, "begins again")
	requireSameStudy(t, "out")
}

func TestGrowingAnotherComparisonIsRefusedByName(t *testing.T) {
	enterSandbox(t)
	line := growing + "--recipes bf16 "
	refuse(t, line+"--resume", "no comparison in runs")
	succeed(t, line+"--out out")
	succeed(t, "train"+quick+"--out trained")
	write(t, "other.txt", strings.Replace(read(t, "text.txt"), "eight", "seven", 1))
	before := contents(t, "out")
	for _, flag := range []string{
		"--optimizer o1", "--solver muon", "--dropout 0.1", "--steps 5", "--batch 2", "--accumulate 2", "--lr 0.02", "--warmup 1", "--weight-decay 0",
		"--clip 2", "--data other.txt", "--val-data other.txt", "--val-rows 2", "--eval-every 1", "--telemetry-every 0", "--context 8", "--model tiny",
	} {
		refuse(t, line+"--out out --resume "+flag, strings.Fields(flag)[0]+" was")
	}
	refuse(t, line+"--out out --resume --model trained", "--model's weights was")
	refuse(t, line+"--out out --resume --baseline fp8", "--baseline is")
	refuse(t, line+"--out out", "--resume")
	refuse(t, line+"--out trained --resume", "no record of a comparison's settings")
	assert.Equal(t, before, contents(t, "out"))
}

func TestAStudyGrowsFromItsTwoSmallFiles(t *testing.T) {
	enterSandbox(t)
	whole := succeed(t, growing+"--recipes bf16,fp8 --out whole")
	succeed(t, growing+"--recipes bf16 --out first")
	require.NoError(t, os.Mkdir("copy", 0o700))
	for _, name := range []string{"/study.json", "/results.jsonl"} {
		write(t, "copy"+name, "\ufeff"+strings.ReplaceAll(read(t, "first"+name), "\n", "\r\n"))
	}
	grown := succeed(t, growing+"--recipes bf16,fp8 --out copy --resume")
	assert.Equal(t, []string{"fp8, seed 1"}, trained(grown))
	assert.Equal(t, timeFields.ReplaceAllString(whole.stdout, ""), timeFields.ReplaceAllString(grown.stdout, ""))
}

func TestAComparisonGrowsUnderRanks(t *testing.T) {
	enterSandbox(t)
	for _, flags := range []string{"--out whole --recipes bf16,nvfp4-tuned", "--out out --recipes nvfp4-tuned", "--out out --resume --recipes bf16,nvfp4-tuned"} {
		o := finish(t, job(t, repeat(growing+flags, 2)...))
		require.Zero(t, o.status, o.stderr)
	}
	requireSameStudy(t, "out")
	refuse(t, growing+"--out out --resume", "the number of ranks was")
}
