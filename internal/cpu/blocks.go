package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// grid is the blocks that share scales in a matrix.
type grid struct {
	height, width int // of a block
	across        int // blocks in a row
	cols          int // of the matrix
}

func newGrid(p backend.Packed) grid {
	g := grid{height: p.Spec.Block.Rows, width: p.Spec.Block.Cols, cols: p.Codes.Cols}
	if g.height == 0 {
		g.height = p.Codes.Rows
	}
	if g.width == 0 {
		g.width = g.cols
	}
	g.across = ceilDiv(g.cols, g.width)
	return g
}

// amaxes finds the amax of each block in some rows of one row of blocks. vector is
// room for a row.
func (g grid) amaxes(dst []float32, m simd.Matrix, rows int, vector []float32) {
	if g.across == 1 {
		dst[0], _ = simd.Amax(m.Data[:rows*g.cols])
		return
	}
	magnitudes := m.Row(0, g.cols)
	if rows > 1 || g.width == 1 {
		magnitudes = vector
		clear(magnitudes)
		for row := range rows {
			simd.Raise(magnitudes, m.Row(row, g.cols))
		}
	}
	if g.width == 1 {
		copy(dst, magnitudes)
		return
	}
	for i := range g.across {
		dst[i], _ = simd.Amax(magnitudes[i*g.width : min((i+1)*g.width, g.cols)])
	}
}

// spread returns each column's factor, in vector if need be, given each block's.
func (g grid) spread(vector, factors []float32) []float32 {
	if g.width == 1 {
		return factors
	}
	simd.Spread(vector[:g.cols], factors, g.width)
	return vector[:g.cols]
}

// scaleValues holds the value of each one-byte block scale.
var scaleValues = map[quant.Format]*[256]float32{quant.E8M0: valuesOf(quant.E8M0), quant.E4M3: valuesOf(quant.E4M3)}

func valuesOf(format quant.Format) *[256]float32 {
	var values [256]float32
	for code := range values {
		values[code] = format.Decode(uint32(code))
	}
	return &values
}

// scaleReader reads the block scales of a packed matrix.
type scaleReader struct {
	grid
	scales          backend.Tensor
	values          *[256]float32 // nil for FP32 scales
	factors, vector span
}

func (p *program) newScaleReader(packed backend.Packed) *scaleReader {
	s := &scaleReader{grid: newGrid(packed), scales: packed.BlockScales, values: scaleValues[packed.BlockScales.Format]}
	s.factors, s.vector = p.scratch.local(s.across), p.scratch.local(s.cols)
	return s
}

// blocks returns the scales of count blocks that a row passes through, from first on.
func (s *scaleReader) blocks(w worker, row, first, count int) []float32 {
	factors := w.floats(s.factors)[:count]
	switch first += row / s.height * s.across; {
	case !s.scales.Present():
		factors[0] = 1
	case s.values == nil:
		return floats(s.scales)[first:][:count]
	default:
		for i, code := range backend.Elements[byte](s.scales)[first:][:count] {
			factors[i] = s.values[code]
		}
	}
	return factors
}

// columns returns the scales of count elements of a row, from one at which a block starts.
func (s *scaleReader) columns(w worker, row, first, count int) []float32 {
	part := s.grid
	part.cols = count
	return part.spread(w.floats(s.vector), s.blocks(w, row, first/s.width, ceilDiv(count, s.width)))
}
