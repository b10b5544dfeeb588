package cpu

import (
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// bandSize is about how many elements a task takes: few enough to stay in cache,
// and enough to be worth handing out.
const bandSize = 8192

// bands cuts a matrix into runs of whole rows.
type bands struct{ rows, cols, height int }

// band is rows first to first+rows-1.
type band struct{ index, first, rows int }

// newBands returns bands whose height is a multiple of step.
func newBands(rows, cols, step int) bands {
	return bands{rows, cols, min(backend.RoundUp(max(bandSize/cols, 1), step), rows)}
}

func (b bands) count() int { return ceilDiv(b.rows, b.height) }
func (b bands) size() int  { return b.height * b.cols }

func (b bands) at(i int) band { return band{i, i * b.height, min(b.height, b.rows-i*b.height)} }

func ceilDiv(n, step int) int { return (n + step - 1) / step }

// of returns the band's rows of t.
func (r band) of(t backend.Tensor) backend.Tensor { return t.Slice(r.first, r.rows) }

// column returns t as one column, whose bands are runs of elements.
func column(t backend.Tensor) backend.Tensor { return t.Reshape(t.Len(), 1) }

// floats is backend.Elements for FP32, quick enough to call for every row.
func floats(t backend.Tensor) []float32 {
	if t.Buffer == nil {
		return nil
	}
	return backend.As[float32](t.Buffer.Host[t.Offset:][:4*t.Rows*t.Cols])
}

func matrixOf(t backend.Tensor) simd.Matrix { return simd.Matrix{Data: floats(t), Stride: t.Cols} }

// storedAt returns an FP32 or BF16 tensor from an element on.
func storedAt(t backend.Tensor, row, col int) simd.Stored {
	size, bf16 := 4, t.Format == quant.BF16
	if bf16 {
		size = 2
	}
	host := t.Buffer.Host[t.Offset : t.Offset+t.Len()*size]
	return simd.Stored{Bytes: host[(row*t.Cols+col)*size:], Stride: t.Cols * size, BF16: bf16}
}

// read returns the unscaled values of t: its own memory if it is FP32, or else
// widened into buffer.
func read(t backend.Tensor, buffer []float32) []float32 {
	switch t.Format {
	case quant.FP32:
		return floats(t)
	case quant.BF16:
		simd.Load(simd.Matrix{Data: buffer}, storedAt(t, 0, 0), 1, t.Len())
	default:
		simd.Decode(buffer[:t.Len()], backend.Elements[byte](t), 1, t.Format)
	}
	return buffer[:t.Len()]
}

// room returns where to compute what write will then store in t.
func room(t backend.Tensor, buffer []float32) []float32 {
	if t.Format == quant.FP32 {
		return floats(t)
	}
	return buffer[:t.Len()]
}

// write rounds values into an FP32 or BF16 tensor, unless they are there already.
func write(t backend.Tensor, values []float32) {
	if t.Format != quant.FP32 || &floats(t)[0] != &values[0] {
		simd.Store(storedAt(t, 0, 0), simd.Matrix{Data: values}, 1, t.Len())
	}
}

// scaleOf returns the factor in an optional Scale tensor.
func scaleOf(scale backend.Tensor) float32 {
	if !scale.Present() {
		return 1
	}
	return floats(scale)[0]
}

// view is an FP32 or BF16 tensor, or its transpose.
type view struct {
	tensor     backend.Tensor
	transposed bool
}

func (v view) flipped() view { return view{v.tensor, !v.transposed} }

func (v view) shape() (rows, cols int) {
	if v.transposed {
		return v.tensor.Cols, v.tensor.Rows
	}
	return v.tensor.Rows, v.tensor.Cols
}

// load copies the rows x cols block at (row, col).
func (v view) load(dst simd.Matrix, row, col, rows, cols int) {
	if v.transposed {
		simd.Transpose(dst, storedAt(v.tensor, col, row), cols, rows)
	} else {
		simd.Load(dst, storedAt(v.tensor, row, col), rows, cols)
	}
}

// tallBand is the least height of a band that is read transposed, or that leaves a
// row of partial results.
const tallBand = 16

// sumRows adds a step that totals the rows of partial into an optional gradient.
func (p *program) sumRows(g backend.Gradient, partial backend.Tensor) {
	if !g.Present() {
		return
	}
	p.eachBand(newBands(partial.Cols, partial.Rows, tallBand), func(_ worker, r band) {
		total := floats(g.Tensor)[r.first:][:r.rows]
		if !g.Accumulate {
			clear(total)
		}
		addRows(total, matrixOf(partial).From(0, r.first), partial.Rows)
	})
}

func addRows(total []float32, m simd.Matrix, rows int) {
	for row := range rows {
		simd.Add(total, total, m.Row(row, len(total)))
	}
}
