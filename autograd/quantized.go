package autograd

import (
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/quant"
)

// Quantized is an FP8 or FP4 tensor on a device. Once a NaN or an Inf has gone
// into it, which its codes may not show, it dequantizes to NaN throughout.
type Quantized struct {
	device *Device
	data   backend.Packed
	shape  tensor.Shape
	scope  *program.Scope
	// poisoned says that a NaN or an Inf went in, which the codes may not show.
	poisoned bool
}

// Quantize casts v on its device, with its leading axes flattened into rows.
// The codes and scales are those of fp8.Quantize and fp4.Quantize.
func Quantize(v *Value, spec quant.Spec) (*Quantized, error) {
	switch err := errors.Join(spec.Validate(), v.check()); {
	case err != nil:
		return nil, fmt.Errorf("autograd: quantize: %w", err)
	case spec.Format.Bits() > 8:
		return nil, fmt.Errorf("autograd: quantize: %v is not an FP8 or FP4 format", spec.Format)
	case spec.History.Length > 0:
		return nil, errors.New("autograd: quantize: delayed scaling needs a layer, which keeps its history")
	}
	q := &Quantized{device: v.device, shape: v.shape.Clone(), scope: program.NewScope(v.heap())}
	q.data = q.scope.PlacePacked(backend.NewPacked(spec, v.data.Codes.Rows, v.data.Codes.Cols), backend.ForActivations)
	if len(q.shape) > 0 {
		q.shape[len(q.shape)-1] = q.data.Codes.Cols
	}
	if err := q.run(&backend.Cast{Source: v.source(), Rows: backend.Target{Packed: q.data}}, v); err != nil {
		q.Free()
		return nil, fmt.Errorf("autograd: quantize: %w", err)
	}
	return q, nil
}

// source reads the value as it stands.
func (v *Value) source() backend.Source { return backend.ReadScaled(v.data) }

var errFreed = errors.New("the tensor was freed")

// run runs a kernel that moves values between q and other.
func (q *Quantized) run(kernel backend.Kernel, other *Value) error {
	if q.scope.Closed() {
		return errFreed
	}
	if err := q.scope.Err(); err != nil {
		return err
	}
	var b program.Builder
	b.Emit(kernel)
	var control backend.Control
	err := program.RunOnce(q.scope.Heap, &b, &control)
	q.poisoned = q.poisoned || other.poisoned || control.NonFinite != 0
	return err
}

// Add adds addend into q in one fused operation, exactly as fp8.Add does. q must
// be FP8 with one power-of-two scale.
func (q *Quantized) Add(addend *Value) error {
	err := addend.check()
	if err == nil {
		err = numeric.CheckAdd(q.data.Spec, addend.data.Spec.Format)
	}
	switch {
	case err != nil:
	case addend.device != q.device:
		err = errors.New("the two tensors are on different devices")
	case addend.Size() != q.data.Codes.Len():
		err = fmt.Errorf("cannot add shape %v into shape %v", addend.shape, q.shape)
	case addend.data.Scale.Present():
		err = errors.New("the addend is a parameter in scaled storage")
	default:
		err = q.run(&backend.AddFP8{Sum: q.data, Addend: addend.data.Codes.Reshape(q.data.Codes.Rows, q.data.Codes.Cols)}, addend)
	}
	if err != nil {
		return fmt.Errorf("autograd: fused add: %w", err)
	}
	return nil
}

// Dequantize returns the values, in FP32 on the same device.
func (q *Quantized) Dequantize() (*Value, error) {
	v, err := allocate(q.device, q.shape, quant.FP32)
	if err != nil {
		return nil, err
	}
	if err := q.run(&backend.Widen{In: q.data, Out: v.data.Codes}, v); err != nil {
		v.Free()
		return nil, fmt.Errorf("autograd: dequantize: %w", err)
	}
	v.poisoned = q.poisoned
	return v, nil
}

// Download copies the codes and scales to the host.
func (q *Quantized) Download() (*quant.Tensor, error) {
	if q.scope.Closed() {
		return nil, fmt.Errorf("autograd: download: %w", errFreed)
	}
	return q.data.Download(q.scope.Heap)
}

// Free releases the tensor's memory.
func (q *Quantized) Free() { _ = q.scope.Close() }
