package main

import (
	"errors"
	"html"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/model"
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

func TestReportNamesTheLayerWithAnOutlier(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		enterSandbox(t)
		m, err := model.Source{Config: model.Config{Layers: 3, Width: 32, Heads: 1, Hidden: 64, Context: 16, Vocabulary: 256}}.Build(model.BuildOptions{Seed: 1})
		require.NoError(t, err)
		// The norm's shift puts the outlier in the layer's input, and a column of zeros keeps it from the others.
		params := map[string]*autograd.Param{}
		for _, p := range m.Params() {
			params[p.Name()] = p
		}
		up, shift := params["h.1.mlp.c_fc.weight"], params["h.1.ln_2.bias"]
		weight, err := up.Read()
		require.NoError(t, err)
		for i := 0; i < len(weight); i += 32 {
			weight[i] = 0
		}
		require.NoError(t, errors.Join(up.Write(weight), shift.Write(append([]float32{1e6}, make([]float32, 31)...)), m.Save("small", model.SaveOptions{})))

		line := "compare" + quick + "--steps 1 --lr 1e-12 --overwrite --device " + device
		succeed(t, line+" --out plain --recipes fp8 --telemetry-every 0")
		assert.NoFileExists(t, "plain/telemetry.jsonl")
		for _, name := range []string{"fp8-blockwise", "fp4", "fp8"} {
			succeed(t, line+" --out out --telemetry-every 50 --recipes "+name)
			text := regexp.MustCompile(`<[^>]*>`).ReplaceAllString(read(t, "out/report.html"), "")
			assert.Equal(t, []string{"h.1.mlp.c_fc has an outlier in its input"}, regexp.MustCompile(`h\.\S+ has an outlier in its input`).FindAllString(text, -1), name)
			assert.Equal(t, 3*4*3, strings.Count(read(t, "out/telemetry.jsonl"), "\n"))
			if name == "fp8" {
				assert.Contains(t, text, "Most values lost: h.1.mlp.c_fc")
				assert.Equal(t, metrics(t, "plain"), metrics(t, "out"))
			}
		}
	})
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
