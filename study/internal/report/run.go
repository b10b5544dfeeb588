package report

import (
	"encoding/json"
	"fmt"
	"strconv"
)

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
	// Solver and Rate, which is the peak, are left out where they are not known.
	Solver string  `json:"solver,omitempty"`
	Rate   float64 `json:"lr,omitempty"`
	Seed   uint64  `json:"seed"`
	Status Status  `json:"status"`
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
	// SentBytes is what each rank sent the others.
	SentBytes int64 `json:"sent_bytes"`
	// DeviceModel is the hardware of the last step.
	DeviceModel string `json:"device_model"`
	// Emulated says that some product was multiplied in a wider format than its recipe's. GEMMs says which.
	Emulated bool   `json:"emulated"`
	GEMMs    string `json:"gemms"`
	// History has a line for each step, where the study's folder still has them.
	History []Metrics `json:"-"`
	// Curve is the mean training loss in each of up to 100 equal parts of the run.
	Curve []Number `json:"-"`
	// Casts are in order of step, and within a step, of the layers. Without telemetry there are none.
	Casts []Cast `json:"-"`
}

// Metrics is a line of metrics.jsonl. It has no timing, so one seed gives one file.
type Metrics struct {
	Recipe   string `json:"recipe"`
	Seed     uint64 `json:"seed"`
	Step     int    `json:"step"`
	Loss     Number `json:"loss"`
	Rate     Number `json:"lr"`
	GradNorm Number `json:"grad_norm"`
	// ValLoss is there only for a step that validation followed.
	ValLoss *Number `json:"val_loss,omitempty"`
}

// UnmarshalJSON tells a validation loss of null, which met a NaN, from none.
func (m *Metrics) UnmarshalJSON(text []byte) error {
	type plain Metrics
	line := struct {
		*plain
		ValLoss json.RawMessage `json:"val_loss"`
	}{plain: (*plain)(m)}
	if err := json.Unmarshal(text, &line); err != nil || line.ValLoss == nil {
		return err
	}
	m.ValLoss = new(Number)
	return m.ValLoss.UnmarshalJSON(line.ValLoss)
}

// AddStep appends a step to a run's history, and brings its figures up to that step.
func AddStep(run *Run, line Metrics) {
	line.Recipe, line.Seed = run.Recipe, run.Seed
	run.Steps, run.Loss, run.ValLoss = line.Step, line.Loss, Missing()
	if line.ValLoss != nil {
		run.ValLoss = *line.ValLoss
	}
	if run.History = append(run.History, line); line.Step == 1 {
		run.FirstLoss = line.Loss
	}
	if !line.Loss.known() {
		run.Skipped++
	}
}

// NewRun returns a run before its first step.
func NewRun(recipe string, seed uint64) Run {
	none := Missing()
	return Run{Recipe: recipe, Seed: seed, Status: Finished, FirstLoss: none, Loss: none, ValLoss: none, FirstValLoss: none, MsPerStep: none, PeakGiB: none}
}

// CurvePoints is the most that a run's Curve has.
const CurvePoints = 100

// CurveOf returns the Curve of a history. Seven digits are all that a float32 loss has.
func CurveOf(history []Metrics) []Number {
	curve := make([]Number, min(len(history), CurvePoints))
	for i := range curve {
		var sum, count Number
		for _, line := range history[i*len(history)/len(curve) : (i+1)*len(history)/len(curve)] {
			if line.Loss.known() {
				sum, count = sum+line.Loss, count+1
			}
		}
		mean, _ := strconv.ParseFloat(fmt.Sprintf("%.7g", sum/count), 64) // it reads NaN too
		curve[i] = NumberOf(mean)
	}
	return curve
}
