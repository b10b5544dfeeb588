package autograd

import (
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/host"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

type deviceField = hidden.Field[*Device]

// Value is a tensor on a device. It is a gorgonia.Value that a [VM] accepts, as do this
// package's ops and gorgonia.Add on the stock tape, whose other ops cannot read it.
//
// A Value that an op or a machine produced holds the result of the latest run.
type Value struct {
	opaque
	deviceField
	device   *Device
	data     backend.Packed
	shape    tensor.Shape
	dtype    tensor.Dtype
	poisoned bool
	// scope holds the memory, unless the caller allocated it; owned says that Free closes it.
	scope *program.Scope
	owned bool
	// weight is the parameter whose master this is, if any, and gradient the one whose gradient.
	weight, gradient *weights.Resident
	// tape keeps a tape op's memory from being collected.
	tape *tapeState
	// sums holds the stock tape's additions of this value, by their two operands.
	sums map[[2]*Value]*tapeOp
}

func newValue(device *Device, scope *program.Scope, data backend.Packed, shape tensor.Shape) *Value {
	return &Value{
		opaque: new(tensor.Dense), deviceField: hidden.New(device),
		device: device, scope: scope, data: data, shape: shape, dtype: graph.DtypeOf(data.Codes.Format),
	}
}

// allocate returns a Value of zeros that the user owns.
func allocate(device *Device, shape tensor.Shape, format quant.Format) (*Value, error) {
	rows, cols := lower.Matrix(shape)
	if rows*cols == 0 {
		return nil, fmt.Errorf("autograd: a tensor of shape %v is empty", shape)
	}
	scope := program.NewScope(backend.HeapOf(device))
	data := scope.Place(backend.NewTensor(format, rows, cols), backend.ForActivations)
	v := newValue(device, scope, backend.Plain(data), shape)
	v.owned = true
	if err := scope.Err(); err != nil {
		return nil, fmt.Errorf("autograd: %w", err)
	}
	return v, nil
}

// Upload copies a float32 tensor to a device, rounded to FP32, BF16 or FP16.
// FP16 serves only as an addend or a source for [Quantize].
func Upload(device *Device, dense *tensor.Dense, format quant.Format) (*Value, error) {
	if format != quant.FP32 && format != quant.BF16 && format != quant.FP16 {
		return nil, fmt.Errorf("autograd: cannot upload as %v: upload as FP32, then Quantize", format)
	}
	if dense == nil || dense.Dtype().Type == nil {
		return nil, errors.New("autograd: upload: the tensor is nil, or was not made by tensor.New")
	}
	v, err := allocate(orDefault(device), dense.Shape().Clone(), format)
	if err != nil {
		return nil, err
	}
	if err := host.Send(v.heap(), v.data.Codes, dense, nil); err != nil {
		v.Free()
		return nil, fmt.Errorf("autograd: upload: %w", err)
	}
	return v, nil
}

func (v *Value) heap() *backend.Heap { return backend.HeapOf(v.device) }

func (v *Value) check() error {
	switch {
	case v == nil:
		return errors.New("the value is nil")
	case v.device == nil:
		return errors.New("the value is empty: make it with Upload")
	case v.scope != nil && v.scope.Closed():
		return errors.New("the value was freed, or its machine closed")
	case v.weight != nil && v.weight.CheckWhole() != nil:
		return v.weight.CheckWhole()
	case v.gradient != nil: // within a step, it is elsewhere
		v.data, v.poisoned = v.gradient.GradSoFar(), v.gradient.Poisoned
	}
	return v.heap().Err()
}

// Download copies the value to the host as float32.
func (v *Value) Download() (*tensor.Dense, error) {
	if err := v.check(); err != nil {
		return nil, fmt.Errorf("autograd: download: %w", err)
	}
	values, err := host.Fetch(v.heap(), v.data, v.poisoned)
	if err != nil {
		return nil, fmt.Errorf("autograd: download: %w", err)
	}
	return host.NewDense(v.shape, values), nil
}

// onHost is Download, with a scalar as Gorgonia has them.
func (v *Value) onHost() (gorgonia.Value, error) {
	dense, err := v.Download()
	if err != nil {
		return nil, err
	} else if v.IsScalar() {
		return gorgonia.NewF32(dense.ScalarValue().(float32)), nil
	}
	return dense, nil
}

func (v *Value) usableOn(device *Device) error {
	if err := v.check(); err != nil || v.device == device {
		return err
	}
	return fmt.Errorf("got a value on another device (%s) than the op's (%s)", v.device.Name(), device.Name())
}

// Free releases a value that came from [Upload] or [Quantized.Dequantize]. It
// does nothing to one that an op, a machine or a parameter owns.
func (v *Value) Free() {
	if v != nil && v.owned {
		_ = v.scope.Close()
	}
}

// Shape returns the sizes of the axes. A nil value has none, so gorgonia.Let refuses it.
func (v *Value) Shape() tensor.Shape {
	if v == nil {
		return nil
	}
	return v.shape
}

// Dims returns the number of axes.
func (v *Value) Dims() int { return len(v.shape) }

// Size returns the number of elements.
func (v *Value) Size() int { return v.data.Codes.Len() }

// IsScalar reports whether the value has no axes.
func (v *Value) IsScalar() bool { return len(v.shape) == 0 }

// Dtype returns float32, or a dtype of this package's for BF16 and FP16.
func (v *Value) Dtype() tensor.Dtype { return v.dtype }

// MemSize returns the bytes that the elements take on the device.
func (v *Value) MemSize() uintptr { return uintptr(v.data.Codes.Size()) }

// IsNativelyAccessible is false, which is what makes stock ops refuse the value.
func (v *Value) IsNativelyAccessible() bool { return false }

// Engine returns a tensor.Engine that can add two Values, and nothing else.
func (v *Value) Engine() tensor.Engine { return adder{} }

// String describes the value without reading it.
func (v *Value) String() string {
	return fmt.Sprintf("%v %v on %s", v.data.Spec.Format, v.shape, v.device.Name())
}

// Format prints String, whatever the verb.
func (v *Value) Format(state fmt.State, _ rune) { _, _ = fmt.Fprint(state, v.String()) }
