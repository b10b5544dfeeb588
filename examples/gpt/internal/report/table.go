package report

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/octocoral-ml/octocoral/autograd"
)

// NewTable returns a writer that aligns the cells between tabs when it is flushed.
func NewTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

// table is the same cells for the terminal and for the page.
type table struct {
	Head []string
	Rows [][]string
}

func (t table) write(out io.Writer) error {
	aligned := NewTable(out)
	for _, row := range append([][]string{t.Head}, t.Rows...) {
		fmt.Fprintln(aligned, strings.Join(row, "\t"))
	}
	return aligned.Flush()
}

// WriteRuns prints a row for each run. The gap is that of its validation loss to the
// baseline's, for the same seed.
func WriteRuns(out io.Writer, runs []Run) error { return runTable(runs).write(out) }

func runTable(runs []Run) table {
	t := table{Head: []string{"recipe", "optimizer", "seed", "steps", "first loss", "last loss", "val loss", "vs " + Baseline, "ms/step", "peak GiB", "status"}}
	for _, r := range runs {
		status := string(r.Status)
		if r.Skipped > 0 {
			status += fmt.Sprintf(", %d skipped", r.Skipped)
		}
		t.Rows = append(t.Rows, []string{
			r.Recipe, r.Optimizer, fmt.Sprint(r.Seed), fmt.Sprint(r.Steps),
			r.FirstLoss.text("%.4f"), r.Loss.text("%.4f"), r.ValLoss.text("%.4f"), gapOf(runs, r).text("%+.2f%%"),
			r.MsPerStep.text("%.2f"), r.PeakGiB.text("%.3f"), status,
		})
	}
	return t
}

// WriteGains prints what each run of a loaded model did to its validation loss.
func WriteGains(out io.Writer, runs []Run) error {
	var text strings.Builder
	for _, r := range runs {
		if r.FirstValLoss.known() && r.ValLoss.known() {
			fmt.Fprintf(&text, "\n%s, seed %d: tuning took the validation loss from %.4f to %.4f.", r.Recipe, r.Seed, r.FirstValLoss, r.ValLoss)
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}

// WriteSummaries prints a row for each recipe, and then what each row means, after blank lines.
func WriteSummaries(out io.Writer, summaries []Summary) error {
	fmt.Fprintln(out)
	if err := summaryTable(summaries).write(out); err != nil {
		return err
	}
	findings := "\n"
	for _, s := range summaries {
		findings += fmt.Sprintf("%s: %s\n", s.Recipe, s.Finding)
	}
	_, err := io.WriteString(out, findings)
	return err
}

func summaryTable(summaries []Summary) table {
	t := table{Head: []string{"recipe", "finished", "val loss", "seed spread", "gap", "gap spread", intervalName, "ms/step", "speedup", "peak GiB"}}
	for _, s := range summaries {
		t.Rows = append(t.Rows, []string{
			s.Recipe, fmt.Sprintf("%d of %d", s.Finished, s.Seeds), s.ValLoss.text("%.4f"), s.SeedSpread.text("%.3f%%"),
			s.Gap.text("%+.3f%%"), s.GapSpread.text("%.3f%%"), s.interval(),
			s.MsPerStep.text("%.2f"), s.Speedup.text("%.2fx"), s.PeakGiB.text("%.3f"),
		})
	}
	return t
}

// LedgerLine is one purpose's share of a device's memory.
type LedgerLine struct {
	Name         string `json:"name"`
	Bytes        int64  `json:"bytes"`
	PerParameter Number `json:"bytes_per_parameter"`
}

// Ledger itemizes a device's memory. "state" is the sum of the three lines above it,
// which is what an optimizer level sets; "total" adds all the lines below it.
func Ledger(memory autograd.Ledger, parameters int) []LedgerLine {
	line := func(name string, bytes int64) LedgerLine {
		return LedgerLine{Name: name, Bytes: bytes, PerParameter: Number(bytes) / Number(parameters)}
	}
	return []LedgerLine{
		line("weights", memory.Weights), line("gradients", memory.Gradients), line("moments", memory.Moments),
		line("state", memory.Weights+memory.Gradients+memory.Moments),
		line("scales", memory.Scales), line("copies", memory.Copies),
		line("activations", memory.Activations), line("workspace", memory.Workspace),
		line("total", memory.Total),
	}
}

// WriteLedger prints the lines as a table.
func WriteLedger(out io.Writer, lines []LedgerLine) error {
	labels := map[string]string{"state": "= optimizer state", "copies": "cast copies", "total": "= total"}
	fmt.Fprintf(out, "%-18s %14s %12s\n", "memory", "bytes", "a parameter")
	for _, line := range lines {
		label, ok := labels[line.Name]
		if !ok {
			label = line.Name
		}
		if _, err := fmt.Fprintf(out, "%-18s %14d %12.2f\n", label, line.Bytes, line.PerParameter); err != nil {
			return err
		}
	}
	return nil
}
