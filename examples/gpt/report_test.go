package main

import (
	"html"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type summariesJSON struct {
	compareJSON
	DeviceModel string `json:"device_model"`
	Summary     []struct {
		Recipe, Verdict, Finding string
		Gaps                     []float64 `json:"gaps_percent"`
		Gap                      *float64  `json:"gap_percent"`
		Low                      *float64  `json:"gap_low_percent"`
		High                     *float64  `json:"gap_high_percent"`
		SeedSpread               *float64  `json:"seed_spread_percent"`
	}
}

func TestCompareSummarizesItsSeeds(t *testing.T) {
	enterSandbox(t)
	write(t, "R&D notes.txt", read(t, "text.txt"))
	line := "compare" + quick + "--recipes bf16,fp4:k=2 --seeds 2 --out out --overwrite"
	result := decode[summariesJSON](t, succeed(t, line+" --json", "--data", "R&D notes.txt").stdout)
	require.Len(t, result.Summary, 2)
	fp4 := result.Summary[1]
	gap := func(i int) float64 { return 100 * (*result.Runs[i+1].ValLoss / *result.Runs[i].ValLoss - 1) }
	assert.InDeltaSlice(t, []float64{gap(0), gap(2)}, fp4.Gaps, 1e-9)
	assert.InDelta(t, (gap(0)+gap(2))/2, *fp4.Gap, 1e-9)
	assert.Less(t, *fp4.Low, *fp4.High)
	assert.Positive(t, *result.Summary[0].SeedSpread)

	page := html.UnescapeString(read(t, "out/report.html"))
	for _, want := range []string{"gpt compare --model small ", " --json --data 'R&D notes.txt'<", result.DeviceModel, fp4.Finding, "emulated"} {
		assert.Contains(t, page, want)
	}
	assert.FileExists(t, "out/tensorboard/fp4,k=2,seed=2/events.out.tfevents.gpt")

	assert.Regexp(t, `95% interval(.*\n)+fp4:k=2: .*one seed cannot tell`, succeed(t, line+" --seeds 1").stdout)
	assert.NoDirExists(t, "out/tensorboard/fp4,k=2,seed=2")
}

func TestCompareReportsDivergence(t *testing.T) {
	enterSandbox(t)
	o := gpt(t.Context(), "compare --json"+quick+"--recipes bf16,fp8 --lr 1e30 --out out")
	summaries := decode[summariesJSON](t, o.stdout).Summary
	require.Len(t, summaries, 2)
	for _, s := range summaries {
		assert.Equal(t, "diverged", s.Verdict)
		assert.Nil(t, s.Gap)
	}
	assert.Contains(t, read(t, "out/report.html"), "Diverged with 1 of 1 seed")
}

func TestFilesInTheReportsWayAreKept(t *testing.T) {
	enterSandbox(t)
	require.NoError(t, os.Mkdir("out", 0o700))
	write(t, "out/report.html", "mine")
	refuse(t, "compare"+quick+"--out out", "already holds report.html")
	write(t, "out/tensorboard", "mine")
	refuse(t, "train"+quick+"--out out --overwrite", "a file named tensorboard")
	assert.Equal(t, map[string]string{"report.html": "mine", "tensorboard": "mine"}, contents(t, "out"))
}
