package plan

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// These are packed_product.cu's: the rows of either factor in a tile, and the bytes of a lane's load.
const packedTile, packedChunk = 16, 16

// isMixed reports whether B is narrower than A, which cuBLASLt cannot multiply.
func isMixed(k *backend.MatMul) bool {
	a := k.A.Codes.Format.Bits()
	return a > 8 && k.B.Codes.Format.Bits() < a
}

// suitsPacked reports whether packed_product.cu can do k, and should.
func suitsPacked(k *backend.MatMul) bool {
	b, block := k.B.Codes, k.B.Spec.Block
	scales := !k.B.BlockScales.Present() || block.Cols == 0
	if k.B.BlockScales.Present() && k.B.BlockScales.Format != quant.FP32 {
		scales = block.Cols >= 16
	}
	return (isMixed(k) || k.HasFewRows() && b.Format == quant.BF16) && scales && !k.A.Transposed && !k.B.Transposed &&
		b.Len() > 0 && k.Out.Len() > 0 && b.Cols <= mostPackedDepth && b.Cols*b.Format.Bits()%(8*packedChunk) == 0 && address(b)%packedChunk == 0
}

// mostPackedDepth is what a block's threads can hold of a row of A.
const mostPackedDepth = 1 << 15

// productAfter plans a cast within the product that reads its result, if it can.
func (p *plan) productAfter(cast *backend.Cast, k *backend.MatMul, discard bool) bool {
	if !discard || !suitsPacked(k) || cast.Source.Norm.Known || k.Addend.Buffer == cast.Dense.Buffer || p.checkMatMul(k) != nil {
		return false
	}
	p.packedProduct(k, cast.Source)
	return true
}

// packedProduct plans k, whose A is a source. The order of its sums depends on the depth alone.
func (p *plan) packedProduct(k *backend.MatMul, a backend.Source) {
	const mostOwnRows, mostOwnBytes = 4, 56 << 10
	b, rows := k.B.Codes, k.Out.Rows
	a.Rows, a.Cols = rows, b.Cols
	terms, warps := 1, 8
	if k.A.Codes.Format == quant.FP32 {
		terms = 3
	}
	if b.RowSize() > tune("WIDE", 4096) {
		warps = 16
	}
	columns, pitch := min(rows, packedTile)*terms, (b.Cols/runLength/2*2+3)*runLength
	g := line(0, warps*warpLanes)
	g.shared = 2 * warps * columns * packedTile * 4
	var staged backend.Tensor
	// Two launches are on a multiprocessor at once, if their threads keep to 64 registers.
	resident := tune("RESIDENT", 32) / warps
	if own := 2 * columns * pitch; rows <= mostOwnRows && own <= mostOwnBytes {
		g.shared += own
	} else {
		staged = p.scratch(quant.BF16, rows*terms, pitch)
	}
	if columns > 8 || k.B.BlockScales.Present() && k.B.BlockScales.Format != quant.FP32 {
		resident = 16 / warps
	}
	tiles := blocksFor(b.Rows, packedTile)
	blocks := blocksFor(tiles, blocksFor(tiles, p.multiprocessors*max(tune("GRID", 16)/warps, 1)))
	if tiles > 4000 {
		blocks = blocksFor(tiles, blocksFor(tiles, p.multiprocessors*tune("HEADGRID", 32)/warps))
	}
	g.grid = dim3{x: blocks, y: blocksFor(rows, packedTile)}

	s, n := newSource(a), a.Norm
	v := variant{"products/packed_product.cu", "packed_stage", s.defines(
		"A_FORMAT", k.A.Codes.Format, "B_FORMAT", b.Format, "FACTORS", optionalFormat(k.B.BlockScales), "OUT", k.Out.Format, "NORM", n.Present(),
		"DEPTH", b.Cols, "WARPS", warps, "BLOCKS", resident, "TILES", blocksFor(columns, 8), "STAGED", staged.Present(), "ALIGNED", s.aligned(n.Gamma, n.Beta),
		"RING", tune("RING", 4), "AHEAD", tune("AHEAD", 64)<<10*warps/8,
	)}
	args := []any{n.Gamma, n.Beta, n.Epsilon, n.RMS, n.ZeroCentered, n.Stats, staged}
	if staged.Present() {
		p.launchOn(s, v, line(rows, warps*warpLanes), args...)
		p.overlap()
	}
	v.entry = "packed_product"
	p.launchOn(s, v, g, append(args, b.Rows, b, k.B.BlockScales, sideShift(k.B.Spec.Block.Rows), sideShift(k.B.Spec.Block.Cols),
		k.A.Scale, k.B.Scale, k.Bias, k.Addend, k.Out)...)
	p.overlap(b, k.B.BlockScales)
}
