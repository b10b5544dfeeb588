package plan

import (
	"math/bits"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func (p *plan) cachedAttention(k *backend.CachedAttention) {
	const passes = 4
	a := k.Attention(p.scratch)
	if err := checkAttention(a); err != nil {
		p.fail(err)
		return
	}
	shape := a.Shape()
	lanes := 1 << bits.Len(uint(blocksFor(shape.Width, runLength)-1))
	v := variant{"attention/cached_attention.cu", "cache_append", defines(
		"FORMAT", k.QKV.Format, "WIDTH", shape.Width, "GROUP", shape.Group, "LANES", lanes, "PASSES", passes,
		"ALIGNED", shape.Width%runLength == 0 && aligned(k.Keys, k.Values),
	)}
	args := []any{k.QKV, k.Keys, k.Values, k.Lengths, k.Cosines, k.Sines, k.Heads, shape.Keys}
	if shape.Queries > 1 {
		p.launchSized(v, line(k.QKV.Rows, tileThreads), append(args, shape.Queries, a.Q.Tensor)...)
		p.attention(withGradients(a), attentionCast{})
		return
	}
	// The splits' length is fixed, so a result does not depend on the size of the cache or of the batch.
	splits, queries := blocksFor(shape.Keys, tileThreads/lanes*passes), k.Batch*k.Heads
	v.entry = "attend_once"
	p.launchSized(v, geometry{grid: dim3{splits, k.Batch, k.Heads}, block: dim3{x: tileThreads}},
		append(args, k.Out, p.scratch(quant.FP32, queries*splits, shape.Width+2), p.zeroed(backend.Int32, queries, 1))...)
	p.overlap(k.Keys, k.Values, k.Lengths, k.Cosines, k.Sines)
}
