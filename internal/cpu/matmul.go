package cpu

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// A task computes one tile of the output. A strip of A stays in the L1 cache while
// a block of packed B, tileDepth x tileCols, streams past it from L2.
const (
	tileRows  = 16 * simd.Strip
	tileCols  = 256
	tileDepth = 256
	// slabSize limits the elements of B that are packed at once.
	slabSize = 1 << 21
)

// matMul packs a slab of B's rows, multiplies all of A by it, and goes on to the
// next. Only tileDepth decides the order of a sum, so the other sizes may follow
// the number of threads.
func (p *program) matMul(k *backend.MatMul) error {
	if format := k.A.Codes.Format; format != quant.FP32 && format != quant.BF16 {
		return fmt.Errorf("MatMul takes an FP32 or BF16 first factor, not %v: widen it first", format)
	} else if k.HasFewRows() {
		p.fewRows(k)
		return nil
	} else if suitsTiles(k) {
		p.tileProducts(1, 1, k)
		return nil
	}
	_, depth := k.A.Shape()
	slabCols := max(slabSize/depth/tileCols, 1) * tileCols
	for first := 0; first < k.Out.Cols; first += slabCols {
		p.scratch.restart()
		s := p.newSlab(k, first, min(slabCols, k.Out.Cols-first))
		p.pack(s)
		p.multiply(s)
	}
	return nil
}

// batchedMatMul takes the products as slabs, as many at once as slabSize allows.
func (p *program) batchedMatMul(k *backend.BatchedMatMul) {
	if suitsTiles(k.Part(0)) {
		parts := make([]*backend.MatMul, k.Batch)
		for i := range parts {
			parts[i] = k.Part(i)
		}
		alpha, beta := k.Coefficients()
		p.tileProducts(alpha, beta, parts...)
		return
	}
	atOnce := max(slabSize/k.Part(0).B.Codes.Len(), 1)
	for first := 0; first < k.Batch; first += atOnce {
		p.scratch.restart()
		slabs := make([]*slab, min(atOnce, k.Batch-first))
		for i := range slabs {
			slabs[i] = p.newSlab(k.Part(first+i), 0, k.Out.Cols)
			slabs[i].alpha, slabs[i].beta = k.Coefficients()
		}
		p.pack(slabs...)
		p.multiply(slabs...)
	}
}

func (p *program) newSlab(k *backend.MatMul, first, cols int) *slab {
	s := &slab{MatMul: k, first: first, cols: cols, padded: backend.RoundUp(cols, simd.Panel), alpha: 1, beta: 1}
	_, s.depth = k.A.Shape()
	s.packed = p.scratch.temporary(quant.FP32, s.depth, s.padded)
	return s
}

// eachSlab adds a step with count tasks for each slab.
func (p *program) eachSlab(slabs []*slab, count int, task func(w worker, s *slab, i int)) {
	p.parallel(len(slabs)*count, func(w worker, i int) { task(w, slabs[i/count], i%count) })
}

// slab is the part of a MatMul that makes cols columns of the output, from first on.
type slab struct {
	*backend.MatMul
	first, cols, padded, depth int
	// alpha multiplies the product, and beta the addend.
	alpha, beta float32
	// packed is Bᵀ in blocks of tileDepth rows, each cut into panels that are dense.
	packed backend.Tensor
}

// staging is where a worker keeps its copies of a tile of A, of the output and of the bias, and its simd.Streams.
type staging struct{ a, c, bias, ahead span }

// panel returns packed B from row k on, in the panel that starts at col, and the
// distance to the next panel.
func (s *slab) panel(k, col int) (panel simd.Matrix, next int) {
	blockStart := k / tileDepth * tileDepth
	blockDepth := min(tileDepth, s.depth-blockStart)
	at := blockStart*s.padded + col*blockDepth + (k-blockStart)*simd.Panel
	return simd.Matrix{Data: floats(s.packed)[at:], Stride: simd.Panel}, blockDepth * simd.Panel
}

