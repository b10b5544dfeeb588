package backend

import "github.com/octocoral-ml/octocoral/quant"

// Columns is Count neighbouring columns of a tensor, from First on.
type Columns struct {
	Tensor
	First, Count int
}

// Whole returns all the columns of t.
func Whole(t Tensor) Columns { return Columns{t, 0, t.Cols} }

// Thirds splits t, as a packed projection is split into Q, K and V.
func Thirds(t Tensor) (first, second, third Columns) {
	count := t.Cols / 3
	return Columns{t, 0, count}, Columns{t, count, count}, Columns{t, 2 * count, count}
}

// Row returns a view of the columns' part of one row. First must start on a byte.
func (c Columns) Row(row int) Tensor {
	t := c.Slice(row, 1)
	t.Offset += c.First * Bits(t.Format) / 8
	t.Cols = c.Count
	return t
}

// Attention computes softmax(Q Kᵀ / sqrt(D)) V for each of Batch sequences and each of
// Heads heads of width D. A sequence has Tq queries and Tk keys.
//
// K and V have KVHeads heads, which divides Heads. Query head h reads their head
// h / (Heads/KVHeads).
//
// A sequence's keys from its length L on are hidden from every query, and finite
// values in them change no bit of any result. Every query is computed, whatever L is.
type Attention struct {
	// Q is Batch*Tq x Heads*D, and K and V are Batch*Tk x KVHeads*D. They have one
	// format, and may be parts of one tensor or of three.
	Q, K, V Columns
	// Lengths, optional, is Int32: each sequence's L, in [1, Tk]. Without it, L is Tk.
	Lengths Tensor
	// Out is Batch*Tq x Heads*D, in Q's format.
	Out Tensor
	// LogSumExp is FP32, Batch*Heads x Tq: the natural log of each softmax's denominator.
	LogSumExp    Tensor
	Batch, Heads int
	// Causal also hides from query i the keys after i + max(0, L - Tq): with a cache,
	// the queries are the last of L tokens. It needs Tk >= Tq.
	Causal bool
}

// AttentionShape is the sizes that an Attention's tensors imply.
type AttentionShape struct {
	Queries, Keys int // Tq and Tk
	Width         int // D
	Group         int // Heads / KVHeads
}

// Shape returns the sizes of one sequence.
func (a *Attention) Shape() AttentionShape {
	return AttentionShape{
		Queries: a.Q.Rows / a.Batch, Keys: a.K.Rows / a.Batch, Width: a.Q.Count / a.Heads, Group: a.Q.Count / a.K.Count,
	}
}

// Length returns a sequence's L, on the CPU. Every engine clamps it into its range,
// since a GPU could not report it and must not read beyond the sequence.
func (a *Attention) Length(sequence int) int {
	keys := a.K.Rows / a.Batch
	if !a.Lengths.Present() {
		return keys
	}
	return min(max(int(Elements[int32](a.Lengths)[sequence]), 1), keys)
}

// Visible returns, on the CPU, how many of its sequence's first keys a query sees.
func (a *Attention) Visible(sequence, query int) int {
	length := a.Length(sequence)
	if !a.Causal {
		return length
	}
	return min(length, query+1+max(0, length-a.Q.Rows/a.Batch))
}

// AttentionBackward differentiates Forward, whose tensors it only reads.
type AttentionBackward struct {
	Forward Attention
	DOut    Tensor
	// DQ, DK and DV have the shapes and the format of Q, K and V, and their tensors'
	// other columns stay as they are. Hidden keys get exactly zero.
	DQ, DK, DV Columns
}

// CachedAttention adds the last Tq tokens of each sequence to its cache, and is then the causal
// Attention of their queries. With Cosines, it first rotates each head x of the queries and the keys:
//
//	y[i] = x[i] cos - x[i + D/2] sin,  y[i + D/2] = x[i + D/2] cos + x[i] sin
//
// Each product there is rounded to FP32, and y to QKV's format.
type CachedAttention struct {
	// QKV is Batch*Tq x (Heads + 2*KVHeads)*D: the new tokens' queries, keys and values.
	QKV Tensor
	// Keys and Values are Batch*Tk x KVHeads*D, in QKV's format, and finite throughout.
	Keys, Values Tensor
	// Lengths is Int32: each sequence's L, with its new tokens: at most Tk, and taken to be at least Tq.
	Lengths Tensor
	// Cosines and Sines, optional, are FP32, Tk x D/2.
	Cosines, Sines Tensor
	// Out is Batch*Tq x Heads*D, in QKV's format.
	Out          Tensor
	Batch, Heads int
}

// Attention returns what remains once the cache is written. It takes its Q, for the
// rotated queries, and its LogSumExp from place.
func (k *CachedAttention) Attention(place func(format quant.Format, rows, cols int) Tensor) *Attention {
	return &Attention{
		Q: Whole(place(k.Out.Format, k.Out.Rows, k.Out.Cols)), K: Whole(k.Keys), V: Whole(k.Values), Lengths: k.Lengths, Out: k.Out,
		LogSumExp: place(quant.FP32, k.Batch*k.Heads, k.Out.Rows/k.Batch), Batch: k.Batch, Heads: k.Heads, Causal: true,
	}
}

// Place returns, on the CPU, the position of a row of QKV in its sequence, and its row in the cache.
func (k *CachedAttention) Place(row int) (position, cached int) {
	queries := k.QKV.Rows / k.Batch
	position = max(int(Elements[int32](k.Lengths)[row/queries])-queries, 0) + row%queries
	return position, row/queries*(k.Keys.Rows/k.Batch) + position
}
