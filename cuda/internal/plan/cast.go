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

func (p *plan) cast(k *backend.Cast) {
	if !p.normCast(k) {
		p.castInPasses(k, p.newTargets(k.Rows, k.Cols))
	}
}

// castInPasses takes as few as the outputs allow: a norm's statistics, selection,
// the amaxes that outgrow a tile, and the cast itself.
func (p *plan) castInPasses(k *backend.Cast, t *targets) {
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
	case s.Norm.Present() && !s.Norm.Known:
		p.normForward(k.Source, pass.dense, t)
		pass.dense = backend.Tensor{}
	case stores:
		p.store(k.Source, stored)
	}
	if selects && !pass.dense.Present() && !pass.sums.Present() && p.selectAndCast(t, stored) {
		return
	} else if selects {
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
		p.scalesByColumn(&t.rows)
		p.scalesByColumn(&t.cols)
		p.castPass(pass)
	}
	for _, out := range []target{t.rows, t.cols} {
		if scales := out.BlockScales; out.byColumn.Present() {
			turned := backend.Read(out.byColumn.Reshape(scales.Rows, scales.Cols))
			turned.Inputs[0].Layout = backend.NewLayout(0, backend.Axis{Size: scales.Rows, Stride: 1}, backend.Axis{Size: scales.Cols, Stride: scales.Rows})
			p.store(turned, scales)
		}
	}
}

// scalesByColumn has a large target's tiles write their scales together, if they have one for each row.
// Each alone in its sector, they would cost more than a further launch that transposes them.
func (p *plan) scalesByColumn(t *target) {
	const large = 1 << 25
	if scales := t.BlockScales; t.Spec.Block == (quant.Block{Rows: 1, Cols: tileSide}) && scales.Format == quant.FP32 && t.Codes.Len() >= large {
		t.byColumn = p.scratch(quant.FP32, scales.Cols, scales.Rows)
	}
}

func (p *plan) castPass(pass castPass) {
	s, t := newSource(pass.source), pass.targets
	partials := p.columnPartials(pass.sums, s.Rows, tileSide)
	inRuns := s.aligned(s.Norm.Gamma, s.Norm.Beta, pass.dense, t.rows.Codes, t.cols.Codes, t.rows.widen.Out, t.cols.widen.Out)
	// One packed BF16 patch leaves registers for a third block.
	blocks := 2
	if inRuns && s.readsOneBF16Patch() && s.Format == quant.BF16 && !t.rows.Spec.Hadamard && !t.cols.Spec.Hadamard && !t.rows.Spec.FitScales {
		blocks = 3
	}
	stored, copies := s.Tensor()
	trim := s.Norm.Present() || s.count(whole) < len(s.views) || s.Expr.Steps().Evaluate(make([]float32, len(s.views))...) != 0
	// Late loads wait for each other unless they need no test. Other casts gain nothing, and keep one module for all shapes.
	inside := s.late() != 0 && s.Rows%tileSide == 0 && s.Cols/s.parts()%tileSide == 0 && t.mirror()
	settings := slices.Concat(t.defines(), s.defines(
		"NORM", s.Norm.Present(), "COPIES", copies && stored.Format == s.Format, "TRIM", trim,
		"DENSE", optionalFormat(pass.dense), "SUMS", pass.sums.Present(), "MEASURE", pass.measure, "ALIGNED", inRuns, "BLOCKS", blocks,
		"INSIDE", inside, "LATE", s.late(), "PARTS", s.parts(),
	))
	p.launchOn(s, variant{"quantizers/cast.cu", "cast", settings}, tiled(backend.Tensor{Rows: s.Rows, Cols: s.Cols / s.parts()}),
		s.Norm.Gamma, s.Norm.Beta, s.Norm.Stats, s.Norm.ZeroCentered, pass.dense, t.table(p), partials)
}
