package main

import (
	"context"
	_ "embed"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/embed/internal/classifier"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest"
	"github.com/octocoral-ml/octocoral/study"
)

func openCPU(t *testing.T) *autograd.Device {
	device, err := autograd.Open("cpu")
	require.NoError(t, err)
	return device
}

func TestEveryModelLearns(t *testing.T) {
	check := func(t *testing.T, device *autograd.Device) {
		var table strings.Builder
		results, err := classifier.Compare(t.Context(), &table, device, 50)
		require.NoError(t, err)
		require.Len(t, results, 8)
		for _, r := range results {
			assert.Greater(t, r.Accuracy, 0.75, "chance is 0.125\n%s", &table)
		}
		assert.Equal(t, results[3].Loss, results[4].Loss, "staying on the device changes no bit")
		assert.InEpsilon(t, results[2].Loss, results[5].Loss, 0.01, "the stock model under either machine")
	}
	t.Run("cpu", func(t *testing.T) { check(t, openCPU(t)) })
	t.Run("cuda", func(t *testing.T) { check(t, gputest.Open(t)) })
}

func TestAStudyOfTheClassifierStopsAndGrows(t *testing.T) {
	check := func(t *testing.T, device string) {
		options := study.Options{Recipes: []string{"bf16", "fp8-delayed:lr=0.02", "nvfp4-tuned"}, Seeds: 2, Steps: 20, TelemetryEvery: 10, Device: device}
		whole, err := classifier.Study(t.Context(), options)
		require.NoError(t, err)
		require.Len(t, whole.Summary, 3)
		for _, s := range whole.Summary[1:] {
			assert.Less(t, float64(s.ValLoss), math.Log(8)*0.8, s.Recipe)
			assert.Less(t, s.GapLow, s.GapHigh, s.Recipe)
		}

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		first := options
		first.Folder, first.Seeds = t.TempDir(), 1
		first.OnStep = func(line study.Metrics) {
			if line.Recipe == "nvfp4-tuned" && line.Step == 7 {
				cancel()
			}
		}
		_, err = classifier.Study(ctx, first)
		require.ErrorIs(t, err, study.ErrInterrupted)
		options.Folder, options.Resume = first.Folder, true
		grown, err := classifier.Study(t.Context(), options)
		require.NoError(t, err)
		require.Len(t, grown.Runs, 6)
		for i, run := range grown.Runs {
			assert.Equal(t, whole.Runs[i].History, run.History)
			assert.Equal(t, whole.Runs[i].Casts, run.Casts)
		}
		assert.FileExists(t, filepath.Join(first.Folder, "report.html"))
	}
	t.Run("cpu", func(t *testing.T) { check(t, "cpu") })
	t.Run("cuda", func(t *testing.T) { check(t, gputest.Open(t).Name()) })
}

func TestCompareStops(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	device := openCPU(t)
	_, err := classifier.Compare(ctx, io.Discard, device, 2)
	require.ErrorIs(t, err, context.Canceled)
	_, err = classifier.Compare(t.Context(), io.Discard, device, 0)
	require.ErrorContains(t, err, "at least 2")
}

//go:embed internal/classifier/models.go
var source string

func TestTheSwapTakesFiveLines(t *testing.T) {
	body := func(name string) []string {
		_, rest, _ := strings.Cut(source, "\nfunc "+name+"(")
		text, _, _ := strings.Cut(rest, "\n}\n")
		return strings.Split(text, "\n")[1:]
	}
	before := body("stock")
	changed := slices.DeleteFunc(body("swapped"), func(line string) bool { return slices.Contains(before, line) })
	assert.Len(t, changed, 5)
}
