package report

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"
)

// Baseline is the recipe that the others are measured against.
const Baseline = "bf16"

// Number is a figure that may be missing, as NaN. JSON has no NaN, so there it is null.
type Number float64

// Missing returns the Number that stands for no figure.
func Missing() Number { return Number(math.NaN()) }

func (n Number) known() bool { return !math.IsNaN(float64(n)) && !math.IsInf(float64(n), 0) }

// MarshalJSON writes every digit that is needed to read the same number back.
func (n Number) MarshalJSON() ([]byte, error) {
	if !n.known() {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

func (n Number) text(format string) string {
	if !n.known() {
		return "-"
	}
	return fmt.Sprintf(format, float64(n))
}

// Status is how a run ended.
type Status string

// The ways in which a run ends.
const (
	Finished    Status = "finished"
	Diverged    Status = "diverged"
	Interrupted Status = "interrupted"
	// Stopped is at a step that was chosen beforehand.
	Stopped Status = "stopped"
)

// Run is the outcome of training one recipe from one seed.
type Run struct {
	Recipe    string `json:"recipe"`
	Optimizer string `json:"optimizer"`
	Seed      uint64 `json:"seed"`
	Status    Status `json:"status"`
	// Error says why a run diverged.
	Error string `json:"error,omitempty"`
	// Steps counts those that were run, of which Skipped changed nothing.
	Steps   int `json:"steps"`
	Skipped int `json:"skipped"`
	// FirstLoss and Loss are the first and the last step's. ValLoss follows the last.
	FirstLoss Number `json:"first_loss"`
	Loss      Number `json:"loss"`
	ValLoss   Number `json:"val_loss"`
	// FirstValLoss is a loaded model's, before the first step.
	FirstValLoss Number `json:"first_val_loss"`
	MsPerStep    Number `json:"ms_per_step"`
	PeakGiB      Number `json:"peak_gib"`
	// SentBytes is what each rank sent the others, in this process's steps.
	SentBytes int64 `json:"sent_bytes"`
	// History has a line for each step.
	History []Metrics `json:"-"`
	// Casts are in order of step, and within a step, of the layers. Without telemetry there are none.
	Casts []Cast `json:"-"`
}

// baselineOf returns the baseline that started from the same weights as run, and saw
// the same batches.
func baselineOf(runs []Run, run Run) (Run, bool) {
	i := slices.IndexFunc(runs, func(r Run) bool { return r.Recipe == Baseline && r.Seed == run.Seed })
	if i < 0 || run.Recipe == Baseline {
		return Run{}, false
	}
	return runs[i], true
}

// gapOf compares a run's last validation with its baseline's, if both finished.
func gapOf(runs []Run, run Run) Number {
	baseline, ok := baselineOf(runs, run)
	if !ok || run.Status != Finished || baseline.Status != Finished {
		return Missing()
	}
	return percentAbove(run.ValLoss, baseline.ValLoss)
}

func percentAbove(loss, baseline Number) Number { return 100 * (loss/baseline - 1) }

// MedianMs returns the median of some durations, in milliseconds.
func MedianMs(times []time.Duration) Number { return median(times) / Number(time.Millisecond) }

func median[T time.Duration | float64](values []T) Number {
	if len(values) == 0 {
		return Missing()
	}
	sorted := slices.Sorted(slices.Values(values))
	return Number(sorted[(len(sorted)-1)/2]+sorted[len(sorted)/2]) / 2
}

// GiB converts bytes.
func GiB(bytes int64) Number { return Number(bytes) / (1 << 30) }
