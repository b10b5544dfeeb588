package autograd

import (
	"errors"
	"io"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/host"
)

// Gorgonia's Add, and so every sum of gradients, takes nothing but a tensor.Tensor,
// and only a type that embeds one can be one. This file answers for the rest of that
// interface: what reads the elements reads a download, and what would change them fails.

// opaque supplies the interface's private methods.
type opaque = tensor.Tensor

var errOnDevice = errors.New("autograd: a value on a device cannot be changed in place: Download it, and change the copy")

// fromHost applies read to a download of v.
func fromHost[T any](v *Value, read func(*tensor.Dense) (T, error)) (result T, err error) {
	host, err := v.Download()
	if err != nil {
		return result, err
	}
	return read(host)
}

// Data returns a downloaded []float32, or nil where Download would fail.
func (v *Value) Data() any {
	data, _ := fromHost(v, func(host *tensor.Dense) (any, error) { return host.Data(), nil })
	return data
}

// Clone returns a downloaded *tensor.Dense, of NaN where Download would fail.
func (v *Value) Clone() any {
	dense, err := v.Download()
	if err != nil {
		return host.NewDense(v.shape, host.NaNs(v.Size()))
	}
	return dense
}

// ScalarValue returns the first element as a float32, or NaN where Download would fail.
func (v *Value) ScalarValue() any { return v.Clone().(*tensor.Dense).Get(0) }

// Eq compares a download with other.
func (v *Value) Eq(other any) bool { return other == any(v) || v.Clone().(*tensor.Dense).Eq(other) }

// At downloads the whole value for one element.
func (v *Value) At(coordinates ...int) (any, error) {
	return fromHost(v, func(host *tensor.Dense) (any, error) { return host.At(coordinates...) })
}

// Slice returns a view of a download.
func (v *Value) Slice(slices ...tensor.Slice) (tensor.View, error) {
	return fromHost(v, func(host *tensor.Dense) (tensor.View, error) { return host.Slice(slices...) })
}

// Apply applies fn to a download.
func (v *Value) Apply(fn any, options ...tensor.FuncOpt) (tensor.Tensor, error) {
	return fromHost(v, func(host *tensor.Dense) (tensor.Tensor, error) { return host.Apply(fn, options...) })
}

// GobEncode encodes a download.
func (v *Value) GobEncode() ([]byte, error) { return fromHost(v, (*tensor.Dense).GobEncode) }

// WriteNpy writes a download.
func (v *Value) WriteNpy(w io.Writer) error {
	_, err := fromHost(v, func(host *tensor.Dense) (any, error) { return nil, host.WriteNpy(w) })
	return err
}

// Strides returns those of a download, which is row-major.
func (v *Value) Strides() []int { return v.shape.CalcStrides() }

// DataSize is Size.
func (v *Value) DataSize() int { return v.Size() }

// RequiresIterator is false.
func (*Value) RequiresIterator() bool { return false }

// Iterator goes through the indices of a download.
func (v *Value) Iterator() tensor.Iterator {
	return tensor.FlatIteratorFromDense(tensor.New(tensor.Of(tensor.Bool), tensor.WithShape(v.shape...)))
}

// Uintptr returns 0, as the elements have no address that Go may use.
func (*Value) Uintptr() uintptr { return 0 }

// SetAt fails.
func (*Value) SetAt(any, ...int) error { return errOnDevice }

// Reshape fails.
func (*Value) Reshape(...int) error { return errOnDevice }

// T fails.
func (*Value) T(...int) error { return errOnDevice }

// Transpose fails.
func (*Value) Transpose() error { return errOnDevice }

// Memset fails.
func (*Value) Memset(any) error { return errOnDevice }

// ReadNpy fails.
func (*Value) ReadNpy(io.Reader) error { return errOnDevice }

// GobDecode fails.
func (*Value) GobDecode([]byte) error { return errOnDevice }

// Zero does nothing: the memory is its op's or its machine's, and every run overwrites it.
func (*Value) Zero() {}
