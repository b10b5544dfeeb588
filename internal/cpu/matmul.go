package cpu

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// A task computes one tile of the output. It packs a block of B, tileDepth x tileCols, which stays in its
// L2 cache while all the tile's rows of A pass, a strip at a time. No two threads share anything that they
// write, which would be dear between cores with no cache in common.
const (
	tileRows  = 1026
	tileCols  = 256
	tileDepth = 256
	// stagedRows is how many of a transposed A's are copied at once, and stagedStride keeps them in different sets of the cache.
	stagedRows, stagedStride = 16 * simd.Strip, tileDepth + simd.Panel
)

func (p *program) matMul(k *backend.MatMul) error {
	if format := k.A.Codes.Format; format != quant.FP32 && format != quant.BF16 {
		return fmt.Errorf("MatMul takes an FP32 or BF16 first factor, not %v: widen it first", format)
	} else if k.HasFewRows() {
		p.fewRows(k)
	} else {
		p.products(1, 1, k)
	}
	return nil
}

func (p *program) batchedMatMul(k *backend.BatchedMatMul) {
	parts := make([]*backend.MatMul, k.Batch)
	for i := range parts {
		parts[i] = k.Part(i)
	}
	alpha, beta := k.Coefficients()
	p.products(alpha, beta, parts...)
}

// tile is part of a product's output.
type tile struct{ row, col, rows, cols int }

// cut returns the size of equal tiles, no larger than most and in multiples of step, of which each
// thread gets as many. A task packs its own parts of both factors, which is least work if a tile has lean rows to a column.
func (p *program) cut(products []*backend.MatMul, most, step tile, lean int) tile {
	rows, cols := products[0].Out.Rows, products[0].Out.Cols
	down, across := ceilDiv(rows, most.rows), ceilDiv(cols, most.cols)
	for threads := ceilDiv(p.engine.threads, len(products)); down*across%threads != 0 && down*across < 4*threads; {
		if rows/down > lean*cols/across {
			down++
		} else {
			across++
		}
	}
	return tile{rows: backend.RoundUp(ceilDiv(rows, down), step.rows), cols: backend.RoundUp(ceilDiv(cols, across), step.cols)}
}

// eachTile adds a step with a task for each tile of each product.
func (p *program) eachTile(products []*backend.MatMul, size tile, task func(worker, *backend.MatMul, tile)) {
	rows, cols := products[0].Out.Rows, products[0].Out.Cols
	down, across := ceilDiv(rows, size.rows), ceilDiv(cols, size.cols)
	p.parallel(len(products)*down*across, func(w worker, i int) {
		row, col := i/across%down*size.rows, i%across*size.cols
		task(w, products[i/(down*across)], tile{row, col, min(size.rows, rows-row), min(size.cols, cols-col)})
	})
}

// panelWork is where a worker keeps its part of a product in FP32.
type panelWork struct {
	// alpha multiplies the product, and beta the addend.
	alpha, beta float32
	// b is Bᵀ, in panels that are dense. ahead is a simd.Product's.
	a, b, c, bias, ahead span
	// codes reads a B in FP8 or FP4, a panel at a time into decoded.
	codes   decoder
	decoded span
}

// products plans some of one shape. Only tileDepth decides the order of a sum, so the tiles may follow the number of threads.
func (p *program) products(alpha, beta float32, all ...*backend.MatMul) {
	if suitsTiles(all[0]) {
		p.tileProducts(alpha, beta, all)
		return
	}
	size := p.cut(all, tile{rows: tileRows, cols: tileCols}, tile{rows: simd.Lanes, cols: simd.PanelsAtOnce() * simd.Panel}, tileRows/tileCols)
	work := &panelWork{alpha: alpha, beta: beta, a: p.scratch.local(stagedRows * stagedStride), b: p.scratch.local(tileDepth * size.cols)}
	work.c, work.bias, work.ahead = p.scratch.local(size.rows*size.cols), p.scratch.local(size.cols), p.scratch.local(cacheLine/4)
	if b := all[0].B; b.Codes.Format.Bits() <= 8 {
		work.codes, work.decoded = p.newDecoder(b.Packed), p.scratch.local(simd.Panel*tileDepth)
	}
	p.eachTile(all, size, work.compute)
}

