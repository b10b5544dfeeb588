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
	selects, s := t.rows.selects() || t.cols.selects(), newSource(k.Source)
	// Selection reads its input several times. A tile has registers for few inputs, and
	// would compile for long if each element had a place of its own.
	stored, inMemory := k.Source.Tensor()
	stores := selects && (!inMemory || stored.Format != s.Format) || s.count(scattered) > 0 || !s.fitsTile()
	if !s.Norm.Present() && !t.present() && !pass.sums.Present() {
		p.store(k.Source, k.Dense)
		return
	} else if stores {
		stored = p.scratch(s.Format, s.Rows, s.Cols)
		pass.source = backend.Read(stored)
	}
	switch {
	case s.Norm.Present() && stores:
		p.normForward(k.Source, stored, t)
	case s.Norm.Present():
		p.normForward(k.Source, pass.dense, t)
		pass.dense = backend.Tensor{}
	case stores:
		p.store(k.Source, stored)
	}
	if selects {
		p.selectFor(&t.rows, stored, false)
		p.selectFor(&t.cols, stored, true)
	}
	if t.measure() {
		first := castPass{source: pass.source, sums: pass.sums, targets: t, measure: true}
		pass.sums = backend.Gradient{}
		if !stores && s.placesRead() >= 2*s.Len() {
			// Storing a function of two tensors moves no more bytes than reading both again.
			first.dense = p.scratch(s.Format, s.Rows, s.Cols)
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
	s, t := newSource(pass.source), pass.targets
	var partials, arrivals backend.Tensor
	if pass.sums.Present() {
		partials = p.scratch(quant.FP32, blocksFor(s.Rows, tileSide), backend.RoundUp(s.Cols, tileSide))
		arrivals = p.zeroed(backend.Int32, 1, blocksFor(s.Cols, tileSide))
	}
	inRuns := s.aligned(s.Norm.Gamma, s.Norm.Beta, pass.dense, t.rows.Codes, t.cols.Codes)
	// One packed BF16 patch leaves registers for a third block.
	blocks := 2
	if inRuns && s.readsOneBF16Patch() && s.Format == quant.BF16 && !t.rows.Spec.Hadamard && !t.cols.Spec.Hadamard {
		blocks = 3
	}
	stored, copies := s.Tensor()
	trim := s.Norm.Present() || s.count(whole) < len(s.views) || s.Expr.Steps().Evaluate(make([]float32, len(s.views))...) != 0
	settings := slices.Concat(t.defines(), s.defines(
		"NORM", s.Norm.Present(), "COPIES", copies && stored.Format == s.Format, "TRIM", trim,
		"DENSE", optionalFormat(pass.dense), "SUMS", pass.sums.Present(), "MEASURE", pass.measure, "ALIGNED", inRuns, "BLOCKS", blocks,
		"LATE", s.late(), "PARTS", s.parts(),
	))
	table := tableOf(p, 1, func(int) [2]targetArgs { return t.args() })
	p.launchOn(s, variant{"quantizers/cast.cu", "cast", settings}, tiled(backend.Tensor{Rows: s.Rows, Cols: s.Cols / s.parts()}),
		s.Norm.Gamma, s.Norm.Beta, s.Norm.Stats, s.Norm.ZeroCentered, pass.dense, table, pass.sums.Tensor, pass.sums.Accumulate, partials, arrivals)
}
