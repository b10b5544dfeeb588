package plan

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// This file plans products/product.cuh. A cluster takes two tiles, one below the other, and a tile is two panels.
const clusterRows, panelCols = 2 * tileSide, tileSide / 2

// suitsProduct reports whether product.cuh can do k.
func (p *plan) suitsProduct(k *backend.MatMul) bool {
	for _, f := range []backend.Factor{k.A, k.B} {
		if f.Codes.Format.Bits() != 8 || f.BlockScales.Present() || !f.Scale.Present() || f.Codes.Cols%16 != 0 || !suitsCuBLASLt(f.Codes) {
			return false
		}
	}
	return p.arch == 90 && p.checkMatMul(k) == nil && k.FastAccumulation && !k.Addend.Present() && k.Out.Format == quant.BF16 &&
		aligned(k.Out) && k.Out.Len() > 0 && k.A.Codes.Cols > 0 && (k.A.Codes.Format != quant.E5M2 || k.B.Codes.Format != quant.E5M2)
}

// productCall is what every entry point of product.cuh takes.
type productCall struct {
	geometry
	settings []string
	args     []any
}

// productCall plans k with its panels that many columns apart. Unless it is kept, Out is not written.
func (p *plan) productCall(k *backend.MatMul, panelStep int, keep bool) productCall {
	const threads, cachedBytes, squareBand = 512, 8 << 20, 6
	rows, cols, terms := k.Out.Rows, k.Out.Cols, k.A.Codes.Cols
	band := squareBand
	if k.B.Codes.Size() > cachedBytes {
		band = max(band, cachedBytes/(clusterRows*terms)) // each band reads all of B from memory
	}
	pairs := blocksFor(rows, clusterRows) * blocksFor(cols, tileSide)
	call := productCall{geometry: line(2*min(pairs, p.multiprocessors/2), threads)}
	ragged := rows%clusterRows != 0 || cols%tileSide != 0
	call.shared = hopperSharedBytes
	call.settings = defines(
		"A_FORMAT", k.A.Codes.Format, "B_FORMAT", k.B.Codes.Format, "BIAS", k.Bias.Present(), "KEEP", keep, "ALIGNED", true,
		"PANEL_STEP", panelStep, "BAND", band, "RAGGED", ragged, "INSIDE", !ragged, "SHARED_BYTES", call.shared)
	mapOf := func(t backend.Tensor, boxRows int) backend.Tensor { return p.tensorMaps(1, boxRows, backend.Whole(t)) }
	call.args = []any{mapOf(k.A.Codes, tileSide), mapOf(k.B.Codes, panelCols), mapOf(k.Out, warpLanes), k.A.Scale, k.B.Scale, k.Bias, rows, cols, terms}
	return call
}

// productLoss plans a product and the loss of its result as one pass, if it can.
func (p *plan) productLoss(k *backend.MatMul, loss *backend.CrossEntropy) bool {
	const file, rowsEach = "products/product_loss.cu", 8
	if !p.suitsProduct(k) || loss.Logits != k.Out || loss.GradScale != 0 {
		return false
	}
	rows, cols := k.Out.Rows, k.Out.Cols
	call, partials := p.productCall(k, panelCols, true), p.scratch(quant.FP32, blocksFor(cols, tileSide), 2*rows)
	p.launchSized(variant{file, "product_loss", call.settings}, call.geometry, slices.Concat(call.args, []any{partials})...)
	p.launchSized(variant{file, "product_losses", call.settings}, line(blocksFor(rows, rowsEach), rowsEach*warpLanes),
		rows, cols, partials, k.Out, loss.Targets, loss.Counted, loss.Losses, loss.LogSums)
	return true
}
