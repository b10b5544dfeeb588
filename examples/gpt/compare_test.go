package main

import (
	"image/png"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/recipe"
)

// checkLearns holds a comparison of the default recipes to what the README promises.
func checkLearns(t *testing.T, o outcome, folder string, steps int) {
	result, lines := decode[compareJSON](t, o.stdout), metrics(t, folder)
	require.Len(t, result.Runs, 3)
	require.Len(t, lines, 3*steps)
	for i, name := range []string{"bf16", "fp8", "fp4"} {
		run, last := result.Runs[i], lines[(i+1)*steps-1]
		assert.Equal(t, metricsJSON{Recipe: name, Seed: 1, Step: steps, Loss: run.Loss, ValLoss: run.ValLoss}, last)
		assert.Equal(t, *lines[i*steps].Loss, run.FirstLoss)
		assert.InDelta(t, math.Log(256), run.FirstLoss, 0.1)
		assert.Less(t, *run.ValLoss, result.UnigramEntropy)
		assert.NotEqual(t, *result.Runs[(i+1)%3].Loss, *run.Loss)
		assert.Regexp(t, name+`: .*(native|emulated)`, o.stderr)
	}
	assert.InEpsilon(t, *result.Runs[0].ValLoss, *result.Runs[1].ValLoss, 0.02)
	_, err := png.Decode(strings.NewReader(read(t, folder+"/loss.png")))
	require.NoError(t, err)
	assert.Contains(t, read(t, folder+"/loss.svg"), "gap to bf16")
}

func TestCompareLearns(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		enterSandbox(t)
		o := succeed(t, "compare --json"+quick+"--steps 80 --lr 0.003 --val-rows 16 --device "+device)
		checkLearns(t, o, "runs/compare-1", 80)
		assert.Contains(t, o.stderr, "device: "+device)
	})
}

func TestCompareWithNoFlags(t *testing.T) {
	needLong(t)
	t.Chdir(t.TempDir())
	checkLearns(t, succeed(t, "compare --json --device cpu"), "runs/compare-1", 200)
}

func TestEveryRecipeAtEveryLevel(t *testing.T) {
	levels := []string{"fp32", "o1", "o2", "o3"}
	var recipes []string
	for _, name := range recipe.Names() {
		for _, level := range levels {
			recipes = append(recipes, name+":optimizer="+level)
		}
	}
	onEachDevice(t, func(t *testing.T, device string) {
		enterSandbox(t)
		o := succeed(t, "compare --json"+quick+"--batch 2 --accumulate 2 --val-rows 2 --device "+device, "--recipes", strings.Join(recipes, ","))
		runs := decode[compareJSON](t, o.stdout).Runs
		require.Len(t, runs, len(recipes))
		for i, run := range runs {
			assert.Equal(t, recipes[i], run.Recipe)
			assert.Equal(t, levels[i%len(levels)], run.Optimizer)
			assert.Zero(t, run.Skipped, run.Recipe)
			assert.Less(t, *run.ValLoss, run.FirstLoss-0.3, run.Recipe)
		}
	})
}

func TestOneSeedGivesOneResult(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		enterSandbox(t)
		line := "compare" + quick + "--recipes bf16,fp8-delayed,nvfp4 --optimizer o2 --device " + device
		succeed(t, line+" --seed 5 --seeds 2 --out both")
		succeed(t, line+" --seed 6 --out second")
		both, second := metrics(t, "both"), metrics(t, "second")
		assert.Equal(t, second, both[len(second):])
		assert.NotEqual(t, *second[0].Loss, *both[0].Loss)
	})
}

func TestValuesIgnoreCaseAndTheBaselineKeepsItsOptimizer(t *testing.T) {
	enterSandbox(t)
	o := succeed(t, "compare --json"+quick+"--device CPU --optimizer O2", "--recipes", "BF16, Fp8, fp4:K=2:optimizer=O1")
	var got []string
	for _, run := range decode[compareJSON](t, o.stdout).Runs {
		got = append(got, run.Recipe+" "+run.Optimizer)
	}
	assert.Equal(t, []string{"bf16 fp32", "fp8 o2", "fp4:k=2:optimizer=o1 o1"}, got)
}

func TestCompareGoesOnAfterDivergence(t *testing.T) {
	enterSandbox(t)
	o := gpt(t.Context(), "compare --json"+quick+"--recipes bf16,fp8 --lr 1e30 --steps 30 --out out")
	assert.Equal(t, exitFailure, o.status)
	assert.Contains(t, o.stderr, "was skipped")
	assert.Regexp(t, `gpt: 2 of 2 runs diverged.*lower the learning rate.*\n$`, o.stderr)
	runs, lines := decode[compareJSON](t, o.stdout).Runs, metrics(t, "out")
	require.Len(t, runs, 2)
	for _, run := range runs {
		assert.Equal(t, "diverged", run.Status)
		assert.Equal(t, 20, run.Skipped)
		assert.Nil(t, run.ValLoss)
	}
	require.Len(t, lines, runs[0].Steps+runs[1].Steps)
	assert.NotNil(t, lines[0].Loss)
	assert.Nil(t, lines[len(lines)-1].Loss)
	assert.FileExists(t, "out/loss.png")
}
