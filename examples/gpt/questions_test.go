package main

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/recipe"
)

func writeRecipe(t *testing.T, path, name string) {
	r, err := recipe.Named(name)
	require.NoError(t, err)
	text, err := json.Marshal(r)
	require.NoError(t, err)
	write(t, path, string(text))
}

func TestAnyQuestionIsARecipesText(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		enterSandbox(t)
		writeRecipe(t, "Mine.json", "nvfp4")
		compare := func(flags string) []runJSON {
			return decode[compareJSON](t, succeed(t, "compare --json"+quick+"--device "+device+" "+flags).stdout).Runs
		}
		runs := compare("--recipes bf16,fp8,fp8:dgrad=bf16:wgrad=bf16,fp8:fprop=bf16,fp8:lr=0.003:solver=muon,nvfp4,@Mine.json")
		bf16, fp8, forward, backward := runs[0], runs[1], runs[2], runs[3]
		assert.Equal(t, []float64{fp8.FirstLoss, bf16.FirstLoss}, []float64{forward.FirstLoss, backward.FirstLoss})
		assert.NotEqual(t, *fp8.Loss, *forward.Loss)
		assert.NotEqual(t, *bf16.Loss, *backward.Loss)
		assert.Equal(t, *compare("--recipes fp8 --lr 0.003 --solver muon")[0].ValLoss, *runs[4].ValLoss)
		assert.Equal(t, *runs[5].ValLoss, *runs[6].ValLoss)
		assert.Equal(t, "@Mine.json", runs[6].Recipe)
	})
}

func TestARecipesFileMayMoveButNotChange(t *testing.T) {
	enterSandbox(t)
	writeRecipe(t, "a.json", "fp8")
	compare, train := "compare"+quick+"--out compared --recipes ", "train"+quick+"--out trained --recipe "
	succeed(t, compare+"@a.json")
	succeed(t, train+"@a.json --stop-after 1")
	require.NoError(t, os.Rename("a.json", "b.json"))
	writeRecipe(t, "a.json", "fp4")
	refuse(t, compare+"@a.json --resume", "has changed")
	refuse(t, train+"@a.json --resume", "--recipe was")
	assert.Empty(t, trained(succeed(t, compare+"@b.json --resume")))
	assert.Equal(t, []string{"@b.json, seed 1"}, trained(succeed(t, train+"@b.json --resume")))
}
