package plan

import (
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// The longest group and the deepest rank that suit select_short.cuh.
const shortGroup, shortDepth = 4096, 64

// A lone group, such as a whole tensor, is spread over blocks in parts of this length.
const spreadPart, spreadThreads = 1 << 14, 256

// selectFor finds the quantile or the clamping bounds that t needs, if any, in x
// or, if transposed, in its transpose.
func (p *plan) selectFor(t *target, x backend.Tensor, transposed bool) {
	if !t.selects() {
		return
	}
	rows, cols := t.Codes.Rows, t.Codes.Cols
	down, across := x.Cols, 1 // the steps in x along the target's axes
	if transposed {
		down, across = across, down
	}
	// depth is how far from an end of the group the wanted ranks lie.
	launch := func(entry string, groups, length, depth int, contiguous bool, args ...any) {
		whole := contiguous && aligned(x.Reshape(groups, length))
		runs, threads := 0, threadsFor(length, 4, 1024)
		if whole && p.isShort(x, length, depth) {
			runs, threads = blocksFor(length, warpLanes*runLength), warpLanes
		}
		p.launchSized(variant{"quantizers/select.cu", entry, defines("FORMAT", x.Format, "ALIGNED", whole, "RUNS", runs)}, line(groups, threads), args...)
	}
	if t.Spec.Scale == quant.ScaleQuantile {
		t.measure = false
		launch("select_quantile", cols, rows, math.MaxInt, down == 1, x, across, rows, down, uint32(numeric.QuantileRank(t.Spec.Quantile, rows)), t.amax)
		return
	}
	g := numeric.OutlierGroups(t.Spec, rows, cols)
	groupStride, inner, stride := down, cols, across
	switch {
	case t.Spec.Block == quant.Block{Cols: 1}:
		groupStride, inner, stride = across, rows, down
	case g.Count == 1 && !transposed:
		inner = g.Length
	}
	// Where a group is a block, its bounds give its amax with no further pass.
	var amax backend.Tensor
	if b := t.Spec.Block; b.Rows+b.Cols <= 1 {
		amax, t.measure = t.amax, false
	}
	t.bounds = p.scratch(quant.FP32, g.Count, 2)
	if g.Count == 1 && g.Length > spreadPart {
		p.selectSpread(t, x, amax, g, inner, stride, down)
		return
	}
	launch("select_outliers", g.Count, g.Length, max(g.Length-g.High, g.Low+1), stride == 1 && inner == g.Length,
		x, groupStride, g.Length, inner, stride, down, uint32(g.Low), uint32(g.High), t.bounds, amax, g.Slots(), t.OutlierPositions, t.OutlierValues)
}

// isShort reports whether select_short.cuh can take aligned groups of x.
func (p *plan) isShort(x backend.Tensor, length, depth int) bool {
	return p.arch >= 90 && x.Format == quant.BF16 && length <= shortGroup && depth <= shortDepth
}

// selectAndCast plans the whole cast of x as one pass, if it only clamps and scales short rows.
func (p *plan) selectAndCast(t *targets, x backend.Tensor) bool {
	out, spec := t.rows, t.rows.Spec
	if t.cols.Present() || spec.Block != (quant.Block{Rows: 1}) || spec.Scale > quant.ScalePowerOfTwo || spec.Hadamard || spec.Rounding != quant.RoundNearestEven {
		return false
	}
	g := numeric.OutlierGroups(spec, x.Rows, x.Cols)
	if !aligned(x, out.Codes) || !p.isShort(x, g.Length, max(g.Length-g.High, g.Low+1)) {
		return false
	}
	settings := defines("FORMAT", x.Format, "ALIGNED", true, "RUNS", blocksFor(x.Cols, warpLanes*runLength), "CODES", spec.Format, "RULE", int(spec.Scale))
	p.launchSized(variant{"quantizers/select_cast.cu", "select_cast", settings}, line(x.Rows, warpLanes),
		x, x.Cols, uint32(g.Low), uint32(g.High), g.Slots(), out.OutlierPositions, out.OutlierValues, out.Codes, out.BlockScales, spec.Epsilon, p.control)
	return true
}

// selectSpread clamps a group whose element i lies at i%inner*stride + i/inner*outerStride of x.
func (p *plan) selectSpread(t *target, x, amax backend.Tensor, g numeric.Groups, inner, stride, outerStride int) {
	const bins = 256
	parts, passes := blocksFor(g.Length, spreadPart), x.Format.Bits()/8
	settings := defines("FORMAT", x.Format, "ALIGNED", stride == 1 && inner == g.Length && aligned(flatten(x)), "PART", spreadPart)
	launch := func(entry string, blocks int, args ...any) {
		group := []any{x, g.Length, inner, stride, outerStride}
		p.launchSized(variant{"quantizers/select_spread.cu", entry, settings}, line(blocks, spreadThreads), slices.Concat(group, args)...)
	}
	totals := p.zeroed(backend.Int32, passes, 2*bins)
	for pass := range passes {
		launch("spread_count", parts, g.Low, g.High, pass, totals)
	}
	if !t.OutlierValues.Present() {
		launch("spread_bounds", 1, g.Low, g.High, totals, t.bounds, amax, backend.Tensor{})
		return
	}
	tallies := p.scratch(backend.Int32, 1, parts)
	launch("spread_bounds", parts, g.Low, g.High, totals, t.bounds, amax, tallies)
	launch("spread_list", parts, t.bounds, tallies, g.Slots(), t.OutlierPositions, t.OutlierValues)
}
