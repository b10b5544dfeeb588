package cuda

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
)

func (p *plan) widen(k *backend.Widen) {
	in := k.In
	if k.Unscaled {
		in.Scale = backend.Tensor{}
	}
	rows, cols := in.Codes.Rows, in.Codes.Cols
	settings := defines("FORMAT", in.Codes.Format, "OUT", k.Out.Format, "BY_COLUMN", in.Spec.Block.Cols == 1, "ALIGNED", aligned(in.Codes, k.Out))
	shared := slices.Concat([]any{cols, in.Codes}, blockScaleArgs(in), []any{in.Scale, k.Out})
	p.launch(variant{"widen.cu", "widen", settings}, tiled(in.Codes), append([]any{rows}, shared...)...)
	if in.OutlierValues.Present() {
		g, count := numeric.OutlierGroups(in.Spec, rows, cols), in.OutlierValues.Len()
		p.launch(variant{"widen.cu", "widen_outliers", settings}, line(blocksFor(count, tileThreads), tileThreads), append(shared,
			count, g.Slots(), g.GroupStride, g.Stride, in.OutlierPositions, in.OutlierPositions.Format == backend.Int32, in.OutlierValues)...)
	}
}
