package plan

import (
	"math/bits"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/expr"
	"github.com/octocoral-ml/octocoral/quant"
)

// productCast is productThen for casts.
func (p *plan) productCast(k *backend.MatMul, followers []backend.Follower) (planned int) {
	cast := followers[0].Kernel.(*backend.Cast)
	t, settings, delayed := delayedTargets(cast)
	if !p.suitsProduct(k) || !delayed || cast.Dense.Present() && cast.Dense.Format != quant.BF16 {
		return 0
	}
	e, ok := newEpilogue(k.Out, cast)
	if !ok || !e.aligned(cast.Dense) {
		return 0
	}
	planned = 2
	var second, secondTable backend.Tensor
	formula := expr.Number(0)
	if len(followers) > 1 {
		other := followers[1].Kernel.(*backend.Cast)
		if t, same, ok := e.secondCast(other); ok {
			planned, second, secondTable, formula = 3, other.Cols.Codes, t.table(p), same
		}
	}
	call, partials := p.productCall(k, e.panelStep, !followers[0].Discard), p.columnPartials(cast.ColumnSums, e.Rows, tileSide)
	settings = slices.Concat(settings, call.settings, e.defines(
		"PARTS", e.parts, "STAGED", e.staged, "EARLY", e.early, "BATCH", e.batch(), "DENSE", cast.Dense.Present(), "SUMS", e.sums,
		"SECOND_CODES", optionalFormat(second), "SECOND_FORMULA", formula.Steps().CUDA()))
	p.launchOn(e.source, variant{"products/product_cast.cu", "product_cast", settings}, call.geometry,
		slices.Concat(call.args, []any{cast.Dense, t.rows.Codes, t.cols.Codes, t.table(p), partials, second, secondTable})...)
	return planned
}

// secondCast returns k's targets, and its formula in terms of e's inputs, if the epilogue can make it too.
func (e epilogue) secondCast(k *backend.Cast) (t *targets, formula *expr.Expr, ok bool) {
	t, _, delayed := delayedTargets(k)
	formula, shared := k.Source.Within(e.Source)
	transposedOnly := k.Cols.Present() && !k.Rows.Present() && !k.Dense.Present() && !k.ColumnSums.Present()
	return t, formula, delayed && shared && transposedOnly && e.parts == 1 && k.Source.Format == quant.BF16
}

// epilogue is a source as product_cast.cu takes it, by the names of its defines.
type epilogue struct {
	source
	panelStep, parts int
	staged, early    int // a bit for each input
	sums             bool
}

// newEpilogue reports whether each tile of a cast reads, of a product's result, no more than one worker has at hand.
func newEpilogue(result backend.Tensor, cast *backend.Cast) (e epilogue, ok bool) {
	from := cast.Source
	e = epilogue{source: newSource(from), panelStep: panelCols, parts: 1, sums: cast.ColumnSums.Present()}
	switch {
	case from.Rows != result.Rows || from.Format != quant.BF16 || from.Norm.Present() || e.count(scattered) > 0:
		return e, false
	case from.Cols == result.Cols:
	case 2*from.Cols == result.Cols && from.Cols%panelCols == 0 && from.Cols > panelCols:
		e.panelStep = from.Cols
	case from.Cols == 2*result.Cols && result.Cols%panelCols == 0:
		e.parts = 2
	default:
		return e, false
	}
	for i, v := range from.Inputs {
		switch {
		case v.Origin != backend.Stored || e.views[i].spacing == repeated && v.Tensor.Buffer != result.Buffer:
			continue
		case v.Tensor.Buffer != result.Buffer:
			e.early |= 1 << i
		case v.Tensor.Offset != result.Offset || e.views[i].spacing == repeated || !e.readsOwnTile(v.Layout, result.Cols):
			return e, false
		default:
			e.staged |= 1 << i
			e.views[i].spacing, e.views[i].handle, e.views[i].place = staged, uint64(v.Layout.Start), placeOf(v.Layout, from.Rows, from.Cols)
		}
		if sides, split := v.Layout.Split(from.Rows, e.parts, from.Cols/e.parts); e.parts > 1 && (!split || sides[1][0].Stride != 0) {
			return e, false // the parts share one load
		}
	}
	return e, e.staged != 0 && e.earlyWords() <= mostEarlyWords
}

// readsOwnTile reports whether each run of a view lies in the same row of the result, and in the panels that give its tile.
func (e epilogue) readsOwnTile(l backend.Layout, cols int) bool {
	sides, ok := l.Split(e.Rows, e.Cols)
	if !ok || e.Rows > 1 && !slices.Equal(sides[0], []backend.Axis{{Size: e.Rows, Stride: cols}}) {
		return false
	}
	span := tileSide
	if e.panelStep != panelCols || e.sums { // a panel's sums overwrite it before the next is cast
		span = panelCols
	}
	for col := 0; col < e.Cols/e.parts; col += runLength {
		at := l.At(col)
		if at >= cols || at%e.Cols/span != col/span {
			return false
		}
	}
	return true
}

// mostEarlyWords is the registers that a thread has for a row's loads.
const mostEarlyWords = 16

func (e epilogue) earlyWords() (words int) {
	for i, v := range e.Inputs {
		words += e.early >> i & 1 * v.Tensor.Format.Bits() / 4
	}
	return words
}

// batch returns the most rows whose loads fit in a thread's registers.
func (e epilogue) batch() int {
	const room = 64
	rows := runLength
	for rows*(e.earlyWords()+4*bits.OnesCount(uint(e.staged))) > room && rows > 1 {
		rows /= 2
	}
	return rows
}
