package cpu

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/quant"
)

// Attention in BF16, where the processor multiplies that as it is. A task takes a block of queries at a time,
// with a row of scores for each. As on a GPU, the softmax and its gradient are rounded to BF16 for their products.
const block = simd.TileBlock

func attendsByTiles(a *backend.Attention) bool {
	return a.Q.Format == quant.BF16 && simd.MultipliesBF16()
}

// tileHeads is what both passes need of a worker's memory.
type tileHeads struct {
	heads
	// pitch is the elements of a row of scores, and padded those of a head.
	pitch, padded     int
	left, scores, out span
}

func (p *program) newTileHeads(a *backend.Attention) *tileHeads {
	h := &tileHeads{heads: newHeads(a)}
	h.pitch, h.padded = backend.RoundUp(h.Keys, block)+block, backend.RoundUp(h.Width, block)
	h.left, h.scores, h.out = p.tiles(block, max(h.Keys, h.Width, tileQueries)), p.scratch.local(block*h.pitch), p.scratch.local(block*h.padded)
	return h
}

// tiles reserves room for a packed factor.
func (p *program) tiles(rows, depth int) span {
	return p.scratch.local(simd.TilesSize(rows, depth) / 4)
}

// byToken and byElement are count tokens of a head, as a factor whose rows are those, or the head's elements.
func (h *tileHeads) byToken(from simd.Stored, count int) simd.Factor {
	return simd.Factor{Stored: from, Rows: count, Depth: h.Width}
}

func (h *tileHeads) byElement(from simd.Stored, count int) simd.Factor {
	return simd.Factor{Stored: from, Rows: h.Width, Depth: count, Transposed: true}
}

// multiply stores left times the transpose of right in sums.
func (h *tileHeads) multiply(w worker, sums simd.Matrix, left simd.Factor, right simd.Tiles, adds bool) {
	simd.Pack(w.bytes(h.left), left, false).Multiply(sums, right, adds, simd.Factor{})
}

// maskedScores returns those of a block of queries, for whole blocks of the keys that its last query sees.
func (h *tileHeads) maskedScores(w worker, at panel, keys simd.Tiles) (scores simd.Matrix, seen int) {
	scores, seen = w.matrix(h.scores, h.pitch), backend.RoundUp(h.Visible(at.sequence, at.first+at.count-1), block)
	h.multiply(w, scores, h.byToken(h.queryRows(h.Q, at), at.count), keys.Part(seen, 0, h.Width), false)
	for i := range at.count {
		row := scores.Row(i, seen)
		simd.Scale(row, row, h.scale)
		copy(row[h.Visible(at.sequence, at.first+i):], hidden[:])
	}
	return scores, seen
}

// hidden is as many scores as a row can hide.
var hidden = func() (scores [2 * block]float32) {
	simd.Spread(scores[:], []float32{float32(math.Inf(-1))}, len(scores))
	return scores
}()

func (h *tileHeads) rounded(w worker, s span, row int) simd.Stored {
	return simd.Stored{Bytes: w.bytes(s)[2*row*h.pitch:], Stride: 2 * h.pitch, BF16: true}
}

func (p *program) tileAttention(a *backend.Attention) {
	h := p.newTileHeads(a)
	k, v, weights := p.tiles(h.Keys, h.Width), p.tiles(h.Width, h.Keys), p.scratch.local(block*h.pitch/2)
	p.parallel(a.Batch*a.Heads, func(w worker, task int) {
		sequence, head := task/a.Heads, task%a.Heads
		length, out := a.Length(sequence), w.matrix(h.out, h.padded)
		keys := simd.Pack(w.bytes(k), h.byToken(h.keyRows(a.K, sequence, head/h.Group), length), true)
		values := simd.Pack(w.bytes(v), h.byElement(h.keyRows(a.V, sequence, head/h.Group), length), true)
		for first := 0; first < h.Queries; first += block {
			at := panel{sequence, head, first, min(block, h.Queries-first)}
			scores, seen := h.maskedScores(w, at, keys)
			var totals [block]float32
			for i, logSums := 0, h.logSums(at); i < at.count; i++ {
				row := scores.Row(i, seen)
				largest := simd.Max(row)
				totals[i] = simd.Exp(row, row, largest)
				logSums[i] = largest + float32(math.Log(float64(totals[i])))
			}
			simd.Store(h.rounded(w, weights, 0), scores, at.count, seen)
			h.multiply(w, out, simd.Factor{Stored: h.rounded(w, weights, 0), Rows: at.count, Depth: seen}, values.Part(h.Width, 0, seen), false)
			for i, total := range totals[:at.count] {
				simd.Scale(out.Row(i, h.padded), out.Row(i, h.padded), 1/total)
			}
			simd.Store(h.queryRows(backend.Whole(a.Out), at), out, at.count, h.Width)
		}
	})
}

// tileQueries is how many queries' P and dS wait for the products that add to dV and dK.
const tileQueries = 256

