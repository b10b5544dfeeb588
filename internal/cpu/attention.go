package cpu

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
)

// A task is one head of one sequence, and takes its queries a panel at a time.
// Scores are kept transposed, keys x queries, so that each query has a lane and
// the softmax needs no sums across lanes.
const queries = simd.Panel

// causalMask hides from each query of a panel the keys of the diagonal that follow its own.
var causalMask = func() (mask [queries * queries]float32) {
	for i := range mask {
		if key, query := i/queries, i%queries; key > query {
			mask[i] = float32(math.Inf(-1))
		}
	}
	return mask
}()

// heads finds each head of an Attention.
type heads struct {
	*backend.Attention
	backend.AttentionShape
	scale float32
}

func newHeads(a *backend.Attention) heads {
	return heads{a, a.Shape(), float32(1 / math.Sqrt(float64(a.Shape().Width)))}
}

// panelHeads is what both passes need of a worker's memory.
type panelHeads struct {
	heads
	padded  int  // Width, in whole panels
	k, v    span // Keys x padded
	lanes   span // Width x queries: a panel of Q or of dOut, transposed
	weights span // Keys x queries
	rows    span // queries x padded: a panel of results
}

func (p *program) newPanelHeads(a *backend.Attention) *panelHeads {
	h := &panelHeads{heads: newHeads(a)}
	h.padded = backend.RoundUp(h.Width, simd.Panel)
	h.k, h.v = p.scratch.local(h.Keys*h.padded), p.scratch.local(h.Keys*h.padded)
	h.lanes, h.weights = p.scratch.local(h.Width*queries), p.scratch.local(h.Keys*queries)
	h.rows = p.scratch.local(queries * h.padded)
	return h
}

// panel is count queries of one head, from first on.
type panel struct{ sequence, head, first, count int }

func (h *panelHeads) panelAt(sequence, head, first int) panel {
	return panel{sequence, head, first, min(queries, h.Queries-first)}
}

// queryRows returns a panel's part of Q, of Out or of their gradients.
func (h *heads) queryRows(c backend.Columns, at panel) simd.Stored {
	return storedAt(c.Tensor, at.sequence*h.Queries+at.first, c.First+at.head*h.Width)
}

// keyRows returns a key-value head's part of K, of V or of their gradients.
func (h *heads) keyRows(c backend.Columns, sequence, kvHead int) simd.Stored {
	return storedAt(c.Tensor, sequence*h.Keys, c.First+kvHead*h.Width)
}

func (h *heads) logSums(at panel) []float32 {
	return floats(h.LogSumExp)[(at.sequence*h.Heads+at.head)*h.Queries+at.first:][:at.count]
}

// load copies count tokens' vectors into the worker's memory.
func (h *panelHeads) load(w worker, to span, from simd.Stored, count int) simd.Matrix {
	m := w.matrix(to, h.padded)
	simd.Load(m, from, count, h.Width)
	return m
}

// loadKeys copies a head's keys and values, but not the hidden ones.
func (h *panelHeads) loadKeys(w worker, sequence, kvHead int) (k, v simd.Matrix) {
	length := h.Length(sequence)
	return h.load(w, h.k, h.keyRows(h.K, sequence, kvHead), length), h.load(w, h.v, h.keyRows(h.V, sequence, kvHead), length)
}

// across returns the product of the vectors of a panel's keys, in a, with those of its
// count queries, in from. Its result has a row for each key.
func (h *panelHeads) across(w worker, dst span, a simd.Matrix, from simd.Stored, count int) simd.Product {
	lanes := w.matrix(h.lanes, queries)
	if count < queries {
		clear(lanes.Data)
	}
	simd.Transpose(lanes, from, count, h.Width)
	return simd.Product{Panels: 1, Depth: h.Width, C: w.matrix(dst, queries), A: a, AStep: 1, B: lanes, Alpha: 1}
}

// scores returns a panel's masked scores, plus an optional bias, for the keys that its last query sees.
func (h *panelHeads) scores(w worker, at panel, bias []float32) []float32 {
	product := h.across(w, h.weights, w.matrix(h.k, h.padded), h.queryRows(h.Q, at), at.count)
	product.Alpha, product.Bias = h.scale, bias
	// The diagonal starts at the last key of the first query.
	diagonal, end := h.Visible(at.sequence, at.first)-1, h.Visible(at.sequence, at.first+at.count-1)
	if product.Rows = diagonal; diagonal > 0 {
		product.Run()
	}
	product.Rows, product.A, product.C = end-diagonal, product.A.From(diagonal, 0), product.C.From(diagonal, 0)
	product.Addend = simd.Matrix{Data: causalMask[:], Stride: queries}
	product.Run()
	return w.floats(h.weights)[:end*queries]
}

