package report

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"regexp"
	"slices"
	"strings"

	"gonum.org/v1/plot/plotter"
)

//go:embed page.html page.css layers.html layers.css
var pageSources embed.FS

// pageView is what page.html reads. Each section of the page has a field, and is left out if that is nil.
type pageView struct {
	Comparison
	IntervalName           string
	Summaries              []Summary
	GEMMs                  []Fact
	SummaryTable, RunTable table
	Gaps                   *gapChart
	Curves                 []*lineChart
	Layers                 *layersView
}

// Page returns the whole report as HTML that needs no other file, no network and no script.
func (c Comparison) Page() ([]byte, error) {
	layout, err := template.ParseFS(pageSources, "page.html", "page.css", "layers.html", "layers.css")
	if err != nil {
		return nil, err
	}
	summaries := c.Summaries()
	var html bytes.Buffer
	err = layout.Execute(&html, pageView{
		Comparison: c, IntervalName: intervalName, Summaries: summaries, GEMMs: c.gemms(), SummaryTable: summaryTable(summaries), RunTable: c.runTable(),
		Gaps: c.newGapChart(summaries), Curves: c.curveCharts(), Layers: newLayersView(c.Runs),
	})
	return []byte(printable(html.String())), err
}

// gemms has a line for each recipe, or several if its hardware changed.
func (c Comparison) gemms() (facts []Fact) {
	for _, run := range c.Runs {
		if fact := (Fact{"GEMMs of " + run.Recipe, run.GEMMs}); run.GEMMs != "" && !slices.Contains(facts, fact) {
			facts = append(facts, fact)
		}
	}
	return facts
}

func (c Comparison) curveCharts() []*lineChart {
	t := timelineOf(c.Runs)
	gaps := lineChart{
		Title: "Gap during training", XLabel: t.label(),
		Caption: fmt.Sprintf("Each run's training loss, in percent above that of %s on the same batches. A line for each seed.", c.Baseline),
	}
	losses := lineChart{Title: "Training loss", XLabel: t.label(), Caption: "In nats. A line for each seed."}
	validation := lineChart{Title: "Validation loss", XLabel: "step", Caption: losses.Caption}
	return []*lineChart{
		c.newLineChart(gaps, true, func(run Run) plotter.XYs {
			baseline, _ := c.baselineOf(run) // without one, there are no steps in common
			return t.gaps(run, baseline)
		}),
		c.newLineChart(losses, false, t.losses),
		c.newLineChart(validation, false, validationCurve),
	}
}

// validationCurve is empty for a run that was validated only once, which the tables show.
func validationCurve(run Run) (points plotter.XYs) {
	for _, line := range run.History {
		if line.ValLoss != nil && line.ValLoss.known() {
			points = append(points, plotter.XY{X: float64(line.Step), Y: float64(*line.ValLoss)})
		}
	}
	if len(points) < 2 {
		return nil
	}
	return points
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-][\w@%+=:,./-]*$`)

// ShellLine quotes words so that a POSIX shell reads them back.
func ShellLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
