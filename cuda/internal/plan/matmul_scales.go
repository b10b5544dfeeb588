package plan

import (
	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// scaleArgs lays out one factor's scales: dst[r][c] is src[r*rowStep + c*colStep]
// within rows x cols, and 0 beyond.
type scaleArgs struct {
	src                                            uint64 `c:"const float*"`
	dst                                            uint64 `c:"float*"`
	rows, cols, rowStep, colStep, dstRows, dstCols uint32
}

// blockScales returns the scales of a product's FP8 factors, padded to its shape,
// in the layouts of their cublaslt.Scaling.
func (p *plan) blockScales(k *backend.MatMul, problem cublaslt.Problem) (a, b backend.Tensor) {
	var src, dst [2]backend.Tensor
	var transposed [2]bool
	for i, f := range []backend.Factor{k.A, k.B} {
		rows, cols := f.Spec.Block.Grid([]int{problem.M, problem.N}[i], problem.K)
		// Only the scales of 128x128 tiles run along the contracted axis.
		if transposed[i] = f.Spec.Block.Rows == 1; transposed[i] {
			rows, cols = cols, rows
		}
		src[i], dst[i] = f.BlockScales, p.scratch(quant.FP32, rows, backend.RoundUp(cols, cublaslt.Alignment/4))
	}
	factors := tableOf(p, 2, func(i int) scaleArgs {
		rows, cols := uint32(src[i].Rows), uint32(src[i].Cols)
		args := scaleArgs{address(src[i]), address(dst[i]), rows, cols, cols, 1, uint32(dst[i].Rows), uint32(dst[i].Cols)}
		if transposed[i] {
			args.rows, args.cols, args.rowStep, args.colStep = cols, rows, 1, cols
		}
		return args
	})
	most := int(p.size32(max(dst[0].Len(), dst[1].Len())))
	g := geometry{grid: dim3{x: blocksFor(most, 4*tileThreads), y: 2}, block: dim3{x: tileThreads}}
	largest := p.zeroed(quant.FP32, 1, 2)
	p.launch(variant{file: "products/matmul_scales.cu", entry: "matmul_measure_scales"}, g, factors, largest)
	p.launch(variant{file: "products/matmul_scales.cu", entry: "matmul_lay_scales"}, g, factors, largest)
	return dst[0], dst[1]
}
