// Package host moves Gorgonia's values between the host and a device.
package host

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/hostmem"
)

// Elements returns a host value's elements in row-major order. They are the
// value's own where it is already laid out so.
func Elements[T any](value gorgonia.Value) ([]T, error) {
	switch data := value.Data().(type) {
	case []T:
		dense, ok := value.(*tensor.Dense)
		if !ok || !dense.RequiresIterator() && !dense.DataOrder().IsColMajor() && len(data) == dense.Shape().TotalSize() {
			return data, nil
		}
		return gather(data, dense.Shape(), dense.Strides()), nil
	case T:
		return []T{data}, nil
	default:
		return nil, fmt.Errorf("got a value of dtype %v, want %v", value.Dtype(), reflect.TypeFor[T]())
	}
}

func gather[T any](data []T, shape, strides []int) []T {
	if len(strides) < len(shape) {
		// A row or column vector keeps only the stride of its long axis.
		strides = slices.Repeat(strides[:1], len(shape))
	}
	out := make([]T, tensor.Shape(shape).TotalSize())
	for i := range out {
		at, rest := 0, i
		for axis, size := range slices.Backward(shape) {
			at += rest % size * strides[axis]
			rest /= size
		}
		out[i] = data[at]
	}
	return out
}

// Limits say which integers an input may hold.
type Limits interface {
	// Range returns bounds within which all are allowed, so that few need Check.
	Range() (low, high int)
	Check(value, position int) error
}

// Send copies a host value into dst. Only integers need limits.
func Send(heap *backend.Heap, dst backend.Tensor, value gorgonia.Value, limits Limits) error {
	if value == nil {
		return errors.New("it has no value: give it one with gorgonia.Let")
	}
	if size := value.Shape().TotalSize(); max(size, 1) != dst.Len() {
		return fmt.Errorf("got a value of shape %v, want %d elements", value.Shape(), dst.Len())
	}
	if dst.Format != backend.Int32 {
		values, err := Elements[float32](value)
		if err != nil {
			return err
		}
		return backend.WriteFloats(heap, dst, values)
	}
	if value.Dtype() == tensor.Int {
		return sendIDs[int](heap, dst, value, limits)
	}
	return sendIDs[int32](heap, dst, value, limits)
}

func sendIDs[T int | int32](heap *backend.Heap, dst backend.Tensor, value gorgonia.Value, limits Limits) error {
	ids, err := Elements[T](value)
	if err != nil {
		return err
	}
	low, high := limits.Range()
	for i := firstOutside(ids, 0, low, high); i < len(ids); i = firstOutside(ids, i+1, low, high) {
		if err := limits.Check(int(ids[i]), i); err != nil {
			return err
		}
	}
	narrow, ok := any(ids).([]int32)
	if !ok {
		narrow = make([]int32, len(ids))
		for i, id := range ids {
			narrow[i] = int32(id)
		}
	}
	return heap.Write(dst, backend.Bytes(narrow))
}

// firstOutside returns the first index, from one on, of an id that is not within bounds, or else their count.
// A GPU idles meanwhile, so it takes four at a time.
func firstOutside[T int | int32](ids []T, from, low, high int) int {
	if high < low {
		return from
	}
	rest, span := ids[from:], uint(high-low)
	for len(rest) >= 4 && max(uint(int(rest[0])-low), uint(int(rest[1])-low), uint(int(rest[2])-low), uint(int(rest[3])-low)) <= span {
		rest = rest[4:]
	}
	for len(rest) > 0 && uint(int(rest[0])-low) <= span {
		rest = rest[1:]
	}
	return len(ids) - len(rest)
}

// Fetch copies a matrix to the host as float32, or gives NaN if it is poisoned.
func Fetch(heap *backend.Heap, src backend.Packed, poisoned bool) ([]float32, error) {
	if err := CheckCopy(src.Codes.Len()); err != nil {
		return nil, err
	}
	switch {
	case poisoned:
		return NaNs(src.Codes.Len()), nil
	case !src.Scale.Present():
		return backend.ReadFloats(heap, src.Codes)
	}
	host, err := src.Download(heap)
	if err != nil {
		return nil, err
	}
	return host.Dequantize(), nil
}

// NaNs returns that many.
func NaNs(count int) []float32 { return slices.Repeat([]float32{float32(math.NaN())}, count) }

// CheckCopy refuses a float32 copy of that many elements, if the host has no room for it.
func CheckCopy(elements int) error {
	if err := hostmem.Check(4 * int64(elements)); err != nil {
		return fmt.Errorf("a copy on the host: %w; use a smaller batch or model", err)
	}
	return nil
}

// NewDense wraps values, without copying them.
func NewDense(shape tensor.Shape, values []float32) *tensor.Dense {
	if len(shape) == 0 {
		return tensor.New(tensor.FromScalar(values[0]))
	}
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(values))
}

// Bools returns whether each element of a float32 value on the host is other than 0.
func Bools(value gorgonia.Value) (gorgonia.Value, error) {
	values, err := Elements[float32](value)
	if err != nil {
		return nil, err
	}
	truths := make([]bool, len(values))
	for i, value := range values {
		truths[i] = value != 0
	}
	if len(value.Shape()) == 0 {
		return gorgonia.NewB(truths[0]), nil
	}
	return tensor.New(tensor.WithShape(value.Shape()...), tensor.WithBacking(truths)), nil
}
