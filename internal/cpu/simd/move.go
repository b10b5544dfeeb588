package simd

import (
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// Matrix is FP32 rows that start Stride elements apart.
type Matrix struct {
	Data   []float32
	Stride int
}

// From returns the matrix whose first element is m's at (row, col).
func (m Matrix) From(row, col int) Matrix { return Matrix{m.Data[row*m.Stride+col:], m.Stride} }

// Row returns the first cols elements of a row.
func (m Matrix) Row(row, cols int) []float32 { return m.Data[row*m.Stride:][:cols] }

// Stored returns the matrix as bytes.
func (m Matrix) Stored() Stored { return Stored{Bytes: backend.Bytes(m.Data), Stride: 4 * m.Stride} }

// Stored is FP32 or BF16 rows that start Stride bytes apart.
type Stored struct {
	Bytes  []byte
	Stride int
	BF16   bool
}

// From returns the rows from one on.
func (s Stored) From(row int) Stored { return Stored{s.Bytes[row*s.Stride:], s.Stride, s.BF16} }

func (s Stored) row(row, cols int) []byte {
	size := 4
	if s.BF16 {
		size = 2
	}
	return slices.Clip(s.Bytes)[row*s.Stride:][:cols*size]
}

// first returns the address for the assembly, once it is sure that rows x cols fit.
func (s Stored) first(rows, cols int) *byte {
	_ = s.row(rows-1, cols)
	return &s.Bytes[0]
}

// whole returns how many of n elements the assembly moves.
func whole(n int) int {
	if !avx2 {
		return 0
	}
	return n &^ (Lanes - 1)
}

// Load copies rows x cols elements.
func Load(dst Matrix, src Stored, rows, cols int) { move(dst.Stored(), src, rows, cols) }

// Store copies rows x cols elements, and rounds them if dst is BF16.
func Store(dst Stored, src Matrix, rows, cols int) { move(dst, src.Stored(), rows, cols) }

func move(dst, src Stored, rows, cols int) {
	done := whole(cols)
	if done > 0 {
		to, from := dst.first(rows, cols), src.first(rows, cols)
		switch {
		case src.BF16:
			widenBF16AVX2(to, from, dst.Stride, src.Stride, rows, done)
		case dst.BF16:
			narrowBF16AVX2(to, from, dst.Stride, src.Stride, rows, done)
		default:
			copyFP32AVX2(to, from, dst.Stride, src.Stride, rows, done)
		}
	}
	for row := 0; row < rows && done < cols; row++ {
		to, from := dst.row(row, cols), src.row(row, cols)
		switch {
		case src.BF16:
			values := backend.As[float32](to)[done:]
			for i, code := range backend.As[uint16](from)[done:] {
				values[i] = fromBF16(code)
			}
		case dst.BF16:
			codes := backend.As[uint16](to)[done:]
			for i, value := range backend.As[float32](from)[done:] {
				codes[i] = toBF16(value)
			}
		default:
			copy(to[4*done:], from[4*done:])
		}
	}
}

// Transpose copies src, which is rows x cols, into dst, which is cols x rows.
func Transpose(dst Matrix, src Stored, rows, cols int) {
	doneRows, doneCols := whole(rows), whole(cols)
	if doneRows > 0 && doneCols > 0 {
		to, from := dst.Stored().first(cols, rows), src.first(rows, cols)
		if src.BF16 {
			transposeBF16AVX2(to, from, 4*dst.Stride, src.Stride, doneRows, doneCols)
		} else {
			transposeFP32AVX2(to, from, 4*dst.Stride, src.Stride, doneRows, doneCols)
		}
	}
	row := 0
	if doneCols == cols {
		row = doneRows
	}
	for ; row < rows; row++ {
		from, col := src.row(row, cols), doneCols
		if row >= doneRows {
			col = 0
		}
		if src.BF16 {
			for codes := backend.As[uint16](from); col < cols; col++ {
				dst.Data[col*dst.Stride+row] = fromBF16(codes[col])
			}
		}
		for values := backend.As[float32](from); col < cols; col++ {
			dst.Data[col*dst.Stride+row] = values[col]
		}
	}
}

// RoundBF16 rounds each value to BF16.
func RoundBF16(dst, x []float32) {
	for i := roundBF16AVX2(dst, x); i < len(dst); i++ {
		dst[i] = fromBF16(toBF16(x[i]))
	}
}

// toBF16 is quant.BF16.Encode, small enough to be inlined.
func toBF16(x float32) uint16 {
	if x != x {
		return 0x7FFF
	}
	bits := math.Float32bits(x)
	return uint16((bits + 0x7FFF + bits>>16&1) >> 16)
}

func fromBF16(code uint16) float32 { return math.Float32frombits(uint32(code) << 16) }
