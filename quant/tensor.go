package quant

import (
	"encoding/binary"
	"math"
)

// Tensor is a quantized matrix in host memory. An element's value is
//
//	code * block scale * Scale + residual
type Tensor struct {
	Spec       Spec
	Rows, Cols int
	// Codes holds the rows in order, little-endian. Each row starts on a byte;
	// in FP4 the even column takes the low four bits.
	Codes []byte
	// BlockScales has one factor for each block, in row-major order. It is empty
	// when the whole tensor is one block.
	BlockScales []float32
	// Scale is the factor of the whole tensor: 1 when it has none.
	Scale float32
	// Amax is the magnitude from which Scale was computed: 0 when there was
	// none, as under delayed scaling.
	Amax float32
	// Residual holds the compensated outliers, ordered by group and then by position.
	Residual []Outlier
}

// Outlier is what clamping removed from one element, rounded to BF16.
type Outlier struct {
	Row, Col int
	Value    float32
}

// Code returns the code of one element.
func (t *Tensor) Code(row, col int) uint32 {
	bits := t.Spec.Format.Bits()
	at := row*((t.Cols*bits+7)/8) + col*bits/8
	switch bits {
	case 4:
		return uint32(t.Codes[at]) >> (col % 2 * 4) & 15
	case 8:
		return uint32(t.Codes[at])
	case 16:
		return uint32(binary.LittleEndian.Uint16(t.Codes[at:]))
	default:
		return binary.LittleEndian.Uint32(t.Codes[at:])
	}
}

// BlockScale returns the factor of the block that holds an element.
func (t *Tensor) BlockScale(row, col int) float32 {
	if len(t.BlockScales) == 0 {
		return 1
	}
	down, across := t.Spec.Block.Grid(row+1, col+1)
	_, width := t.Spec.Block.Grid(t.Rows, t.Cols)
	return t.BlockScales[(down-1)*width+across-1]
}

// Dequantize returns the values, row by row. A Hadamard transform is not
// undone. A value that rounding carried past float32's range saturates.
func (t *Tensor) Dequantize() []float32 {
	values := make([]float32, t.Rows*t.Cols)
	scaled := t.Spec.Format != FP32 && t.Spec.Format != BF16
	for row := range t.Rows {
		for col := range t.Cols {
			value := t.Spec.Format.Decode(t.Code(row, col))
			if scaled {
				value = saturate(float32(value*t.BlockScale(row, col)) * t.Scale)
			}
			values[row*t.Cols+col] = value
		}
	}
	for _, o := range t.Residual {
		at := &values[o.Row*t.Cols+o.Col]
		*at = saturate(*at + o.Value)
	}
	return values
}

func saturate(x float32) float32 { return max(min(x, math.MaxFloat32), -math.MaxFloat32) }

// Bytes returns the storage that the codes, the scales and the residual need.
// An outlier takes two bytes for its value, and two for its place in its group,
// or four where a group is longer than 65,536.
func (t *Tensor) Bytes() int {
	bytes := len(t.Codes) + len(t.BlockScales)*t.Spec.ScaleFormat().Bits()/8
	if t.Spec.Format.Bits() <= 8 && (t.Spec.Block == Block{} || t.Spec.Scale == ScaleTwoLevel) {
		bytes += 4
	}
	group := t.Cols
	switch t.Spec.Block {
	case Block{}:
		group = t.Rows * t.Cols
	case Block{0, 1}:
		group = t.Rows
	}
	if group > 1<<16 {
		return bytes + 6*len(t.Residual)
	}
	return bytes + 4*len(t.Residual)
}
