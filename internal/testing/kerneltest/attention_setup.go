package kerneltest

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// Layout is where Q, K and V lie, and their gradients likewise.
type Layout string

// The layouts.
const (
	Packed   Layout = "packed"   // side by side in one tensor, named QKV
	Separate Layout = "separate" // each a whole tensor
	// Inset puts each amid other columns, at strides that differ from its gradient's.
	Inset Layout = "inset"
	// Unaligned is Inset with rows that start on any element.
	Unaligned Layout = "unaligned"
)

// Attention describes a backend.Attention.
type Attention struct {
	Format                quant.Format
	Batch, Heads, KVHeads int
	Queries, Keys, Width  int
	Lengths               []int32
	Causal                bool
	Layout                Layout
}

// causalSelf is GPT-2's attention.
func causalSelf(batch, heads, tokens, width int) Attention {
	return Attention{Batch: batch, Heads: heads, KVHeads: heads, Queries: tokens, Keys: tokens, Width: width, Causal: true, Layout: Packed}
}

func (a Attention) String() string {
	return fmt.Sprintf("%v/D=%d T=%dx%d batch=%d heads=%d:%d", a.Format, a.Width, a.Queries, a.Keys, a.Batch, a.Heads, a.KVHeads)
}

// Forward declares the forward pass, with data in the tensors of Q, K and V.
func (a Attention) Forward(s *Setup, data Data) backend.Attention {
	k := backend.Attention{Batch: a.Batch, Heads: a.Heads, Causal: a.Causal}
	k.Q, k.K, k.V = a.columns(1, func(name string, rows, cols int) backend.Tensor { return s.Input(name, a.Format, rows, cols, data) })
	k.Out = s.Output("Out", a.Format, k.Q.Rows, k.Q.Count)
	k.LogSumExp = s.Output("LogSumExp", quant.FP32, a.Batch*a.Heads, a.Queries)
	if a.Lengths != nil {
		k.Lengths = s.Output("Lengths", backend.Int32, a.Batch, 1)
		s.Prepare(func() { copy(backend.Elements[int32](k.Lengths), a.Lengths) })
	}
	return k
}

// Backward declares the backward pass, with data in DOut.
func (a Attention) Backward(s *Setup, forward backend.Attention, data Data) *backend.AttentionBackward {
	k := &backend.AttentionBackward{Forward: forward, DOut: s.Input("DOut", a.Format, forward.Out.Rows, forward.Out.Cols, data)}
	k.DQ, k.DK, k.DV = a.columns(4, func(name string, rows, cols int) backend.Tensor { return s.Output("D"+name, a.Format, rows, cols) })
	return k
}

// columns lays out three matrices. Where they have margins, those count up from margin.
func (a Attention) columns(margin int, declare func(name string, rows, cols int) backend.Tensor) (q, k, v backend.Columns) {
	channels, kvChannels := a.Heads*a.Width, a.KVHeads*a.Width
	if a.Layout == Packed {
		t := declare("QKV", a.Batch*a.Queries, channels+2*kvChannels)
		part := func(first, count int) backend.Columns { return backend.Columns{Tensor: t, First: first, Count: count} }
		return part(0, channels), part(channels, kvChannels), part(channels+kvChannels, kvChannels)
	}
	unit := map[Layout]int{Inset: 8, Unaligned: 1}[a.Layout]
	part := func(name string, tokens, count, first int) backend.Columns {
		return backend.Columns{Tensor: declare(name, a.Batch*tokens, count+(first+1)*unit), First: first * unit, Count: count}
	}
	return part("Q", a.Queries, channels, margin), part("K", a.Keys, kvChannels, margin+1), part("V", a.Keys, kvChannels, margin+2)
}
