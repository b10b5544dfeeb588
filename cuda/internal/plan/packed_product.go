package plan

import (
	"math/bits"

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

// packedLayout is how packed_product.cu shares out a product, by the names of its defines.
type packedLayout struct {
	rows, warps, ring, turn, blocks int
	// pitch is the elements of a term's row. shared is the bytes of all but the terms, and room the most there can be.
	terms, pitch, shared, room int
}

// layOutPacked lets the order of a sum depend on B's depth and format alone, not on the rows of A.
func (p *plan) layOutPacked(k *backend.MatMul) packedLayout {
	const stepBytes = 4 * packedChunk
	b := k.B.Codes
	l := packedLayout{rows: min(1<<bits.Len(uint(k.Out.Rows-1)), packedTile), warps: 8, terms: 1, room: 98 << 10}
	steps, tiles, ringSteps := blocksFor(b.RowSize(), stepBytes), blocksFor(b.Rows, packedTile), 32
	if steps >= 64 {
		l.warps = 16
	}
	if p.arch == 90 {
		ringSteps, l.room = 64, 128<<10 // which leaves room for a block of the next launch
	}
	if k.A.Codes.Format == quant.FP32 {
		l.terms = 3
	}
	each := blocksFor(tiles, 2*p.multiprocessors)
	l.blocks, l.ring, l.turn = blocksFor(tiles, each), ringSteps/l.warps, max(8/l.rows, 1)
	l.pitch = steps*stepBytes*8/b.Format.Bits() + runLength
	l.shared = l.warps * (l.ring*2*warpLanes*packedChunk + min(l.turn, each)*l.rows*l.terms*packedTile*4)
	return l
}

// packedProduct plans k, whose A is a source.
func (p *plan) packedProduct(k *backend.MatMul, a backend.Source) {
	const mostOwnRows = 2
	b, rows, l := k.B.Codes, k.Out.Rows, p.layOutPacked(k)
	g := geometry{dim3{x: l.blocks, y: blocksFor(rows, l.rows)}, dim3{x: l.warps * warpLanes}, l.shared}
	var staged backend.Tensor
	if own := 2 * l.rows * l.terms * l.pitch; rows <= mostOwnRows && g.shared+own <= l.room {
		g.shared += own
	} else {
		staged = p.scratch(quant.BF16, g.grid.y*l.rows*l.terms, l.pitch)
	}
	resident := 2 // blocks, which leaves a thread 64 registers or more
	if l.rows*l.terms > 24 {
		resident = 1
	}
	a.Rows, a.Cols = rows, b.Cols
	s, n := newSource(a), a.Norm
	v := variant{"products/packed_product.cu", "packed_stage", s.defines(
		"A_FORMAT", k.A.Codes.Format, "B_FORMAT", b.Format, "FACTORS", optionalFormat(k.B.BlockScales), "OUT", k.Out.Format, "NORM", n.Present(),
		"DEPTH", b.Cols, "ROWS", l.rows, "WARPS", l.warps, "RING", l.ring, "TURN", l.turn, "BLOCKS", resident, "STAGED", staged.Present(),
		"ALIGNED", s.aligned(n.Gamma, n.Beta),
	)}
	args := []any{n.Gamma, n.Beta, n.Epsilon, n.RMS, n.ZeroCentered, n.Stats, staged}
	if staged.Present() {
		p.launchOn(s, v, line(rows, g.block.x), args...)
		p.overlap()
	}
	v.entry = "packed_product"
	p.launchOn(s, v, g, append(args, b.Rows, b, k.B.BlockScales, sideShift(k.B.Spec.Block.Rows), sideShift(k.B.Spec.Block.Cols),
		k.A.Scale, k.B.Scale, k.Bias, k.Addend, k.Out)...)
	p.overlap(b, k.B.BlockScales)
}
