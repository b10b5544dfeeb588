package report

import (
	"encoding/csv"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/plot/plotter"
)

func TestGapsArePairedBySeed(t *testing.T) {
	lines := strings.Split(against(
		finished("bf16", 1, 2), finished("bf16", 2, 4),
		finished("fp8", 2, 4.1), Run{Recipe: "fp4", Seed: 2, ValLoss: Missing(), Status: Diverged, Skipped: 20},
	).Text(nil, nil), "\n")
	assert.Contains(t, lines[3], "+2.50%")
	assert.Regexp(t, `- +- .*diverged, 20 skipped`, lines[4])
}

func TestAnEmulatedTimeGetsNoSpeedup(t *testing.T) {
	c := against(finished("bf16", 1, 2), finished("fp8", 1, 2), finished("fp4", 1, 2))
	c.Runs[0].MsPerStep, c.Runs[1].MsPerStep, c.Runs[2].MsPerStep, c.Runs[2].Emulated = 3, 2, 6, true
	speedups := func() (cells []string) {
		for _, row := range summaryTable(c.Summaries()).Rows {
			cells = append(cells, row[8])
		}
		return cells
	}
	assert.Equal(t, []string{"1.00x", "1.50x", "emulated"}, speedups())
	assert.Equal(t, Number(0.5), c.Summaries()[2].Speedup, "the JSON field")
	c.Baseline = "fp4"
	assert.Equal(t, []string{"baseline emulated", "baseline emulated", "emulated"}, speedups())
}

func TestSmoothLeavesOutSkippedSteps(t *testing.T) {
	assert.Equal(t, plotter.XYs{{X: 1, Y: 8}, {X: 2, Y: 6}, {X: 4, Y: 1.5}, {X: 5, Y: 1.5}}, smooth([]float64{8, 4, math.NaN(), 2, 1}, 2))
}

func TestUsersTextStaysText(t *testing.T) {
	c := against(withHistory(2, finished("bf16", 1, 2), finished(`@a,"b".json`, 1, 1.5))...)
	c.Title = "<script>"
	_, svg, err := c.Plot()
	require.NoError(t, err)
	assert.Contains(t, string(svg), "&lt;script&gt;")
	text, err := c.CSV()
	require.NoError(t, err)
	rows, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
	require.NoError(t, err)
	assert.Equal(t, []string{`'@a,"b".json`, "gap_percent", "-25"}, []string{rows[2][0], rows[0][8], rows[2][8]})
}
