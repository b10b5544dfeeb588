package report

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/octocoral-ml/octocoral/autograd"
)

// NewTable returns a writer that aligns the cells between tabs when it is flushed.
func NewTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

// WriteRuns prints a row for each run. The gap is that of its validation loss to the
// baseline's, for the same seed.
func WriteRuns(out io.Writer, runs []Run) error {
	table := NewTable(out)
	fmt.Fprintf(table, "recipe\toptimizer\tseed\tsteps\tfirst loss\tlast loss\tval loss\tvs %s\tms/step\tpeak GiB\tstatus\n", Baseline)
	for _, r := range runs {
		gap := Missing()
		if baseline, ok := baselineOf(runs, r); ok {
			gap = 100 * (r.ValLoss/baseline.ValLoss - 1)
		}
		status := string(r.Status)
		if r.Skipped > 0 {
			status += fmt.Sprintf(", %d skipped", r.Skipped)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", r.Recipe, r.Optimizer, r.Seed, r.Steps,
			r.FirstLoss.text("%.4f"), r.Loss.text("%.4f"), r.ValLoss.text("%.4f"), gap.text("%+.2f%%"),
			r.MsPerStep.text("%.2f"), r.PeakGiB.text("%.3f"), status)
	}
	return table.Flush()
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
