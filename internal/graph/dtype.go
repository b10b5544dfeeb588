package graph

import (
	"fmt"
	"reflect"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// These types only give Gorgonia a name and a size for values that stay on a device.
type (
	bfloat16 uint16
	float16  uint16
)

// BF16 is the dtype of such values, but not of the nodes that compute them. Gorgonia's own
// ops panic on it, so those are declared float32, and the format is settled during lowering.
var BF16 = tensor.Dtype{Type: reflect.TypeFor[bfloat16]()}

// DtypeOf returns the dtype of a value in a format.
func DtypeOf(format quant.Format) tensor.Dtype {
	switch format {
	case quant.BF16:
		return BF16
	case quant.FP16:
		return tensor.Dtype{Type: reflect.TypeFor[float16]()}
	default:
		return tensor.Float32
	}
}

// IsInteger reports whether a dtype is one of those for token ids.
func IsInteger(dtype tensor.Dtype) bool { return dtype == tensor.Int || dtype == tensor.Int32 }

// FormatOf returns how an input of a dtype is stored on a device.
func FormatOf(dtype tensor.Dtype) (quant.Format, error) {
	switch {
	case dtype == tensor.Float32:
		return quant.FP32, nil
	case dtype == BF16:
		return quant.BF16, nil
	case IsInteger(dtype):
		return backend.Int32, nil
	default:
		return 0, fmt.Errorf("dtype %v is not supported: use float32 for values, and int32 or int for token ids", dtype)
	}
}
