package report

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// table is the same cells for the terminal and for the page.
type table struct {
	Head []string
	Rows [][]string
}

func (t table) String() string {
	var text strings.Builder
	aligned := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{t.Head}, t.Rows...) {
		fmt.Fprintln(aligned, strings.Join(row, "\t"))
	}
	_ = aligned.Flush() // a Builder takes all
	return text.String()
}

// Text is the report for a terminal: a row for each run, and then any summaries and warnings.
func (c Comparison) Text(summaries []Summary, warnings []Warning) string {
	var text strings.Builder
	text.WriteString(c.runTable().String())
	if summaries != nil {
		fmt.Fprintf(&text, "\n%s\n", summaryTable(summaries))
	}
	for _, s := range summaries {
		fmt.Fprintf(&text, "%s: %s\n", s.Recipe, s.Finding)
	}
	for _, r := range c.Runs {
		if r.FirstValLoss.known() && r.ValLoss.known() {
			fmt.Fprintf(&text, "\n%s, seed %d: tuning took the validation loss from %.4f to %.4f.", r.Recipe, r.Seed, r.FirstValLoss, r.ValLoss)
		}
	}
	if c.Entropy > 0 {
		fmt.Fprintf(&text, "\nThe unigram entropy is %.4f: a model that ignores its input does no better.", c.Entropy)
	}
	for _, w := range warnings {
		fmt.Fprintf(&text, "\nwarning: %s", w.Text)
	}
	return printable(strings.TrimRight(text.String(), "\n")) + "\n"
}

// runTable has each run's gap to the baseline's run of the same seed.
func (c Comparison) runTable() table {
	t := table{Head: []string{"recipe", "optimizer", "seed", "steps", "first loss", "last loss", "val loss", "vs " + c.Baseline, "ms/step", "peak GiB", "status"}}
	for _, r := range c.Runs {
		status := string(r.Status)
		if r.Skipped > 0 {
			status += fmt.Sprintf(", %d skipped", r.Skipped)
		}
		time := r.MsPerStep.text("%.2f")
		if r.Emulated {
			time += " (emulated)"
		}
		t.Rows = append(t.Rows, []string{
			r.Recipe, r.Optimizer, fmt.Sprint(r.Seed), fmt.Sprint(r.Steps),
			r.FirstLoss.text("%.4f"), r.Loss.text("%.4f"), r.ValLoss.text("%.4f"), c.gapOf(r).text("%+.2f%%"),
			time, r.PeakGiB.text("%.3f"), status,
		})
	}
	return t
}

func summaryTable(summaries []Summary) table {
	t := table{Head: []string{"recipe", "finished", "val loss", "seed spread", "gap", "gap spread", intervalName, "ms/step", "speedup", "peak GiB"}}
	for _, s := range summaries {
		t.Rows = append(t.Rows, []string{
			s.Recipe, fmt.Sprintf("%d of %d", s.Finished, s.Seeds), s.ValLoss.text("%.4f"), s.SeedSpread.text("%.3f%%"),
			s.Gap.text("%+.3f%%"), s.GapSpread.text("%.3f%%"), s.interval(),
			s.MsPerStep.text("%.2f"), s.speedup(), s.PeakGiB.text("%.3f"),
		})
	}
	return t
}

// speedup gives no ratio of times that are those of an emulation.
func (s Summary) speedup() string {
	switch {
	case s.Emulated:
		return "emulated"
	case !s.timesCompare:
		return "baseline emulated"
	}
	return s.Speedup.text("%.2fx")
}
