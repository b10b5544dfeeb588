package report

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"strings"
)

// CSV has a row for each recipe, with the columns named as in JSON. A missing figure is an empty cell.
func (c Comparison) CSV() ([]byte, error) {
	rows := [][]string{{
		"recipe", "baseline", "optimizer", "seeds", "finished", "diverged", "val_loss", "seed_spread_percent", "gap_percent", "gap_spread_percent",
		"gap_low_percent", "gap_high_percent", "ms_per_step", "speedup", "peak_gib", "emulated", "verdict", "finding", "warnings",
	}}
	warnings := c.Warnings()
	for _, s := range c.Summaries() {
		row := []string{textCell(s.Recipe), textCell(c.Baseline), textCell(s.Optimizer), fmt.Sprint(s.Seeds), fmt.Sprint(s.Finished), fmt.Sprint(s.Diverged)}
		if !s.timesCompare {
			s.Speedup = Missing()
		}
		for _, figure := range []Number{s.ValLoss, s.SeedSpread, s.Gap, s.GapSpread, s.GapLow, s.GapHigh, s.MsPerStep, s.Speedup, s.PeakGiB} {
			if row = append(row, ""); figure.known() {
				row[len(row)-1] = fmt.Sprint(float64(figure))
			}
		}
		var kinds []string
		for _, w := range warnings {
			if w.Recipe == "" || w.Recipe == s.Recipe {
				kinds = append(kinds, w.Kind)
			}
		}
		rows = append(rows, append(row, fmt.Sprint(s.Emulated), string(s.Verdict), textCell(s.Finding), strings.Join(kinds, " ")))
	}
	var text bytes.Buffer
	err := csv.NewWriter(&text).WriteAll(rows)
	return text.Bytes(), err
}

// textCell puts an apostrophe before what a spreadsheet would run as a formula, such as @FILE.json.
func textCell(text string) string {
	if text = printable(text); strings.IndexAny(strings.TrimSpace(text), "=+-@") == 0 {
		return "'" + text
	}
	return text
}
