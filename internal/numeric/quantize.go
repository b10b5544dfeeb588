package numeric

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/quant"
)

// State is what a quantizer takes from outside its spec.
type State struct {
	// History is required under delayed scaling.
	History History
	// Observe folds this cast's amax into History.
	Observe bool
	// Stream tells apart the tensors that share a seed, and Draw the passes.
	Stream, Draw uint32
	// Share, if set, replaces the amax of a tensor that is one block.
	Share func(amax float32) float32
}

// CheckMatrix reports whether count values fill a rows x cols matrix.
func CheckMatrix(count, rows, cols int) error {
	if rows < 1 || cols < 1 || count/rows != cols || count%rows != 0 {
		return fmt.Errorf("%d values do not fill a %dx%d matrix with at least one element", count, rows, cols)
	}
	return nil
}

// Quantize casts the row-major matrix x, which it leaves unchanged, by a valid spec.
func Quantize(x []float32, rows, cols int, spec quant.Spec, state State) *quant.Tensor {
	t := &quant.Tensor{Spec: spec, Rows: rows, Cols: cols, Scale: 1}
	if spec.Hadamard {
		x, t.Cols = Hadamard(x, rows, cols, SignsOf(spec, state.Draw))
	}
	if spec.Outliers.Quantile != 0 {
		x = slices.Clone(x)
		t.Residual = Clamp(x, rows, cols, spec)
	}
	scaled := chooseScales(t, x, state)
	bits := spec.Format.Bits()
	rowBytes := (t.Cols*bits + 7) / 8
	t.Codes = make([]byte, rows*rowBytes)
	for row := range rows {
		var random [8]uint16
		for col := range t.Cols {
			if spec.Rounding == quant.RoundStochastic && col%8 == 0 {
				random = RandomBits(spec.Seed, state.Stream, state.Draw, row, col)
			}
			code := Encode(spec, scaled(x[row*t.Cols+col], row, col), random[col%8])
			PutCode(t.Codes[row*rowBytes:], bits, col, code)
		}
	}
	return t
}

// chooseScales fills in t's scales, and returns what scales an element for its cast.
func chooseScales(t *quant.Tensor, x []float32, state State) func(value float32, row, col int) float32 {
	spec := t.Spec
	switch {
	case spec.Format == quant.FP32 || spec.Format == quant.BF16:
		return func(value float32, _, _ int) float32 { return value }
	case spec.Scale == quant.ScaleQuantile:
		t.Amax = ColumnQuantile(x, t.Rows, t.Cols, spec.Quantile)
		t.Scale = QuantileStep(t.Amax, spec.Format)
		return func(value float32, _, _ int) float32 { return value / t.Scale }
	case spec.Block == quant.Block{}:
		var scale float32
		if t.Amax = Amax(x); state.Share != nil {
			t.Amax = state.Share(t.Amax)
		}
		scale, t.Amax = TensorScale(spec, t.Amax, state)
		t.Scale = 1 / scale
		return func(value float32, _, _ int) float32 { return value * scale }
	}
	global := float32(1)
	if spec.Scale == quant.ScaleTwoLevel {
		t.Amax = Amax(x)
		global = GlobalScale(t.Amax, spec.Format)
		t.Scale = 1 / global
	}
	down, across := spec.Block.Grid(t.Rows, t.Cols)
	block := func(row, col int) int {
		i, j := spec.Block.Grid(row+1, col+1)
		return (i-1)*across + j - 1
	}
	scales := make([]float32, down*across)
	for row := range t.Rows {
		for col, value := range x[row*t.Cols:][:t.Cols] {
			if at := &scales[block(row, col)]; abs(value) > *at {
				*at = abs(value)
			}
		}
	}
	t.BlockScales = make([]float32, len(scales))
	for i, amax := range scales {
		scales[i], t.BlockScales[i] = BlockScale(spec, amax, global)
		if spec.FitScales {
			rest := x[i/across*t.Cols:][i%across*spec.Block.Cols : t.Cols]
			t.BlockScales[i] = FitScale(spec.Format, rest[:min(len(rest), spec.Block.Cols)], t.BlockScales[i], global)
			scales[i] = TwoLevelFactor(t.BlockScales[i], global)
		}
	}
	return func(value float32, row, col int) float32 { return value * scales[block(row, col)] }
}

// PutCode stores the code of one column in a row of packed codes.
func PutCode(row []byte, bits, col int, code uint32) {
	switch bits {
	case 4:
		shift := col % 2 * 4
		row[col/2] = row[col/2]&^(15<<shift) | byte(code)<<shift
	case 8:
		row[col] = byte(code)
	case 16:
		binary.LittleEndian.PutUint16(row[2*col:], uint16(code))
	default:
		binary.LittleEndian.PutUint32(row[4*col:], code)
	}
}

// Amax returns the largest magnitude in x, skipping NaN.
func Amax(x []float32) float32 {
	var amax float32
	for _, value := range x {
		if abs(value) > amax {
			amax = abs(value)
		}
	}
	return amax
}

// Finite reports whether x is neither NaN nor infinite.
func Finite(x float32) bool { return abs(x) <= math.MaxFloat32 }

// AllFinite reports whether every value is finite.
func AllFinite(x []float32) bool {
	return !slices.ContainsFunc(x, func(value float32) bool { return !Finite(value) })
}

// Transpose returns the cols x rows transpose of x.
func Transpose(x []float32, rows, cols int) []float32 {
	out := make([]float32, len(x))
	for row := range rows {
		for col, value := range x[row*cols:][:cols] {
			out[col*rows+row] = value
		}
	}
	return out
}

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ (1 << 31)) }

// CheckAdd reports whether the fused add can take these two kinds of tensor.
func CheckAdd(sum quant.Spec, addend quant.Format) error {
	fp8 := sum.Format == quant.E4M3 || sum.Format == quant.E5M2
	if !fp8 || sum != (quant.Spec{Format: sum.Format, Scale: quant.ScalePowerOfTwo}) {
		return errors.New("the fused add needs an FP8 tensor with one power-of-two scale and no other setting")
	}
	if addend != quant.FP32 && addend != quant.FP16 && addend != quant.BF16 {
		return fmt.Errorf("the fused add takes an FP32, FP16 or BF16 addend, not %v", addend)
	}
	return nil
}