// pack and multiply take slabs of one shape.
func (p *program) pack(slabs ...*slab) {
	s := slabs[0]
	if s.B.Codes.Format.Bits() <= 8 {
		p.packCodes(s)
		return
	}
	// Each task reads long runs of B's memory. A thread packs the columns that it will multiply.
	depth, width := tileDepth, 64
	if s.B.Transposed {
		depth, width = 32, backend.RoundUp(ceilDiv(s.cols, backend.RoundUp(ceilDiv(s.cols, 512), p.engine.threads)), simd.Panel)
	}
	down := ceilDiv(s.depth, depth)
	p.eachSlab(slabs, down*ceilDiv(s.cols, width), func(_ worker, s *slab, i int) {
		k, first := i%down*depth, i/down*width
		rows := min(depth, s.depth-k)
		for col := first; col < min(first+width, s.cols); col += simd.Panel {
			panel, _ := s.panel(k, col)
			cols := min(simd.Panel, s.cols-col)
			if cols < simd.Panel {
				clear(panel.Data[:rows*simd.Panel])
			}
			view{s.B.Codes, !s.B.Transposed}.load(panel, k, s.first+col, rows, cols)
		}
	})
}

// packCodes is pack for a B in FP8 or FP4, which it decodes a panel at a time.
func (p *program) packCodes(s *slab) {
	codes, buffer := p.newDecoder(s.B.Packed), p.scratch.local(simd.Panel*s.depth)
	p.eachBand(bands{s.cols, s.depth, simd.Panel}, func(w worker, r band) {
		values := w.matrix(buffer, s.depth)
		clear(values.Data[r.rows*s.depth:])
		codes.decode(w, values.Data, band{first: s.first + r.first, rows: r.rows})
		for k := 0; k < s.depth; k += tileDepth {
			panel, _ := s.panel(k, r.first)
			simd.Transpose(panel, values.From(0, k).Stored(), simd.Panel, min(tileDepth, s.depth-k))
		}
	})
}

// tile is part of a slab's output.
type tile struct{ row, col, rows, cols int }

func (p *program) multiply(slabs ...*slab) {
	s := slabs[0]
	rows, threads := s.Out.Rows, ceilDiv(p.engine.threads, len(slabs))
	across := ceilDiv(s.cols, tileCols)
	down := ceilDiv(rows, tileRows)
	// Equal tiles, as many for each thread, keep all busy to the end.
	for down*across%threads != 0 && down*across < 8*threads && rows/down >= 4*simd.Strip {
		down++
	}
	across = max(across, ceilDiv(threads, down))
	height, width := backend.RoundUp(ceilDiv(rows, down), simd.Lanes), backend.RoundUp(ceilDiv(s.cols, across), simd.PanelsAtOnce()*simd.Panel)
	down, across = ceilDiv(rows, height), ceilDiv(s.cols, width)
	room := staging{p.scratch.local(height * stagedStride), p.scratch.local(height * width), p.scratch.local(width), p.scratch.local(16)}
	p.eachSlab(slabs, down*across, func(w worker, s *slab, i int) {
		row, col := i%down*height, i/down*width
		s.compute(w, room, tile{row, col, min(height, rows-row), min(width, s.cols-col)})
	})
}

// stagedStride keeps the rows of a copy of A in different sets of the cache.
const stagedStride = tileDepth + simd.Panel