// tileBackward has attentionBackward's formulas, and its tasks.
type tileBackward struct {
	*tileHeads
	grads *backend.AttentionBackward
	// k and v are by token, and turnedK by element. So is right, for some queries' dOut or Q.
	k, v, turnedK, right span
	p, dS                span // tileQueries x pitch, in BF16
	dP, zeros, dOut      span
	dK, dV               span // Keys x padded
}

func (p *program) tileAttentionBackward(k *backend.AttentionBackward) {
	h := &tileBackward{tileHeads: p.newTileHeads(&k.Forward), grads: k}
	h.k, h.v, h.turnedK, h.right = p.tiles(h.Keys, h.Width), p.tiles(h.Keys, h.Width), p.tiles(h.Width, h.Keys), p.tiles(h.Width, tileQueries)
	h.p, h.dS = p.scratch.local(tileQueries*h.pitch/2), p.scratch.local(tileQueries*h.pitch/2)
	h.dP, h.zeros, h.dOut = p.scratch.local(block*h.pitch), p.scratch.local(h.pitch), p.scratch.local(block*h.padded)
	h.dK, h.dV = p.scratch.local(h.pitch*h.padded), p.scratch.local(h.pitch*h.padded)
	kvHeads := h.Heads / h.Group
	p.parallel(h.Batch*kvHeads, func(w worker, task int) {
		sequence, kvHead := task/kvHeads, task%kvHeads
		length, keyRows := h.Length(sequence), h.keyRows(h.K, sequence, kvHead)
		keys, turned := simd.Pack(w.bytes(h.k), h.byToken(keyRows, length), true), simd.Pack(w.bytes(h.turnedK), h.byElement(keyRows, length), true)
		values := simd.Pack(w.bytes(h.v), h.byToken(h.keyRows(h.V, sequence, kvHead), length), true)
		for _, s := range []span{h.zeros, h.dK, h.dV} {
			clear(w.bytes(s))
		}
		for head := kvHead * h.Group; head < (kvHead+1)*h.Group; head++ {
			for first := 0; first < h.Queries; first += tileQueries {
				all := panel{sequence, head, first, min(tileQueries, h.Queries-first)}
				for row := 0; row < all.count; row += block {
					h.queryGradients(w, panel{sequence, head, first + row, min(block, all.count-row)}, row, keys, turned, values)
				}
				h.addToKeys(w, h.dV, h.p, all, backend.Whole(k.DOut))
				h.addToKeys(w, h.dK, h.dS, all, h.Q)
			}
		}
		store := func(to backend.Columns, sums span) {
			clear(w.floats(sums)[length*h.padded:]) // a NaN may have reached the hidden keys of the last block
			simd.Store(h.keyRows(to, sequence, kvHead), w.matrix(sums, h.padded), h.Keys, h.Width)
		}
		store(k.DK, h.dK)
		store(k.DV, h.dV)
	})
}

// queryGradients writes a block's dQ, and leaves its P and its scaled dS from a row on.
func (h *tileBackward) queryGradients(w worker, at panel, row int, keys, turned, values simd.Tiles) {
	weights, seen := h.maskedScores(w, at, keys)
	storedDOut, dP := h.queryRows(backend.Whole(h.grads.DOut), at), w.matrix(h.dP, h.pitch)
	h.multiply(w, dP, h.byToken(storedDOut, at.count), values.Part(seen, 0, h.Width), false)
	dOut, out := w.matrix(h.dOut, h.padded), w.matrix(h.out, h.padded)
	simd.Load(dOut, storedDOut, at.count, h.Width)
	simd.Load(out, h.queryRows(backend.Whole(h.Out), at), at.count, h.Width)
	for i, logSum := range h.logSums(at) {
		p, dS := weights.Row(i, seen), dP.Row(i, seen)
		simd.Exp(p, p, logSum)
		simd.Normalize(dS, dS, p, w.floats(h.zeros), simd.Stats{Mean: simd.Dot(dOut.Row(i, h.Width), out.Row(i, h.Width)), Rstd: h.scale})
	}
	simd.Store(h.rounded(w, h.p, row), weights, at.count, seen)
	simd.Store(h.rounded(w, h.dS, row), dP, at.count, seen)
	h.multiply(w, out, simd.Factor{Stored: h.rounded(w, h.dS, row), Rows: at.count, Depth: seen}, turned.Part(h.Width, 0, seen), false)
	simd.Store(h.queryRows(h.grads.DQ, at), out, at.count, h.Width)
}

// addToKeys adds to each key's sum some queries' vectors, by their weights.
func (h *tileBackward) addToKeys(w worker, sums, weights span, at panel, vectors backend.Columns) {
	right := simd.Pack(w.bytes(h.right), h.byElement(h.queryRows(vectors, at), at.count), true)
	key := 0
	for row := 0; row < at.count; row += block {
		// The blocks of queries before this one see none of these keys.
		for seen := h.Visible(at.sequence, at.first+min(row+block, at.count)-1); key < seen; key += block {
			left := simd.Factor{Stored: h.rounded(w, weights, 0), Rows: h.pitch, Depth: at.count, Transposed: true}.Part(key, row, block, at.count)
			h.multiply(w, w.matrix(sums, h.padded).From(key, 0), left, right.Part(h.Width, row, left.Depth), true)
		}
	}
}