// gather stores, for each of count queries, alpha times the sum of the keys' vectors by their weights.
func (h *panelHeads) gather(w worker, dst simd.Stored, weights []float32, vectors simd.Matrix, count int, alpha float32) {
	product := simd.Product{
		Rows: count, Panels: h.padded / simd.Panel, Depth: len(weights) / queries, C: w.matrix(h.rows, h.padded),
		A: simd.Matrix{Data: weights, Stride: 1}, AStep: queries, B: vectors, BPanel: simd.Panel, Alpha: alpha,
	}
	product.Run()
	simd.Store(dst, product.C, count, h.Width)
}

// scatter adds to each key's sum alpha times count queries' vectors by their weights.
func (h *panelHeads) scatter(sums simd.Matrix, weights []float32, vectors simd.Matrix, count int, alpha float32) {
	product := simd.Product{
		Rows: len(weights) / queries, Panels: h.padded / simd.Panel, Depth: count, C: sums, Addend: sums,
		A: simd.Matrix{Data: weights, Stride: queries}, AStep: 1, B: vectors, BPanel: simd.Panel, Alpha: alpha,
	}
	product.Run()
}

func (p *program) attention(a *backend.Attention) {
	if attendsByTiles(a) {
		p.tileAttention(a)
		return
	}
	h := p.newPanelHeads(a)
	p.parallel(a.Batch*a.Heads, func(w worker, task int) {
		sequence, head := task/a.Heads, task%a.Heads
		_, v := h.loadKeys(w, sequence, head/h.Group)
		for first := 0; first < h.Queries; first += queries {
			at := h.panelAt(sequence, head, first)
			weights := h.scores(w, at, nil)
			logSums := simd.Softmax(weights)
			copy(h.logSums(at), logSums[:])
			h.gather(w, h.queryRows(backend.Whole(a.Out), at), weights, v, at.count, 1)
		}
	})
}

// attentionBackward computes, with P the softmax and E each query's dOut·Out,
//
//	dS = P * (dOut Vᵀ - E), dQ = scale dS K, dK = scale dSᵀ Q, dV = Pᵀ dOut
//
// A task takes all the heads of a group in turn, as they add to the same dK and dV.
func (p *program) attentionBackward(k *backend.AttentionBackward) {
	if attendsByTiles(&k.Forward) {
		p.tileAttentionBackward(k)
		return
	}
	h := p.newPanelHeads(&k.Forward)
	dKSums, dVSums := p.scratch.local(h.Keys*h.padded), p.scratch.local(h.Keys*h.padded)
	dScores, grads := p.scratch.local(h.Keys*queries), p.scratch.local(queries*h.padded)
	biases, kvHeads := p.scratch.local(2*queries), h.Heads/h.Group
	p.parallel(h.Batch*kvHeads, func(w worker, task int) {
		sequence, kvHead := task/kvHeads, task%kvHeads
		keys, v := h.loadKeys(w, sequence, kvHead)
		dK, dV := w.matrix(dKSums, h.padded), w.matrix(dVSums, h.padded)
		clear(dK.Data)
		clear(dV.Data)
		for head := kvHead * h.Group; head < (kvHead+1)*h.Group; head++ {
			for first := 0; first < h.Queries; first += queries {
				at := h.panelAt(sequence, head, first)
				storedDOut := h.queryRows(backend.Whole(k.DOut), at)
				dOut := h.load(w, grads, storedDOut, at.count)
				out := h.load(w, h.rows, h.queryRows(backend.Whole(h.Out), at), at.count)
				minusLogSums, minusExpected := w.floats(biases)[:queries], w.floats(biases)[queries:]
				clear(w.floats(biases))
				for i, logSum := range h.logSums(at) {
					minusLogSums[i], minusExpected[i] = -logSum, -simd.Dot(dOut.Row(i, h.Width), out.Row(i, h.Width))
				}
				weights := h.scores(w, at, minusLogSums)
				simd.Exp(weights, weights, 0)
				h.scatter(dV, weights, dOut, at.count, 1)

				product := h.across(w, dScores, v, storedDOut, at.count)
				product.Rows, product.Bias = len(weights)/queries, minusExpected
				product.Run()
				dS := w.floats(dScores)[:len(weights)]
				simd.Multiply(dS, dS, weights)
				h.scatter(dK, dS, h.load(w, h.rows, h.queryRows(h.Q, at), at.count), at.count, h.scale)
				h.gather(w, h.queryRows(k.DQ, at), dS, keys, at.count, h.scale)
			}
		}
		simd.Store(h.keyRows(k.DK, sequence, kvHead), dK, h.Keys, h.Width)
		simd.Store(h.keyRows(k.DV, sequence, kvHead), dV, h.Keys, h.Width)
	})
}
