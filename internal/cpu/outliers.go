package cpu

import (
	"encoding/binary"
	"math"
	"math/bits"
	"sort"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// The blocks under which values are clamped by tensor and by column, instead of by row.
var wholeTensor, wholeColumn = quant.Block{}, quant.Block{Cols: 1}

// findOutliers adds a step that writes out's residual, if it has one, and returns
// where it leaves each group's bounds.
func (p *program) findOutliers(out backend.Packed, in view) backend.Tensor {
	rows, cols := in.shape()
	groups := numeric.OutlierGroups(out.Spec, rows, cols)
	found := p.scratch.temporary(quant.FP32, groups.Count, 2)
	marks := p.scratch.local(2 * ceilDiv(groups.Length, 64))
	if out.Spec.Block == wholeTensor {
		all := p.scratch.temporary(quant.FP32, rows, cols)
		p.parallel(1, func(w worker, _ int) {
			in.load(matrixOf(all), 0, 0, rows, cols)
			b := selectBounds(floats(all), groups.Low, groups.High, false)
			backend.Elements[bounds](found)[0] = b
			if out.OutlierValues.Present() {
				in.load(matrixOf(all), 0, 0, rows, cols)
				residualOf(out).keep(0, floats(all), b, w.bytes(marks))
			}
		})
		return found
	}
	if out.Spec.Block == wholeColumn {
		in = in.flipped()
	}
	b := newBands(groups.Count, groups.Length, simd.Lanes)
	k, buffer := p.newRanker(in, groups.Low, groups.High, false), p.scratch.local(b.size())
	p.eachBand(b, func(w worker, r band) {
		limits := backend.Elements[bounds](r.of(found))
		k.find(w, limits, r.first)
		if out.OutlierValues.Present() {
			m, kept := w.matrix(buffer, groups.Length), residualOf(out)
			in.load(m, r.first, 0, r.rows, groups.Length)
			for i, limit := range limits {
				kept.keep(r.first+i, m.Row(i, groups.Length), limit, w.bytes(marks))
			}
		}
	})
	return found
}

// clampBand limits a band, whose rows are dense, to its groups' bounds.
func clampBand(m simd.Matrix, r band, block quant.Block, limits []bounds) {
	for row := range r.rows {
		x := m.Row(row, m.Stride)
		switch block {
		case wholeTensor:
			simd.Clamp(x, limits[0].low, limits[0].high)
		case wholeColumn:
			for col, limit := range limits {
				if x[col] < limit.low {
					x[col] = limit.low
				} else if x[col] > limit.high {
					x[col] = limit.high
				}
			}
		default:
			simd.Clamp(x, limits[r.first+row].low, limits[r.first+row].high)
		}
	}
}

// residual is the memory of a packed matrix's outliers.
type residual struct {
	positions []byte
	values    []uint16
	slots     int // in a group
	wide      bool
}

func residualOf(p backend.Packed) residual {
	return residual{
		positions: backend.Elements[byte](p.OutlierPositions), values: backend.Elements[uint16](p.OutlierValues),
		slots: p.OutlierValues.Cols, wide: p.OutlierPositions.Format == backend.Int32,
	}
}

func (r residual) position(slot int) int {
	if r.wide {
		return int(binary.LittleEndian.Uint32(r.positions[4*slot:]))
	}
	return int(binary.LittleEndian.Uint16(r.positions[2*slot:]))
}

func (r residual) put(slot, position int, value float32) {
	if r.wide {
		binary.LittleEndian.PutUint32(r.positions[4*slot:], uint32(position))
	} else {
		binary.LittleEndian.PutUint16(r.positions[2*slot:], uint16(position))
	}
	r.values[slot] = uint16(math.Float32bits(value) >> 16)
}

// keep fills a group's slots with what clamping removes from x. marks is room for a
// bit for each value, in whole 64-bit words.
func (r residual) keep(group int, x []float32, b bounds, marks []byte) {
	simd.Outside(marks, x, b.low, b.high)
	slot := group * r.slots
	for at := 0; at < len(marks); at += 8 {
		for word := binary.LittleEndian.Uint64(marks[at:]); word != 0; word &= word - 1 {
			position := 8*at + bits.TrailingZeros64(word)
			r.put(slot, position, numeric.SaturateBF16(x[position]-min(max(x[position], b.low), b.high)))
			slot++
		}
	}
	for ; slot < (group+1)*r.slots; slot++ {
		r.put(slot, 0, 0)
	}
}

// add adds to x[0], x[stride] and so on a group's outliers at count positions from
// first on. Only a group's first slot can hold position 0 and not be spare.
func (r residual) add(x []float32, stride, group, first, count int) {
	start, skipped := group*r.slots, 0
	if first > 0 {
		skipped = sort.Search(r.slots, func(i int) bool {
			position := r.position(start + i)
			return position >= first || position == 0 && i > 0
		})
	}
	for slot := start + skipped; slot < start+r.slots; slot++ {
		at := r.position(slot) - first
		if at < 0 || at >= count {
			return
		}
		if value := math.Float32frombits(uint32(r.values[slot]) << 16); value != 0 {
			x[at*stride] += value
		}
	}
}

// addToBand adds the outliers that lie in a band, whose rows are dense.
func (r residual) addToBand(x []float32, in band, cols int, block quant.Block) {
	switch block {
	case wholeTensor:
		r.add(x, 1, 0, in.first*cols, len(x))
	case wholeColumn:
		for col := range cols {
			r.add(x[col:], cols, col, in.first, in.rows)
		}
	default:
		for row := range in.rows {
			r.add(x[row*cols:], 1, in.first+row, 0, cols)
		}
	}
}
