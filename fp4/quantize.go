package fp4

import (
	"errors"
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// Quantize casts x, a row-major rows x cols matrix, to FP4, two codes to a byte.
// The spec's Outliers select clamping and compensation.
func Quantize(x []float32, rows, cols int, spec quant.Spec) (*quant.Tensor, error) {
	if spec.Format != quant.E2M1 && spec.Format != quant.E1M2 {
		return nil, fmt.Errorf("fp4: %v is not an FP4 format: use E2M1 or E1M2", spec.Format)
	}
	if err := errors.Join(spec.Validate(), numeric.CheckMatrix(len(x), rows, cols)); err != nil {
		return nil, fmt.Errorf("fp4: %w", err)
	}
	return numeric.Quantize(x, rows, cols, spec, numeric.State{}), nil
}