// pack copies the block of B that a tile needs for some depth from k on.
func (s *panelWork) pack(w worker, b backend.Factor, t tile, k, depth int) {
	rows := depth
	if b.Transposed {
		rows = 32 // so that few rows of memory are being read at once
	}
	for first := 0; first < depth; first += rows {
		for col := 0; col < t.cols; col += simd.Panel {
			panel, count, cols := w.matrix(s.b, simd.Panel).From(col/simd.Panel*depth+first, 0), min(rows, depth-first), min(simd.Panel, t.cols-col)
			if cols < simd.Panel {
				clear(panel.Data[:count*simd.Panel])
			}
			if b.Codes.Format.Bits() > 8 {
				view{b.Codes, !b.Transposed}.load(panel, k+first, t.col+col, count, cols)
				continue
			}
			s.codes.decodeColumns(w, w.floats(s.decoded), band{first: t.col + col, rows: cols}, k, depth)
			simd.Transpose(panel, w.matrix(s.decoded, depth).Stored(), cols, depth)
		}
	}
}

func (s *panelWork) compute(w worker, k *backend.MatMul, t tile) {
	product := simd.Product{
		Panels: ceilDiv(t.cols, simd.Panel), AStep: 1, B: w.matrix(s.b, simd.Panel), Alpha: scaleOf(k.A.Scale) * scaleOf(k.B.Scale) * s.alpha,
		Ahead: &backend.As[[2]simd.Stream](w.bytes(s.ahead))[0],
	}
	if k.Bias.Present() {
		product.Bias = w.floats(s.bias)
		view{tensor: k.Bias}.load(simd.Matrix{Data: product.Bias}, 0, t.col, 1, t.cols)
	}
	direct := k.Out.Format == quant.FP32 && t.cols%simd.Panel == 0
	if product.C = w.matrix(s.c, product.Panels*simd.Panel); direct {
		product.C = matrixOf(k.Out).From(t.row, t.col)
	}
	if k.Addend.Present() && direct && s.beta == 1 {
		product.Addend = matrixOf(k.Addend).From(t.row, t.col)
	} else if k.Addend.Present() {
		product.Addend = product.C
		view{tensor: k.Addend}.load(product.C, t.row, t.col, t.rows, t.cols)
		for row := 0; row < t.rows && s.beta != 1; row++ {
			simd.Scale(product.C.Row(row, t.cols), product.C.Row(row, t.cols), s.beta)
		}
	}
	_, depth := k.A.Shape()
	for first := 0; first < depth; first += tileDepth {
		product.Depth = min(tileDepth, depth-first)
		product.BPanel = product.Depth * simd.Panel
		s.pack(w, k.B, t, first, product.Depth)
		for row := 0; row < t.rows; row += stagedRows {
			part := tile{t.row + row, t.col, min(stagedRows, t.rows-row), t.cols}
			addBlock(k, w.matrix(s.a, stagedStride), product.From(row), part, first, !direct && first+tileDepth >= depth)
		}
		product.Bias, product.Addend = nil, product.C
	}
}

// addBlock runs some rows' product for the depth from k on, a strip at a time, and rounds each into the
// output if it stores. Whatever a strip reads or writes in memory is fetched during the arithmetic before.
func addBlock(m *backend.MatMul, staged simd.Matrix, whole simd.Product, t tile, k int, stores bool) {
	a, strip, out := view{m.A.Codes, m.A.Transposed}, whole, storedAt(m.Out, t.row, t.col)
	var rows simd.Stored // of A, if each strip widens its own
	switch {
	case a.transposed:
		a.load(staged, t.row, k, t.rows, whole.Depth)
	case a.tensor.Format == quant.FP32:
		staged = matrixOf(a.tensor).From(t.row, k)
	default:
		rows = storedAt(a.tensor, t.row, k)
	}
	next, nextStep := nextOfA(m, t, k, whole.Panels)
	written := simd.StreamOf(out.Bytes, out.Stride, simd.Panel*m.Out.Format.Bits()/8)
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
// the next strip or, if A is transposed, a share of the next rows.
func nextOfA(m *backend.MatMul, t tile, k, panels int) (next simd.Stream, step int) {
	size := m.A.Codes.Format.Bits() / 8
	if !m.A.Transposed {
		from := storedAt(m.A.Codes, min(t.row+simd.Strip, m.Out.Rows-1), k)
		return simd.StreamOf(from.Bytes, from.Stride, ceilDiv(min(tileDepth, m.A.Codes.Cols-k)*size, panels)), from.Stride
	}
	from := storedAt(m.A.Codes, k, min(t.row+t.rows, m.Out.Rows-1))
	return simd.StreamOf(from.Bytes, t.rows*size/(simd.Strip-1), from.Stride), ceilDiv(panels, simd.Strip) * from.Stride
}
