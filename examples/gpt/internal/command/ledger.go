package command

import (
	"fmt"
	"io"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/study"
)

// ledgerLine is one purpose's share of a device's memory.
type ledgerLine struct {
	Name         string       `json:"name"`
	Bytes        int64        `json:"bytes"`
	PerParameter study.Number `json:"bytes_per_parameter"`
}

// ledgerOf itemizes a device's memory. "state" is the sum of the three lines above it,
// which is what an optimizer level sets; "total" adds all the lines below it.
func ledgerOf(memory autograd.Ledger, parameters int) []ledgerLine {
	line := func(name string, bytes int64) ledgerLine {
		return ledgerLine{Name: name, Bytes: bytes, PerParameter: study.Number(bytes) / study.Number(parameters)}
	}
	return []ledgerLine{
		line("weights", memory.Weights), line("gradients", memory.Gradients), line("moments", memory.Moments),
		line("state", memory.Weights+memory.Gradients+memory.Moments),
		line("scales", memory.Scales), line("copies", memory.Copies),
		line("activations", memory.Activations), line("workspace", memory.Workspace),
		line("total", memory.Total),
	}
}

// writeLedger prints the lines as a table.
func writeLedger(out io.Writer, lines []ledgerLine) error {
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

func gib(bytes int64) float64 { return float64(bytes) / (1 << 30) }
