package report

import (
	"fmt"
	"slices"

	"gonum.org/v1/plot/plotter"
)

// timeline is the axis of steps that a set of runs share, and how their curves are smoothed.
type timeline struct{ steps, window int }

func timelineOf(runs []Run) timeline {
	steps := 1
	for _, run := range runs {
		steps = max(steps, len(run.History))
	}
	return timeline{steps: steps, window: max(1, steps/20)}
}

func (t timeline) label() string {
	if t.window == 1 {
		return "step"
	}
	return fmt.Sprintf("step (each point is a mean over up to %d steps around it)", t.window/2*2+1)
}

func (t timeline) losses(run Run) plotter.XYs {
	losses := make([]float64, len(run.History))
	for i, line := range run.History {
		losses[i] = float64(line.Loss)
	}
	return smooth(losses, t.window)
}

// gaps is in percent. Both runs saw the same batches, so the batches' own noise cancels.
func (t timeline) gaps(run, baseline Run) plotter.XYs {
	gaps := make([]float64, min(len(run.History), len(baseline.History)))
	for i := range gaps {
		gaps[i] = float64(percentAbove(run.History[i].Loss, baseline.History[i].Loss))
	}
	return smooth(gaps, t.window)
}

// styleNumber counts the recipes before this one, but for the baseline, which has a style of its own.
func styleNumber(recipes []string, recipe string) int {
	n := slices.Index(recipes, recipe)
	if slices.Contains(recipes[:n], Baseline) {
		n--
	}
	return n
}

// smooth returns a few hundred points of a centred running mean, without the skipped
// steps. The window narrows at the start, where the loss falls too fast to average.
func smooth(values []float64, window int) plotter.XYs {
	var points plotter.XYs
	for i := 0; i < len(values); i += 1 + len(values)/400 {
		reach := min(window/2, i)
		sum, count := 0.0, 0.0
		for _, value := range values[i-reach : min(i+reach+1, len(values))] {
			if Number(value).known() {
				sum, count = sum+value, count+1
			}
		}
		if Number(values[i]).known() {
			points = append(points, plotter.XY{X: float64(i + 1), Y: sum / count})
		}
	}
	return points
}
