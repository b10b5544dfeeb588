package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
)

// The page's charts give every position in percent of the drawing. So they stretch to
// any screen, while their text and strokes keep their size.

// scale is an axis with round ticks.
type scale struct{ low, high, stride float64 }

type tick struct{ At, Label string }

// newScale spans the values, with two to five strides of 1, 2 or 5 times a power of ten.
func newScale(values []float64) scale {
	low, high := math.Inf(1), math.Inf(-1)
	for _, value := range values {
		if Number(value).known() {
			low, high = min(low, value), max(high, value)
		}
	}
	if low > high {
		low, high = 0, 0
	}
	if size := max(math.Abs(low), math.Abs(high)); high-low <= 1e-9*size {
		room := max(1, size/10)
		low, high = low-room, high+room
	}
	least := (high - low) / 5
	power := math.Pow(10, math.Floor(math.Log10(least)))
	stride := 10 * power
	for _, factor := range []float64{5, 2, 1} {
		if factor*power >= least {
			stride = factor * power
		}
	}
	return scale{low, high, stride}
}

// padded keeps the extremes off the edges.
func (s scale) padded() scale {
	room := (s.high - s.low) / 20
	return scale{s.low - room, s.high + room, s.stride}
}

// upward turns the scale over, as SVG counts from the top.
func (s scale) upward() scale { return scale{s.high, s.low, s.stride} }

// place returns a position in percent. One far off the drawing is brought nearer, to stay printable.
func (s scale) place(value float64) float64 {
	return min(max(100*(value-s.low)/(s.high-s.low), -1e4), 1e4)
}

func (s scale) at(value float64) string { return fmt.Sprintf("%.2f%%", s.place(value)) }

// marks are the round values on the axis.
func (s scale) marks() (marks []plot.Tick) {
	for n := int64(math.Ceil(min(s.low, s.high) / s.stride)); float64(n)*s.stride <= max(s.low, s.high); n++ {
		value := float64(n) * s.stride
		marks = append(marks, plot.Tick{Value: value, Label: strconv.FormatFloat(value, 'g', 6, 64)})
	}
	return marks
}

func (s scale) ticks() (ticks []tick) {
	for _, mark := range s.marks() {
		ticks = append(ticks, tick{At: s.at(mark.Value), Label: mark.Label})
	}
	return ticks
}

// pen is a recipe's look: a class of page.css for the colour, and the plot's dashes.
type pen struct{ Recipe, Class, Dashes string }

func (p palette) pen(recipe string) pen {
	if recipe == p.baseline {
		return pen{Recipe: recipe, Class: "baseline", Dashes: "none"}
	}
	n := p.number(recipe)
	var lengths []string
	for _, length := range dashes[n%len(dashes)] {
		lengths = append(lengths, fmt.Sprint(1.5*float64(length)))
	}
	return pen{Recipe: recipe, Class: fmt.Sprint("colour-", n%len(colours)), Dashes: strings.Join(lengths, " ")}
}

// lineChart has a curve for each run, over the steps.
type lineChart struct {
	Title, Caption, XLabel string
	X, Y                   []tick
	// Zero is where the line of no gap lies, if the chart has one.
	Zero   string
	Curves []curve
	Legend []pen
}

type curve struct {
	pen
	Seed   uint64
	Points string
}

// newLineChart returns nil if no run has a point. Runs that diverged set the scale
// only if there are no others, which they would flatten.
func (c Comparison) newLineChart(chart lineChart, withZero bool, pointsOf func(Run) plotter.XYs) *lineChart {
	runs, pens := c.Runs, c.palette()
	points := make([]plotter.XYs, len(runs))
	var sound, all []float64
	for i, run := range runs {
		points[i] = pointsOf(run)
		for _, point := range points[i] {
			if all = append(all, point.Y); run.Status != Diverged {
				sound = append(sound, point.Y)
			}
		}
	}
	if len(all) == 0 {
		return nil
	}
	if len(sound) == 0 {
		sound = all
	}
	if withZero {
		sound = append(sound, 0)
	}
	x, y := newScale([]float64{0, float64(timelineOf(runs).steps)}), newScale(sound).padded().upward()
	x.stride = max(1, x.stride)
	if chart.X, chart.Y = x.ticks(), y.ticks(); withZero {
		chart.Zero = y.at(0)
	}
	var drawn []Run
	for i, run := range runs {
		if len(points[i]) > 0 {
			drawn = append(drawn, run)
			chart.Curves = append(chart.Curves, curve{pens.pen(run.Recipe), run.Seed, polyline(points[i], x, y)})
		}
	}
	for _, recipe := range Recipes(drawn) {
		chart.Legend = append(chart.Legend, pens.pen(recipe))
	}
	return &chart
}

// polyline draws a lone point as a short stroke, since it would else be invisible.
func polyline(points plotter.XYs, x, y scale) string {
	var text strings.Builder
	if len(points) == 1 {
		fmt.Fprintf(&text, "%.2f,%.2f ", x.place(points[0].X)-1, y.place(points[0].Y))
	}
	for _, point := range points {
		fmt.Fprintf(&text, "%.2f,%.2f ", x.place(point.X), y.place(point.Y))
	}
	return text.String()
}

// gapChart has a row for each recipe's final gap, over a band of the baseline's seed spread.
type gapChart struct {
	X    []tick
	Zero string
	Band *span
	Rows []gapRow
}

type span struct{ From, To string }

type gapRow struct {
	pen
	Note, Mean string
	Seeds      []string
	Interval   *span
}

// newGapChart returns nil if no recipe has a gap.
func (c Comparison) newGapChart(summaries []Summary) *gapChart {
	spread, pens := c.summarize(c.Baseline).SeedSpread, c.palette()
	values := []float64{0, float64(spread), float64(-spread)}
	for _, s := range summaries {
		values = append(append(values, s.Gaps...), float64(s.GapLow), float64(s.GapHigh))
	}
	x := newScale(values).padded()
	spanOf := func(from, to Number) *span {
		if !from.known() {
			return nil
		}
		return &span{x.at(float64(from)), x.at(float64(to))}
	}
	chart := gapChart{X: x.ticks(), Zero: x.at(0), Band: spanOf(-spread, spread)}
	for _, s := range summaries {
		if len(s.Gaps) == 0 {
			continue
		}
		row := gapRow{pen: pens.pen(s.Recipe), Note: s.Gap.text("%+.3f%%"), Mean: x.at(float64(s.Gap)), Interval: spanOf(s.GapLow, s.GapHigh)}
		if s.Diverged > 0 {
			row.Note += fmt.Sprintf(", without %s that diverged", seedCount(s.Diverged))
		}
		for _, gap := range s.Gaps {
			row.Seeds = append(row.Seeds, x.at(gap))
		}
		chart.Rows = append(chart.Rows, row)
	}
	if chart.Rows == nil {
		return nil
	}
	return &chart
}
