package plan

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
	p.launch(variant{file: "products/matmul.cu", entry: "matmul_join_scales"}, geometry{}, a, b, joint)
	return joint
}

// fitted returns t itself if it is aligned and rows x cols. Otherwise it copies t
// into rows that fill whole 16-byte runs, with zeros where t does not reach.
func (p *plan) fitted(t backend.Tensor, rows, cols int) backend.Tensor {
	if t.Rows == rows && t.Cols == cols && suitsCuBLASLt(t) {
		return t
	}
	bits := t.Format.Bits()
	run := 8 * cublaslt.Alignment / bits
	dst := p.scratch(t.Format, rows, backend.RoundUp(cols, run))
	p.launch(variant{file: "products/matmul.cu", entry: "matmul_pad"}, alongRows(rows, dst.Cols/run), t, t.Rows, t.Cols, dst, dst.Cols, int32(bits))
	return dst
}

// alongRows is the geometry of matmul.cu's kernels, with about that many threads a row.
func alongRows(rows, threads int) geometry {
	block := min(256, backend.RoundUp(threads, 32))
	return geometry{grid: dim3{x: rows, y: min((threads+block-1)/block, math.MaxUint16)}, block: dim3{x: block}}
}
