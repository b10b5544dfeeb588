package cuda

import (
	"math"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// factorCodes returns a factor's elements, padded with zeros to outer x inner.
func (p *plan) factorCodes(f backend.Factor, outer, inner int) backend.Tensor {
	if f.Transposed {
		return p.fitted(f.Codes, inner, outer)
	}
	return p.fitted(f.Codes, outer, inner)
}

// factorScales returns the scales of an FP8 factor, padded to outer x inner, in
// the layout of their cublaslt.Scaling.
func (p *plan) factorScales(f backend.Factor, scaling cublaslt.Scaling, outer, inner int) backend.Tensor {
	down, across := f.Spec.Block.Grid(outer, inner)
	switch scaling {
	case cublaslt.ByRow:
		return p.fitted(f.BlockScales.Reshape(1, f.BlockScales.Len()), 1, down)
	case cublaslt.ByStrip:
		return p.relaid(f.BlockScales, true, across, down)
	case cublaslt.ByTile:
		return p.fitted(f.BlockScales, down, backend.RoundUp(across, 4))
	default:
		return p.scalar(f.Scale)
	}
}

// scalar returns the first element of an optional Scale, aligned.
func (p *plan) scalar(scale backend.Tensor) backend.Tensor {
	if !scale.Present() {
		return scale
	}
	return p.fitted(scale.Reshape(1, 1), 1, 1)
}

// jointScale returns the product of two Scales, either or both of which may be absent.
func (p *plan) jointScale(a, b backend.Tensor) backend.Tensor {
	switch {
	case !a.Present():
		return p.scalar(b)
	case !b.Present():
		return p.scalar(a)
	}
	joint := p.scratch(quant.FP32, 1, 1)
	p.launch(variant{file: "matmul.cu", entry: "matmul_join_scales"}, geometry{}, a, b, joint)
	return joint
}

// fitted returns t itself if it is aligned and rows x cols, or else such a copy.
func (p *plan) fitted(t backend.Tensor, rows, cols int) backend.Tensor {
	if t.Rows == rows && t.Cols == cols && suitsCuBLASLt(t) {
		return t
	}
	return p.relaid(t, false, rows, cols)
}

// relaid copies t, or its transpose, into rows of at least cols elements that
// fill whole 16-byte runs. What t does not cover is zero.
func (p *plan) relaid(t backend.Tensor, transpose bool, rows, cols int) backend.Tensor {
	bits := t.Format.Bits()
	run := 8 * cublaslt.Alignment / bits
	dst := p.scratch(t.Format, rows, backend.RoundUp(cols, run))
	srcRows, srcCols, rowStep, colStep := t.Rows, t.Cols, t.Cols, 1
	if transpose {
		srcRows, srcCols, rowStep, colStep = t.Cols, t.Rows, 1, t.Cols
	}
	p.launch(variant{file: "matmul.cu", entry: "matmul_relay"}, alongRows(rows, dst.Cols/run),
		t, srcRows, srcCols, rowStep, colStep, dst, dst.Cols, int32(bits))
	return dst
}

// alongRows is the geometry of matmul.cu's kernels, with about that many threads a row.
func alongRows(rows, threads int) geometry {
	block := min(256, backend.RoundUp(threads, 32))
	return geometry{grid: dim3{x: rows, y: min((threads+block-1)/block, math.MaxUint16)}, block: dim3{x: block}}
}
