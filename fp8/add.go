package fp8

import (
	"errors"
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// Add adds addend into sum, in place. sum is an FP8 tensor with one
// power-of-two scale, and addend holds values of the format T: FP32, FP16 or
// BF16. Each element becomes
//
//	t = T(T(code * scale) + T(addend))
//
// and is cast again under the scale that the new amax gives. An amax that is
// zero or infinite keeps the old scale.
func Add(sum *quant.Tensor, addend []float32, format quant.Format) error {
	if sum == nil {
		return errors.New("fp8: the tensor to add into is nil")
	}
	if err := numeric.CheckAdd(sum.Spec, format); err != nil {
		return fmt.Errorf("fp8: %w", err)
	}
	if len(addend) != len(sum.Codes) {
		return fmt.Errorf("fp8: cannot add %d values into a tensor of %d", len(addend), len(sum.Codes))
	}
	codes, old := sum.Spec.Format, sum.Scale
	total := func(i int) float32 {
		return format.Round(format.Round(float32(codes.Decode(uint32(sum.Codes[i]))*old)) + format.Round(addend[i]))
	}
	sum.Amax = 0
	for i := range addend {
		sum.Amax = max(sum.Amax, numeric.Amax([]float32{total(i)}))
	}
	scale := 1 / old
	if sum.Amax > 0 && numeric.Finite(sum.Amax) {
		scale = numeric.Scale(sum.Amax, codes.Max(), 0, true)
	}
	for i := range addend {
		sum.Codes[i] = byte(codes.Encode(total(i) * scale))
	}
	sum.Scale = 1 / scale
	return nil
}
