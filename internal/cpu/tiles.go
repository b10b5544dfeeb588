package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// A task packs a slab of B, which stays in its L2 cache. It then packs a block of A's rows
// at a time, which stays in L1 for stepDepth while the slab streams past it.
const (
	stepDepth, slabDepth = 512, 2048
	tileSlabSize         = 600 << 10 // elements
)

func suitsTiles(k *backend.MatMul) bool {
	return k.A.Codes.Format == quant.BF16 && k.B.Codes.Format == quant.BF16 && simd.MultipliesBF16()
}

func tileFactor(f backend.Factor) simd.Factor {
	rows, depth := f.Shape()
	return simd.Factor{Stored: storedAt(f.Codes, 0, 0), Rows: rows, Depth: depth, Transposed: f.Transposed}
}

// share returns the size of each of that many equal parts, in whole blocks.
func share(total, parts int) int { return backend.RoundUp(ceilDiv(total, parts), simd.TileBlock) }

// tileWork is how products of one shape are cut, and where a worker keeps its part.
type tileWork struct {
	width, slabDepth, stepDepth int
	alpha, beta                 float32
	a, b, sums, bias            span
}

// tileProducts multiplies BF16 as it is, in products of one shape. Each sum runs
// along the whole depth in order, so the cuts may follow the number of threads.
func (p *program) tileProducts(alpha, beta float32, products []*backend.MatMul) {
	const mostKeptRows, mostSide = 512, 2048
	_, depth := products[0].A.Shape()
	t := &tileWork{alpha: alpha, beta: beta, slabDepth: share(depth, ceilDiv(depth, slabDepth))}
	t.stepDepth = share(t.slabDepth, ceilDiv(t.slabDepth, stepDepth))
	most, kept := tile{rows: mostSide, cols: min(tileSlabSize/t.slabDepth, mostSide)}, block
	if depth > t.slabDepth {
		most.rows = mostKeptRows // whose sums wait for the next slab
	}
	size := p.cut(products, most, tile{rows: block, cols: block}, 1)
	if t.width = size.cols; depth > t.slabDepth {
		kept = size.rows
	}
	t.a = p.tiles(simd.TileBlock, t.stepDepth)
	t.b = p.tiles(t.width, backend.RoundUp(t.slabDepth, t.stepDepth))
	t.sums, t.bias = p.scratch.local(kept*t.sumsStride()), p.scratch.local(t.width)
	p.eachTile(products, size, t.compute)
}

// sumsStride keeps the rows of the sums in different sets of the cache.
func (t *tileWork) sumsStride() int { return t.width + simd.Panel }

func (t *tileWork) compute(w worker, k *backend.MatMul, at tile) {
	a, b := tileFactor(k.A), tileFactor(k.B)
	finish := simd.Finish{Bias: w.floats(t.bias), Alpha: scaleOf(k.A.Scale) * scaleOf(k.B.Scale) * t.alpha, Beta: t.beta}
	if clear(finish.Bias); k.Bias.Present() {
		view{tensor: k.Bias}.load(simd.Matrix{Data: finish.Bias}, 0, at.col, 1, at.cols)
	}
	for first := 0; first < a.Depth; first += t.slabDepth {
		var steps [slabDepth / stepDepth]simd.Tiles
		depth := min(t.slabDepth, a.Depth-first)
		slab := steps[:ceilDiv(depth, t.stepDepth)]
		for i := range slab {
			room := w.bytes(t.b)[i*simd.TilesSize(t.width, t.stepDepth):]
			slab[i] = simd.Pack(room, b.Part(at.col, first, at.cols, depth).Part(0, i*t.stepDepth, at.cols, t.stepDepth), true)
		}
		own := a.Part(at.row, first, at.rows, depth)
		for row := 0; row < at.rows; row += simd.TileBlock {
			sums := w.matrix(t.sums, t.sumsStride())
			if a.Depth > t.slabDepth {
				sums = sums.From(row, 0)
			}
			for i, right := range slab {
				left := simd.Pack(w.bytes(t.a), own.Part(row, i*t.stepDepth, simd.TileBlock, t.stepDepth), false)
				left.Multiply(sums, right, first+i > 0, ahead(own, row+simd.TileBlock, i, len(slab)))
			}
			if first+depth < a.Depth {
				continue
			}
			if finish.Out = storedAt(k.Out, at.row+row, at.col); k.Addend.Present() {
				finish.Addend = storedAt(k.Addend, at.row+row, at.col)
			}
			finish.Run(sums, min(simd.TileBlock, at.rows-row), at.cols)
		}
	}
}

// ahead returns one of so many parts of a's block at a row, cut along its memory, or nothing beyond a's end.
func ahead(a simd.Factor, row, part, parts int) simd.Factor {
	k, rows, depth := 0, simd.TileBlock, a.Depth
	if a.Transposed {
		depth = ceilDiv(depth, parts)
		k = part * depth
	} else {
		rows = ceilDiv(rows, parts)
		row += part * rows
	}
	if row >= a.Rows || k >= a.Depth {
		return simd.Factor{}
	}
	return a.Part(row, k, rows, depth)
}
