package plan

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// castPass is one launch of cast.cu.
type castPass struct {
	source  backend.Source
	dense   backend.Tensor
	sums    backend.Gradient
	targets *targets
	measure bool
}

// cast takes as few passes as its outputs allow: a norm's statistics, selection,
// the amaxes that outgrow a tile, and the cast itself.
func (p *plan) cast(k *backend.Cast) {
	t := p.newTargets(k.Rows, k.Cols)
	pass := castPass{source: k.Source, dense: k.Dense, sums: k.ColumnSums, targets: t}
	selects := t.rows.selects() || t.cols.selects()
	// Selection reads its input several times, so that has to be in memory.
	stored := k.Source.X
	computed := k.Source.Op != backend.Identity || k.Source.Scale.Present() || k.Source.X.Format != k.Source.Format
	if selects && computed {
		stored = p.scratch(k.Source.Format, stored.Rows, stored.Cols)
	}
	switch {
	case k.Source.Op == backend.Normalize && selects:
		p.normForward(k.Source, stored, t)
	case k.Source.Op == backend.Normalize:
		p.normForward(k.Source, pass.dense, t)
		pass.dense = backend.Tensor{}
	case selects && computed:
		p.castPass(castPass{source: k.Source, dense: stored, targets: new(targets)})
	}
	if selects {
		pass.source = backend.Read(stored)
		p.selectFor(&t.rows, stored, false)
		p.selectFor(&t.cols, stored, true)
	}
	if t.measure() {
		first := castPass{source: pass.source, sums: pass.sums, targets: t, measure: true}
		pass.sums = backend.Gradient{}
		if s := pass.source; s.Y.Present() {
			// Storing a function of two tensors moves no more bytes than reading both again.
			first.dense = p.scratch(s.Format, s.X.Rows, s.X.Cols)
			pass.source = backend.Read(first.dense)
		}
		p.castPass(first)
	}
	p.shareAmaxes(t)
	if t.present() || pass.dense.Present() || pass.sums.Present() {
		p.castPass(pass)
	}
}

func (p *plan) castPass(pass castPass) {
	s, t := pass.source, pass.targets
	var partials, arrivals backend.Tensor
	if pass.sums.Present() {
		partials = p.scratch(quant.FP32, blocksFor(s.X.Rows, tileSide), backend.RoundUp(s.X.Cols, tileSide))
		arrivals = p.zeroed(backend.Int32, 1, blocksFor(s.X.Cols, tileSide))
	}
	whole := aligned(s.X, s.Y, s.Norm.Gamma, s.Norm.Beta, pass.dense, t.rows.Codes, t.cols.Codes)
	// One packed BF16 patch leaves registers for a third block.
	blocks := 2
	if whole && s.X.Format == quant.BF16 && s.Format == quant.BF16 && !s.Y.Present() && !t.rows.Spec.Hadamard && !t.cols.Spec.Hadamard {
		blocks = 3
	}
	settings := slices.Concat(t.defines(), defines(
		"OP", s.Op, "X_FORMAT", s.X.Format, "Y_FORMAT", s.Y.Format, "SCALED", s.Scale.Present(), "ROUND", s.Format,
		"DENSE", optionalFormat(pass.dense), "SUMS", pass.sums.Present(), "MEASURE", pass.measure, "ALIGNED", whole, "BLOCKS", blocks,
	))
	table := tableOf(p, 1, func(int) [2]targetArgs { return t.args() })
	p.launchSized(variant{"quantizers/cast.cu", "cast", settings}, tiled(s.X),
		s.X.Rows, s.X.Cols, s.X, s.Y, s.Scale, s.Norm.Gamma, s.Norm.Beta, s.Norm.Stats, s.Norm.ZeroCentered,
		pass.dense, table, pass.sums.Tensor, pass.sums.Accumulate, partials, arrivals, p.control)
}
