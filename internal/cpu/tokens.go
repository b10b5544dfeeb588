package cpu

import (
	"math"
	"sort"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
)

func (p *program) embed(k *backend.Embed) {
	cols := k.Out.Cols
	token, position, table := p.scratch.local(cols), p.scratch.local(cols), p.newDecoder(k.Table)
	p.eachBand(newBands(k.Out.Rows, cols, 1), func(w worker, r band) {
		for i, id := range backend.Elements[int32](k.IDs)[r.first:][:r.rows] {
			row := r.first + i
			values := w.floats(token)
			if table.decode(w, values, band{first: int(id), rows: 1}); k.Table.Scale.Present() {
				simd.ScaleWithin(values, values, scaleOf(k.Table.Scale), math.MaxFloat32)
			}
			if k.Positions.Present() {
				simd.Add(values, values, loadRow(k.Positions, k.Position(row), w.floats(position)))
			}
			write(k.Out.Slice(row, 1), values)
		}
	})
}

// loadRow copies a row, which unlike a Slice must lie within the tensor.
func loadRow(t backend.Tensor, row int, buffer []float32) []float32 {
	simd.Load(simd.Matrix{Data: buffer}, storedAt(t, row, 0), 1, t.Cols)
	return buffer
}

func (p *program) embedBackward(k *backend.EmbedBackward) {
	p.addRowsAt(k.DTable, k.DOut, func(token int) int { return int(backend.Elements[int32](k.IDs)[token]) })
	p.addRowsAt(k.DPositions, k.DOut, func(token int) int { return token % k.Period })
}

// addRowsAt adds each row i of x to row place(i) of an optional gradient. Each task
// owns some of the gradient's rows and goes through all of x in order.
func (p *program) addRowsAt(g backend.Gradient, x backend.Tensor, place func(int) int) {
	if !g.Present() {
		return
	}
	buffer := p.scratch.local(x.Cols)
	p.eachBand(newBands(g.Rows, g.Cols, ceilDiv(g.Rows, p.engine.threads)), func(w worker, r band) {
		own := matrixOf(r.of(g.Tensor))
		if !g.Accumulate {
			clear(own.Data)
		}
		for i := range x.Rows {
			if row := place(i) - r.first; row >= 0 && row < r.rows {
				simd.Add(own.Row(row, x.Cols), own.Row(row, x.Cols), read(x.Slice(i, 1), w.floats(buffer)))
			}
		}
	})
}

func (p *program) crossEntropy(k *backend.CrossEntropy) {
	buffer := p.scratch.local(k.Logits.Cols)
	p.eachBand(newBands(k.Logits.Rows, k.Logits.Cols, 1), func(w worker, r band) {
		losses := floats(k.Losses)[r.first:]
		keep := func(i int, logSum float32) {
			if k.LogSums.Present() {
				floats(k.LogSums)[r.first+i] = logSum
			}
		}
		for i, target := range backend.Elements[int32](k.Targets)[r.first:][:r.rows] {
			row, x := k.Logits.Slice(r.first+i, 1), w.floats(buffer)
			if !k.Counts(r.first + i) {
				keep(i, math.MaxFloat32)
				if losses[i] = 0; k.GradScale != 0 {
					clear(backend.Elements[byte](row))
				}
				continue
			}
			logits := read(row, x)
			largest, wanted := simd.Max(logits), logits[target]
			total := simd.Exp(x, logits, largest)
			logTotal := float32(math.Log(float64(total)))
			losses[i] = largest - wanted + logTotal
			keep(i, largest+logTotal)
			if k.GradScale != 0 {
				x[target] -= total
				simd.Scale(x, x, k.Scale()/total)
				write(row, x)
			}
		}
	})
}

func (p *program) largest(k *backend.Largest) {
	buffer := p.scratch.local(k.In.Count)
	p.parallel(k.In.Rows, func(w worker, row int) {
		list, length := backend.Elements[backend.Entry](k.Out.Slice(row, 1)), 0
		for column, value := range read(k.In.Row(row), w.floats(buffer)) {
			if !numeric.Finite(value) {
				p.flagNonFinite()
			}
			if at := sort.Search(length, func(i int) bool { return list[i].Value < value }); at < len(list) {
				length = min(length+1, len(list))
				copy(list[at+1:length], list[at:])
				list[at] = backend.Entry{Column: int32(column), Value: value + 0}
			}
		}
	})
}
