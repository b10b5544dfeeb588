package plan

import (
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

const (
	maxHeadWidth = 256
	// A warpgroup takes a work item: a tile of that many tokens of one head.
	attentionTileRows, warpgroupThreads = 64, 128
)

// attentionMethod is the way in which attention.cuh multiplies, by its name there.
type attentionMethod string

const (
	attentionGeneral attentionMethod = "ATTENTION_GENERAL"
	attentionMMA     attentionMethod = "ATTENTION_MMA"
	attentionWGMMA   attentionMethod = "ATTENTION_WGMMA"
)

// withGradients returns either of attention's kernels as the backward one. Going forward, the gradients are absent.
func withGradients(k backend.Kernel) *backend.AttentionBackward {
	if forward, ok := k.(*backend.Attention); ok {
		return &backend.AttentionBackward{Forward: *forward}
	}
	return k.(*backend.AttentionBackward)
}

// attention launches the passes over k, which is from withGradients.
func (p *plan) attention(k *backend.AttentionBackward, cast attentionCast) {
	a := &k.Forward
	if err := checkAttention(a); err != nil {
		p.fail(err)
		return
	}
	shape, alignment := a.Shape(), headAlignment(k)
	method := p.attentionMethod(a, alignment)
	packed := isPacked(k)
	mode := defines(
		"METHOD", method, "ELEMENT", map[quant.Format]string{quant.FP32: "float", quant.BF16: "BF16"}[a.Q.Format], "WIDTH", shape.Width,
		"CAUSAL", a.Causal, "LENGTHS", a.Lengths.Present(), "SQUARE", shape.Queries == shape.Keys, "PACKED", packed, "HEAD_GROUP", shape.Group,
		"CAST", cast.present())
	mode = append(mode, cast.settings...)

	var stats, maps backend.Tensor
	passes := []attentionPass{attentionForward}
	if k.DOut.Present() {
		// One pass over queries and one over keys. Both compute the scores, but in
		// return no two threads add to the same gradient.
		passes = []attentionPass{attentionDQ, attentionDKV}
		stats = p.scratch(quant.FP32, a.Batch*a.Heads*blocksFor(shape.Queries, attentionTileRows), attentionStatsBytes/4)
	}
	if method == attentionWGMMA {
		q := a.Q
		if packed {
			q = backend.Whole(q.Tensor) // one map serves all three
		}
		maps = p.tensorMaps(a.Batch, attentionTileRows, q, a.K, a.V, backend.Whole(a.Out), backend.Whole(k.DOut))
	}
	var args []any
	for _, c := range []backend.Columns{a.Q, a.K, a.V, k.DQ, k.DK, k.DV} {
		args = append(args, c.Row(0), c.Cols)
	}
	args = append(args, a.Out, k.DOut, a.LogSumExp, stats, a.Lengths, maps,
		int32(a.Batch), int32(a.Heads), int32(shape.Queries), int32(shape.Keys), cast.codes, cast.transposed, cast.targets, cast.partials, p.control)

	for _, pass := range passes {
		var g geometry
		var layout []string
		switch work := pass.work(a); method {
		case attentionGeneral:
			g, layout = work.general(min(alignment*8/a.Q.Format.Bits(), 4))
		case attentionMMA:
			g, layout = work.mma(pass)
		case attentionWGMMA:
			g, layout = work.wgmma(pass, p.multiprocessors, cast.present())
		}
		p.launch(variant{"attention/" + pass.entry + ".cu", pass.entry, append(layout, mode...)}, g, args...)
	}
}

// headAlignment returns the bytes, up to 16, at a multiple of which every head's every row starts.
func headAlignment(k *backend.AttentionBackward) int {
	a := &k.Forward
	offsets := address(a.Out) | address(k.DOut) | uint64(a.Out.RowSize()/a.Heads)
	for _, c := range []backend.Columns{a.Q, a.K, a.V, k.DQ, k.DK, k.DV} {
		offsets |= address(c.Row(0)) | uint64(c.RowSize())
	}
	return int(min(offsets&-offsets, 16))
}

// isPacked is attention_problem.cuh's kPacked.
func isPacked(k *backend.AttentionBackward) bool {
	a := &k.Forward
	return areThirds(a.Q, a.K, a.V) && (!k.DOut.Present() || areThirds(k.DQ, k.DK, k.DV))
}

func areThirds(q, k, v backend.Columns) bool {
	first, second, third := backend.Thirds(q.Tensor)
	return q.Cols == 3*q.Count && q == first && k == second && v == third
}

func (p *plan) attentionMethod(a *backend.Attention, alignment int) attentionMethod {
	switch width := a.Shape().Width; {
	case a.Q.Format != quant.BF16 || alignment < 16 || width%16 != 0 || width > 128:
		return attentionGeneral
	case p.arch == 90 && width > 32:
		return attentionWGMMA
	default:
		return attentionMMA
	}
}

func checkAttention(a *backend.Attention) error {
	switch shape := a.Shape(); {
	case a.Q.Format != quant.FP32 && a.Q.Format != quant.BF16:
		return fmt.Errorf("attention takes FP32 or BF16, not %v", a.Q.Format)
	case shape.Width > maxHeadWidth:
		return fmt.Errorf("a head of width %d is beyond the GPU's limit of %d; use more heads", shape.Width, maxHeadWidth)
	case max(a.Q.Rows, a.K.Rows)*a.Heads > math.MaxInt32/2:
		return fmt.Errorf("%d tokens in %d heads are too many for one call; use a smaller batch", max(a.Q.Rows, a.K.Rows), a.Heads)
	default:
		return nil
	}
}
