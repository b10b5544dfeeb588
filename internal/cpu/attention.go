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

// causalMask hides from each query of a panel the keys of that panel that follow it.
var causalMask = func() (mask [queries * queries]float32) {
	for i := range mask {
		if key, query := i/queries, i%queries; key > query {
			mask[i] = float32(math.Inf(-1))
		}
	}
	return mask
}()

// heads is what both passes know of an Attention.
type heads struct {
	*backend.Attention
	tokens, width int
	padded        int // the width, in whole panels
	scale         float32
	k, v          span // tokens x padded
	lanes         span // width x queries: a panel of Q or of dOut, transposed
	weights       span // tokens x queries
	rows          span // queries x padded: a panel of results
}

func (p *program) newHeads(a *backend.Attention) *heads {
	h := &heads{Attention: a}
	h.tokens, h.width = a.Shape()
	h.padded, h.scale = backend.RoundUp(h.width, simd.Panel), float32(1/math.Sqrt(float64(h.width)))
	h.k, h.v = p.scratch.local(h.tokens*h.padded), p.scratch.local(h.tokens*h.padded)
	h.lanes, h.weights = p.scratch.local(h.width*queries), p.scratch.local(h.tokens*queries)
	h.rows = p.scratch.local(queries * h.padded)
	return h
}

// The parts of QKV. Out and its gradient have only the first.
const (
	partQ = iota
	partK
	partV
)

// at returns a head's part of a tensor, from a token on.
func (h *heads) at(t backend.Tensor, head, part, token int) simd.Stored {
	return storedAt(t, head/h.Heads*h.tokens+token, part*h.Out.Cols+head%h.Heads*h.width)
}

// load copies count tokens' vectors into the worker's memory.
func (h *heads) load(w worker, to span, from simd.Stored, count int) simd.Matrix {
	m := w.matrix(to, h.padded)
	simd.Load(m, from, count, h.width)
	return m
}

// across returns the product of the vectors of a panel's keys, in a, with those of its
// count queries, in from. Its result has a row for each key.
func (h *heads) across(w worker, dst span, a simd.Matrix, from simd.Stored, count int) simd.Product {
	lanes := w.matrix(h.lanes, queries)
	if count < queries {
		clear(lanes.Data)
	}
	simd.Transpose(lanes, from, count, h.width)
	return simd.Product{Panels: 1, Depth: h.width, C: w.matrix(dst, queries), A: a, AStep: 1, B: lanes, Alpha: 1}
}

// scores returns the masked scores, plus an optional bias, of count queries from first on.
func (h *heads) scores(w worker, head, first, count int, bias []float32) []float32 {
	product := h.across(w, h.weights, w.matrix(h.k, h.padded), h.at(h.QKV, head, partQ, first), count)
	product.Alpha, product.Bias = h.scale, bias
	if product.Rows = first; first > 0 {
		product.Run()
	}
	product.Rows, product.A, product.C = count, product.A.From(first, 0), product.C.From(first, 0)
	product.Addend = simd.Matrix{Data: causalMask[:], Stride: queries}
	product.Run()
	return w.floats(h.weights)[:(first+count)*queries]
}

// gather stores, for each of count queries, alpha times the sum of the keys' vectors by their weights.
func (h *heads) gather(w worker, dst simd.Stored, weights []float32, vectors simd.Matrix, count int, alpha float32) {
	product := simd.Product{
		Rows: count, Panels: h.padded / simd.Panel, Depth: len(weights) / queries, C: w.matrix(h.rows, h.padded),
		A: simd.Matrix{Data: weights, Stride: 1}, AStep: queries, B: vectors, BPanel: simd.Panel, Alpha: alpha,
	}
	product.Run()
	simd.Store(dst, product.C, count, h.width)
}

// scatter adds to each key's sum alpha times count queries' vectors by their weights.
func (h *heads) scatter(sums simd.Matrix, weights []float32, vectors simd.Matrix, count int, alpha float32) {
	product := simd.Product{
		Rows: len(weights) / queries, Panels: h.padded / simd.Panel, Depth: count, C: sums, Addend: sums,
		A: simd.Matrix{Data: weights, Stride: queries}, AStep: 1, B: vectors, BPanel: simd.Panel, Alpha: alpha,
	}
	product.Run()
}

func (p *program) attention(a *backend.Attention) {
	h := p.newHeads(a)
	p.parallel(a.Batch*a.Heads, func(w worker, head int) {
		h.load(w, h.k, h.at(a.QKV, head, partK, 0), h.tokens)
		v := h.load(w, h.v, h.at(a.QKV, head, partV, 0), h.tokens)
		for first := 0; first < h.tokens; first += queries {
			count := min(queries, h.tokens-first)
			weights := h.scores(w, head, first, count, nil)
			logSums := simd.Softmax(weights)
			copy(floats(a.LogSumExp)[head*h.tokens+first:], logSums[:count])
			h.gather(w, h.at(a.Out, head, partQ, first), weights, v, count, 1)
		}
	})
}

// attentionBackward computes, with P the softmax and E each query's dOut·Out,
//
//	dS = P * (dOut Vᵀ - E), dQ = scale dS K, dK = scale dSᵀ Q, dV = Pᵀ dOut
func (p *program) attentionBackward(k *backend.AttentionBackward) {
	h := p.newHeads(&k.Forward)
	dKSums, dVSums := p.scratch.local(h.tokens*h.padded), p.scratch.local(h.tokens*h.padded)
	dScores, grads := p.scratch.local(h.tokens*queries), p.scratch.local(queries*h.padded)
	p.parallel(h.Batch*h.Heads, func(w worker, head int) {
		keys := h.load(w, h.k, h.at(h.QKV, head, partK, 0), h.tokens)
		v := h.load(w, h.v, h.at(h.QKV, head, partV, 0), h.tokens)
		dK, dV := w.matrix(dKSums, h.padded), w.matrix(dVSums, h.padded)
		clear(dK.Data)
		clear(dV.Data)
		for first := 0; first < h.tokens; first += queries {
			count := min(queries, h.tokens-first)
			dOut := h.load(w, grads, h.at(k.DOut, head, partQ, first), count)
			out := h.load(w, h.rows, h.at(h.Out, head, partQ, first), count)
			var minusLogSums, minusExpected [queries]float32
			for i, logSum := range floats(h.LogSumExp)[head*h.tokens+first:][:count] {
				minusLogSums[i], minusExpected[i] = -logSum, -simd.Dot(dOut.Row(i, h.width), out.Row(i, h.width))
			}
			weights := h.scores(w, head, first, count, minusLogSums[:])
			simd.Exp(weights, weights, 0)
			h.scatter(dV, weights, dOut, count, 1)

			product := h.across(w, dScores, v, h.at(k.DOut, head, partQ, first), count)
			product.Rows, product.Bias = first+count, minusExpected[:]
			product.Run()
			dS := w.floats(dScores)[:len(weights)]
			simd.Multiply(dS, dS, weights)
			h.scatter(dK, dS, h.load(w, h.rows, h.at(h.QKV, head, partQ, first), count), count, h.scale)
			h.gather(w, h.at(k.DQKV, head, partQ, first), dS, keys, count, h.scale)
		}
		simd.Store(h.at(k.DQKV, head, partK, 0), dK, h.tokens, h.width)
		simd.Store(h.at(k.DQKV, head, partV, 0), dV, h.tokens, h.width)
	})
}
