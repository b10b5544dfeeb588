package fp8

import (
	"errors"
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// Quantize casts x, a row-major rows x cols matrix, to FP8. A spec with an amax
// history needs a [Delayed] instead.
func Quantize(x []float32, rows, cols int, spec quant.Spec) (*quant.Tensor, error) {
	if err := errors.Join(checkSpec(spec), numeric.CheckMatrix(len(x), rows, cols)); err != nil {
		return nil, fmt.Errorf("fp8: %w", err)
	}
	if spec.History.Length > 0 {
		return nil, errors.New("fp8: delayed scaling keeps state between casts: use NewDelayed")
	}
	return numeric.Quantize(x, rows, cols, spec, numeric.State{}), nil
}

func checkSpec(spec quant.Spec) error {
	if spec.Format != quant.E4M3 && spec.Format != quant.E5M2 {
		return fmt.Errorf("%v is not an FP8 format: use E4M3 or E5M2", spec.Format)
	}
	return spec.Validate()
}

// Delayed casts one tensor, step after step, with a scale from earlier steps.
type Delayed struct {
	spec    quant.Spec
	history numeric.History
}

// NewDelayed returns a quantizer for a spec that has an amax history.
func NewDelayed(spec quant.Spec) (*Delayed, error) {
	if err := checkSpec(spec); err != nil {
		return nil, fmt.Errorf("fp8: %w", err)
	}
	if spec.History.Length == 0 {
		return nil, errors.New("fp8: delayed scaling needs an amax history length")
	}
	return &Delayed{spec: spec, history: numeric.NewHistory(spec)}, nil
}

// Quantize casts x with the stored scale, and notes its amax for Update.
func (d *Delayed) Quantize(x []float32, rows, cols int) (*quant.Tensor, error) {
	if d.history == nil {
		return nil, errors.New("fp8: a Delayed must come from NewDelayed")
	}
	if err := numeric.CheckMatrix(len(x), rows, cols); err != nil {
		return nil, fmt.Errorf("fp8: %w", err)
	}
	return numeric.Quantize(x, rows, cols, d.spec, numeric.State{History: d.history, Observe: true}), nil
}

// Update ends a step, and sets the next one's scale from the history.
func (d *Delayed) Update() {
	if d.history != nil {
		d.history.Update(d.spec)
	}
}
