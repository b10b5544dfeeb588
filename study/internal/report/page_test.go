package report

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// withHistory gives each run a loss that falls to its validation loss, or that blows up if it diverged.
func withHistory(steps int, runs ...Run) []Run {
	for i, run := range runs {
		runs[i].Steps = steps
		for step := 1; step <= steps; step++ {
			loss := run.ValLoss + Number(steps-step)/Number(steps)
			if run.Status == Diverged {
				loss = Number(math.Pow(10, float64(step)))
			}
			runs[i].History = append(runs[i].History, Metrics{Step: step, Loss: loss, ValLoss: &loss})
		}
	}
	return runs
}

func render(t *testing.T, c Comparison) string {
	html, err := c.Page()
	require.NoError(t, err)
	return string(html)
}

func TestAPageShowsOnlyWhatThereIs(t *testing.T) {
	for name, c := range map[string]struct {
		runs         []Run
		curves, rows int
	}{
		"a pair":           {withHistory(9, finished("bf16", 1, 2), finished("fp8", 1, 2.1)), 5, 1},
		"one step, no gap": {withHistory(1, finished("bf16", 1, 2), finished("fp8", 1, 2)), 3, 1},
		"no baseline":      {withHistory(9, finished("fp8", 1, 2)), 2, 0},
		"only divergence":  {withHistory(30, seeds("bf16", Missing())...), 2, 0},
		"no finite loss":   {withHistory(3, finished("bf16", 1, Missing())), 0, 0},
	} {
		html := render(t, against(c.runs...))
		assert.Equal(t, c.curves, strings.Count(html, "<polyline"), name)
		assert.Equal(t, c.rows, strings.Count(html, `<svg class="row`), name)
		assert.NotRegexp(t, `NaN|Inf|ZgotmplZ|%!`, html, name)
	}
}

func TestADivergedRunDoesNotFlattenTheOthers(t *testing.T) {
	runs := withHistory(20, seeds("bf16", 2, Missing())...)
	chart := against(runs...).newLineChart(lineChart{}, false, timelineOf(runs).losses)
	assert.Equal(t, "2", chart.Y[0].Label)
	assert.Equal(t, "2.8", chart.Y[len(chart.Y)-1].Label)
	// The loss starts at the top left, and ends at the bottom right.
	assert.Regexp(t, `^5.00,4.55 .* 100.00,95.45 $`, chart.Curves[0].Points)
}

func TestTheGapsAxisIncludesZero(t *testing.T) {
	c := against(withHistory(40, finished("bf16", 1, 200), finished("fp4", 1, 210))...)
	assert.Equal(t, "0", c.curveCharts()[0].Y[0].Label)
	assert.Equal(t, "0", c.newGapChart(c.Summaries()).X[0].Label)
	axis := c.newFigure().panels[1][0].Y
	assert.Negative(t, axis.Min)
	assert.Greater(t, axis.Max, 4.9)
}

func TestTicksAreFewAndWhereTheirLabelsSay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := math.Pow(10, float64(rapid.IntRange(-9, 30).Draw(t, "exponent")))
		value := func(name string) float64 { return size * float64(rapid.IntRange(-9999, 9999).Draw(t, name)) }
		s := newScale([]float64{value("a"), math.NaN(), value("b")}).padded()
		ticks := s.ticks()
		require.True(t, len(ticks) >= 2 && len(ticks) <= 6, ticks)
		for _, tick := range ticks {
			labelled, err := strconv.ParseFloat(tick.Label, 64)
			require.NoError(t, err)
			at, err := strconv.ParseFloat(strings.TrimSuffix(tick.At, "%"), 64)
			require.NoError(t, err)
			require.InDelta(t, s.place(labelled), at, 0.01)
		}
	})
}

func TestShellLine(t *testing.T) {
	assert.Equal(t, `gpt --recipes=bf16,fp4:k=2 'my books/*.txt' 'it'\''s' '' '~' '$HOME'`,
		ShellLine([]string{"gpt", "--recipes=bf16,fp4:k=2", "my books/*.txt", "it's", "", "~", "$HOME"}))
}
