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
		steps = max(steps, run.Steps)
	}
	return timeline{steps: steps, window: max(1, steps/20)}
}

func (t timeline) label() string {
	if t.window == 1 {
		return "step"
	}
	return fmt.Sprintf("step (each point is a mean over up to %d steps around it)", t.window/2*2+1)
}

// everyLoss returns nil for a run that has only its Curve.
func everyLoss(run Run) (losses []Number) {
	if len(run.History) == run.Steps {
		for _, line := range run.History {
			losses = append(losses, line.Loss)
		}
	}
	return losses
}

func (t timeline) losses(run Run) plotter.XYs {
	if losses := everyLoss(run); losses != nil {
		return smooth(losses, t.window)
	}
	return stretched(t, run.Curve, run.Steps)
}

// gaps is in percent. Both runs saw the same batches, so the batches' own noise cancels.
func (t timeline) gaps(run, baseline Run) plotter.XYs {
	if gaps := gapsOf(everyLoss(run), everyLoss(baseline)); len(gaps) > 0 || run.Steps != baseline.Steps {
		return smooth(gaps, t.window)
	}
	return stretched(t, gapsOf(run.Curve, baseline.Curve), run.Steps)
}

func gapsOf(losses, baseline []Number) []float64 {
	gaps := make([]float64, min(len(losses), len(baseline)))
	for i := range gaps {
		gaps[i] = float64(percentAbove(losses[i], baseline[i]))
	}
	return gaps
}

// stretched is smooth for values that are each a mean over an equal part of the steps.
func stretched[T ~float64](t timeline, values []T, steps int) plotter.XYs {
	stride := float64(steps) / float64(max(1, len(values)))
	points := smooth(values, int(float64(t.window)/max(1, stride)))
	for i := range points {
		points[i].X = (points[i].X-0.5)*stride + 0.5
	}
	return points
}

// palette gives each recipe its style.
type palette struct {
	recipes  []string
	baseline string
}

func (c Comparison) palette() palette { return palette{Recipes(c.Runs), c.Baseline} }

// number counts the recipes before this one, but for the baseline, which has a style of its own.
func (p palette) number(recipe string) int {
	n := slices.Index(p.recipes, recipe)
	if slices.Contains(p.recipes[:n], p.baseline) {
		n--
	}
	return n
}

// smooth returns a few hundred points of a centred running mean, without the skipped
// steps. The window narrows at the start, where the loss falls too fast to average.
func smooth[T ~float64](values []T, window int) plotter.XYs {
	var points plotter.XYs
	for i := 0; i < len(values); i += 1 + len(values)/400 {
		reach := min(window/2, i)
		sum, count := 0.0, 0.0
		for _, value := range values[i-reach : min(i+reach+1, len(values))] {
			if Number(value).known() {
				sum, count = sum+float64(value), count+1
			}
		}
		if Number(values[i]).known() {
			points = append(points, plotter.XY{X: float64(i + 1), Y: sum / count})
		}
	}
	return points
}
