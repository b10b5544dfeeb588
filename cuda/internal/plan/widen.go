package plan

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
)

// widenArgs is a backend.Widen. Position i of outlier group g is element g*groupStride + i*stride.
type widenArgs struct {
	codes                                  uint64 `c:"const unsigned char*"`
	factors                                uint64 `c:"const void*"`
	scale                                  uint64 `c:"const float*"`
	out                                    uint64 `c:"void*"`
	positions, residuals                   uint64 `c:"const void*"`
	rows, cols, slots, groupStride, stride uint32
	rowShift, colShift, widePositions      int32
}

func (p *plan) widen(k *backend.Widen) {
	const mostRuns = 8 * tileThreads
	in := k.In
	if k.Unscaled {
		in.Scale = backend.Tensor{}
	}
	rows, cols := in.Codes.Rows, in.Codes.Cols
	p.size32(max(rows, cols))
	g := numeric.OutlierGroups(in.Spec, rows, cols)
	args := tableOf(p, 1, func(int) widenArgs {
		return widenArgs{
			rows: uint32(rows), cols: uint32(cols), codes: address(in.Codes), factors: address(in.BlockScales),
			scale: address(in.Scale), out: address(k.Out), positions: address(in.OutlierPositions), residuals: address(in.OutlierValues),
			slots: uint32(in.OutlierValues.Cols), groupStride: uint32(g.GroupStride), stride: uint32(g.Stride),
			rowShift: sideShift(in.Spec.Block.Rows), colShift: sideShift(in.Spec.Block.Cols),
			widePositions: flag(in.OutlierPositions.Format == backend.Int32),
		}
	})
	across, span := blocksFor(cols, runLength), mostRuns
	ownResidual := in.OutlierValues.Present() && g.Stride == 1 && g.GroupStride == cols && across <= mostRuns
	if ownResidual {
		span = mostRuns / across * across
	}
	settings := defines("FORMAT", in.Codes.Format, "OUT", k.Out.Format, "FACTORS", optionalFormat(in.BlockScales),
		"BY_COLUMN", in.Spec.Block.Cols == 1, "ALIGNED", aligned(in.Codes, k.Out))
	p.launch(variant{"quantizers/widen.cu", "widen", settings}, line(blocksFor(rows*across, span), tileThreads), args, uint32(span), ownResidual)
	if count := in.OutlierValues.Len(); count > 0 && !ownResidual {
		p.launch(variant{"quantizers/widen.cu", "widen_outliers", settings}, line(blocksFor(count, tileThreads), tileThreads), args, count)
	}
}
