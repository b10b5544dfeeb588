package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"html"
	"os"
	"regexp"
	"slices"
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

func TestReportRebuildsEverythingAgainstAnyBaseline(t *testing.T) {
	enterSandbox(t)
	line := "compare --json" + quick + "--recipes bf16,fp8,fp4:k=2 --seeds 2 --eval-every 1 "
	compared, before := succeed(t, line+"--out out"), contents(t, "out")
	for _, name := range []string{"report.html", "loss.png", "loss.svg", "summary.json", "summary.csv"} {
		require.NoError(t, os.Remove("out/"+name))
	}
	assert.Equal(t, compared.stdout, succeed(t, "report out --json").stdout)
	assert.Equal(t, before, contents(t, "out"))

	rebuilt := decode[summariesJSON](t, succeed(t, "report out --json --baseline", "FP4: k=2").stdout)
	assert.Equal(t, decode[summariesJSON](t, succeed(t, line+"--baseline fp4:k=2").stdout), rebuilt)
	assert.Equal(t, rebuilt, decode[summariesJSON](t, read(t, "out/summary.json")))
	assert.InDelta(t, 100*(*rebuilt.Runs[0].ValLoss / *rebuilt.Runs[2].ValLoss - 1), rebuilt.Summary[0].Gaps[0], 1e-9)
	rows, err := csv.NewReader(strings.NewReader(read(t, "out/summary.csv"))).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 4)
	assert.Equal(t, []string{"bf16", "fp4:k=2", fmt.Sprint(*rebuilt.Summary[0].Gap)}, []string{rows[1][0], rows[1][1], rows[1][slices.Index(rows[0], "gap_percent")]})
	assert.Contains(t, read(t, "out/report.html"), "Does it match fp4:k=2?")
	assert.Contains(t, read(t, "out/loss.svg"), "gap to fp4:k=2")

	refuse(t, "report out --baseline fp32", `choose one of ["bf16" "fp8" "fp4:k=2"]`)
	refuse(t, "report typo", "is not a folder")
	refuse(t, "report small", "holds no comparison")
	write(t, "out/results.jsonl", before["results.jsonl"]+"{")
	refuse(t, "report out", "line 7")
}

func TestTheReportDoesNotMislead(t *testing.T) {
	enterSandbox(t)
	o := succeed(t, "compare"+quick+"--model tiny --layers 1 --width 16 --heads 2 --context 8 --recipes bf16,fp4 --out out")
	assert.Regexp(t, `(?m)^fp4 +1 of 1 .* emulated +[\d.]+$`, o.stdout)
	assert.Regexp(t, `"speedup": \d`, read(t, "out/summary.json"))
	page := read(t, "out/report.html")
	assert.Contains(t, page, "<h1>GPT-2 of 0.01M parameters (layers 1, width 16, heads 2, context 8, vocabulary 256) on text.txt</h1>")
	for _, warning := range []string{"too short to rank recipes", "The loss of fp4 has not left the unigram entropy"} {
		assert.Contains(t, o.stdout, warning)
		assert.Contains(t, page, warning)
	}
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