func (s *slab) compute(w worker, room staging, t tile) {
	col := s.first + t.col
	product := simd.Product{Rows: t.rows, Panels: ceilDiv(t.cols, simd.Panel), AStep: 1, Alpha: scaleOf(s.A.Scale) * scaleOf(s.B.Scale) * s.alpha}
	if s.Bias.Present() {
		product.Bias = w.floats(room.bias)
		view{tensor: s.Bias}.load(simd.Matrix{Data: product.Bias}, 0, col, 1, t.cols)
	}
	direct := s.Out.Format == quant.FP32 && t.cols%simd.Panel == 0
	if product.C = w.matrix(room.c, product.Panels*simd.Panel); direct {
		product.C = matrixOf(s.Out).From(t.row, col)
	}
	if s.Addend.Present() && direct && s.beta == 1 {
		product.Addend = matrixOf(s.Addend).From(t.row, col)
	} else if s.Addend.Present() {
		product.Addend = product.C
		view{tensor: s.Addend}.load(product.C, t.row, col, t.rows, t.cols)
		for row := 0; row < t.rows && s.beta != 1; row++ {
			simd.Scale(product.C.Row(row, t.cols), product.C.Row(row, t.cols), s.beta)
		}
	}
	product.Ahead = &backend.As[[2]simd.Stream](w.bytes(room.ahead))[0]
	for k := 0; k < s.depth; k += tileDepth {
		product.Depth = min(tileDepth, s.depth-k)
		product.B, product.BPanel = s.panel(k, t.col)
		s.addBlock(w.matrix(room.a, stagedStride), product, t, k, !direct && k+tileDepth >= s.depth)
		product.Bias, product.Addend = nil, product.C
	}
}

// addBlock runs a tile's product for the depth from k on, a strip at a time, and rounds each into the
// output if it stores. Whatever a strip reads or writes in memory is fetched during the arithmetic before.
func (s *slab) addBlock(staged simd.Matrix, whole simd.Product, t tile, k int, stores bool) {
	a, strip, out := view{s.A.Codes, s.A.Transposed}, whole, storedAt(s.Out, t.row, s.first+t.col)
	var rows simd.Stored // of A, if each strip widens its own
	switch {
	case a.transposed:
		a.load(staged, t.row, k, t.rows, whole.Depth)
	case a.tensor.Format == quant.FP32:
		staged = matrixOf(a.tensor).From(t.row, k)
	default:
		rows = storedAt(a.tensor, t.row, k)
	}
	next, nextStep := s.nextOfA(t, k, whole.Panels)
	written := simd.StreamOf(out.Bytes, out.Stride, simd.Panel*s.Out.Format.Bits()/8)
	for row := 0; row < t.rows; row += strip.Rows {
		if strip.Rows, strip.A = simd.StripOf(t.rows-row), staged; rows.Bytes != nil {
			simd.Load(staged, rows.From(row), strip.Rows, whole.Depth)
		} else {
			strip.A = staged.From(row, 0)
		}
		if strip.C = whole.C.From(row, 0); whole.Addend.Data != nil {
			strip.Addend = whole.Addend.From(row, 0)
		}
		strip.Ahead[0], strip.Ahead[1] = next, next
		if strip.Ahead[0][0] += uintptr(row * nextStep); stores {
			strip.Ahead[1] = written
			strip.Ahead[1][0] += uintptr(row * out.Stride)
		}
		if strip.Run(); stores {
			simd.Store(out.From(row), strip.C, strip.Rows, t.cols)
		}
	}
}

// nextOfA returns the part of A to fetch during a block's first strip, and how far that moves with each row. It is
// the next strip or, if A is transposed, a share of the next block, which after the last is that of the tile below.
func (s *slab) nextOfA(t tile, k, panels int) (next simd.Stream, step int) {
	size := s.A.Codes.Format.Bits() / 8
	if !s.A.Transposed {
		from := storedAt(s.A.Codes, min(t.row+simd.Strip, s.Out.Rows-1), k)
		return simd.StreamOf(from.Bytes, from.Stride, ceilDiv(min(tileDepth, s.depth-k)*size, panels)), from.Stride
	}
	if k += tileDepth; k >= s.depth {
		t.row, k = min(t.row+t.rows, s.Out.Rows-1), 0
	}
	from := storedAt(s.A.Codes, k, t.row)
	return simd.StreamOf(from.Bytes, t.rows*size/(simd.Strip-1), from.Stride), ceilDiv(panels, simd.Strip) * from.Stride
}
