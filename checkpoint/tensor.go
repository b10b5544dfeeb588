package checkpoint

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/quant"
)

// DType is an element type, spelled as in a safetensors header. The standard
// types that have no constant here, such as "U8", "I64" and "F64", can be
// listed, read as bytes and written.
type DType string

// The types that [File.Float32] decodes.
const (
	F32    DType = "F32"
	F16    DType = "F16"
	BF16   DType = "BF16"
	F8E4M3 DType = "F8_E4M3"
	F8E5M2 DType = "F8_E5M2"
	F8E8M0 DType = "F8_E8M0"
	// F4 is E2M1, two to a byte, with the even element in the low four bits. The
	// shape counts elements, and must hold an even number of them.
	F4 DType = "F4"
)

var formats = map[DType]quant.Format{
	F32: quant.FP32, F16: quant.FP16, BF16: quant.BF16,
	F8E4M3: quant.E4M3, F8E5M2: quant.E5M2, F8E8M0: quant.E8M0, F4: quant.E2M1,
}

var opaqueBits = map[DType]int{
	"F6_E2M3": 6, "F6_E3M2": 6, "BOOL": 8, "U8": 8, "I8": 8, "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8,
	"U16": 16, "I16": 16, "U32": 32, "I32": 32, "U64": 64, "I64": 64, "F64": 64, "C64": 64,
}

// Format returns the number format of a type that [File.Float32] decodes.
func (d DType) Format() (format quant.Format, ok bool) {
	format, ok = formats[d]
	return format, ok
}

// bits returns an element's width, or 0 for an unknown type.
func (d DType) bits() int {
	if format, ok := d.Format(); ok {
		return format.Bits()
	}
	return opaqueBits[d]
}

// Info describes a stored tensor. A scalar has an empty shape.
type Info struct {
	DType DType
	Shape []int
}

// size checks the description, and returns how many bytes the tensor takes.
func (i Info) size() (int64, error) {
	// This many of the widest elements can still be counted in bytes, and in bits in an int64.
	const mostElements = min(math.MaxInt/8, math.MaxInt64/64)
	bits := int64(i.DType.bits())
	if bits == 0 {
		return 0, fmt.Errorf("unknown dtype %.40q", i.DType)
	}
	if len(i.Shape) > maxAxes {
		return 0, fmt.Errorf("%d axes are over the limit of %d", len(i.Shape), maxAxes)
	}
	// An empty axis must not excuse the others from the check.
	bound := 1
	for _, side := range i.Shape {
		if side < 0 || side > mostElements/bound {
			return 0, fmt.Errorf("shape %v is negative or too large", i.Shape)
		}
		bound *= max(side, 1)
		bits *= int64(side)
	}
	if bits%8 != 0 {
		return 0, fmt.Errorf("%s of shape %v does not fill whole bytes", i.DType, i.Shape)
	}
	return bits / 8, nil
}

// Tensor is a tensor for [Write].
type Tensor struct {
	Name  string
	DType DType
	Shape []int
	// Data holds the elements, row-major and little-endian.
	Data []byte
	// Load, if set, stands in for Data. Write calls it once, when the tensor's
	// turn comes, so that only one tensor need be in memory at a time.
	Load func() ([]byte, error)
}

// FromFloat32 returns an F32 tensor that holds a copy of values.
func FromFloat32(name string, values []float32, shape ...int) Tensor {
	data := make([]byte, 4*len(values))
	for i, value := range values {
		binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(value))
	}
	return Tensor{Name: name, DType: F32, Shape: shape, Data: data}
}
