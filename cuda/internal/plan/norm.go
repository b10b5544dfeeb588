package plan

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// normForward writes a norm's statistics, its result if dense is present, and its
// amax if a target wants that.
func (p *plan) normForward(s backend.Source, dense backend.Tensor, t *targets) {
	var amax backend.Tensor
	for _, out := range []*target{&t.rows, &t.cols} {
		if out.wantsPlainAmax() {
			amax, out.measure = out.amax, false
		}
	}
	const threads, laneBytes = 128, 128
	x := s.First()
	n, runs := s.Norm, blocksFor(x.Cols, warpLanes*runLength)
	rows := min(max(laneBytes/(runs*x.Format.Bits()), 1), 2)
	settings := defines(
		"X_FORMAT", x.Format, "ROUND", s.Format, "DENSE", optionalFormat(dense), "MEASURE", amax.Present(),
		"ROWS", rows, "RUNS", runs, "ALIGNED", aligned(x, dense, n.Gamma, n.Beta),
	)
	p.launchSized(variant{"layers/norm_forward.cu", "norm_forward", settings}, line(blocksFor(x.Rows, rows*threads/warpLanes), threads),
		x.Rows, x.Cols, x, n.Gamma, n.Beta, n.Epsilon, n.RMS, n.ZeroCentered, n.Stats, dense, amax)
}

// normCast plans a norm and its delayed cast as one pass, if it can.
func (p *plan) normCast(k *backend.Cast) bool {
	// These are strip.cuh's. The widest strip fits every GPU's shared memory.
	const stripRows, stripSkew, widest = 32, 96, 3072
	t, settings, delayed := delayedTargets(k)
	n := k.Source.Norm
	if !n.Present() || n.Known || !delayed || !t.present() || k.Dense.Present() || k.ColumnSums.Present() {
		return false
	}
	x := k.Source.First()
	if x.Cols > widest || x.Format != quant.BF16 || !aligned(x, n.Gamma, n.Beta) {
		return false
	}
	runs, warps, shared, resident := blocksFor(x.Cols, warpLanes*runLength), 4, 0, 32
	warpRows := 2
	if runs <= 2 && k.Cols.Present() {
		warpRows = 4 // which puts twice the rows under way
	}
	if k.Cols.Present() {
		warps, shared = stripRows/warpRows, stripRows*x.Cols+stripSkew
	}
	if runs > 4 {
		resident = 16 // warps, each with twice the registers
	}
	g := line(blocksFor(x.Rows, warps*warpRows), warps*warpLanes)
	g.shared = shared
	settings = append(settings, defines(
		"X_FORMAT", x.Format, "ROUND", k.Source.Format, "ROWS", warpRows, "RUNS", runs, "WARPS", warps, "BLOCKS", resident/warps, "ALIGNED", true)...)
	p.launchSized(variant{"layers/norm_cast.cu", "norm_cast", settings}, g,
		x.Rows, x.Cols, x, n.Gamma, n.Beta, n.Epsilon, n.RMS, n.ZeroCentered, n.Stats, k.Rows.Codes, k.Cols.Codes, t.table(p), p.control)
	return true
}

func (p *plan) normBackward(k *backend.NormBackward) {
	// The kernel's registers allow 512 threads on a multiprocessor. One wave of them
	// keeps the partial sums few.
	const resident, leastRows = 512, 4
	rows, cols := k.X.Rows, k.X.Cols
	threads := threadsFor(cols, 1, resident)
	blocks := min(p.multiprocessors*(resident/threads), blocksFor(rows, leastRows))
	partials := p.partials(2*blocks, cols)
	settings := defines(
		"FORMAT", k.X.Format, "RUNS", blocksFor(cols, threads*runLength), "ALIGNED", aligned(k.X, k.DZ, k.DX, k.Addend, k.Norm.Gamma),
	)
	p.launchSized(variant{"layers/norm_backward.cu", "norm_backward", settings}, line(blocks, threads),
		rows, cols, k.X, k.DZ, k.Addend, k.DX, k.Norm.Gamma, k.Norm.Stats, k.Norm.RMS, k.Norm.ZeroCentered, partials)
	for i, out := range []backend.Gradient{k.DGamma, k.DBeta} {
		if out.Present() {
			p.waiting = append(p.waiting, waitingSum{partials: partials.Slice(i*blocks, blocks), out: out, rows: blocks, step: 1, ofNorm: true})
		}
	}
}
