package plan

import (
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

const (
	maxHeadWidth = 256
	// A group of warps holds one task: that many tokens of one head.
	attentionTaskTokens, attentionGroupThreads = 64, 128
)

// attentionMethod is the way in which attention.cuh multiplies, by its name there.
type attentionMethod string

const (
	attentionGeneral attentionMethod = "ATTENTION_GENERAL"
	attentionMMA     attentionMethod = "ATTENTION_MMA"
	attentionWGMMA   attentionMethod = "ATTENTION_WGMMA"
)

func (p *plan) attention(k *backend.Attention) {
	p.attentionPasses(&backend.AttentionBackward{Forward: *k}, attentionForward)
}

// attentionBackward takes one pass over queries and one over keys. Both compute
// the scores, but in return no two threads add to the same gradient.
func (p *plan) attentionBackward(k *backend.AttentionBackward) {
	p.attentionPasses(k, attentionDQ, attentionDKV)
}

// attentionPasses launches passes over k, whose gradients are absent going forward.
func (p *plan) attentionPasses(k *backend.AttentionBackward, passes ...attentionPass) {
	a := &k.Forward
	if err := checkAttention(a); err != nil {
		p.fail(err)
		return
	}
	tokens, width := a.Shape()
	shape := attentionShape{heads: a.Batch * a.Heads, tasks: blocksFor(tokens, attentionTaskTokens), width: width}
	// The lowest set bit is the alignment, in bytes, of every head's every row.
	offsets := address(a.QKV) | address(a.Out) | address(k.DOut) | address(k.DQKV) | uint64(a.Out.RowSize()/a.Heads)
	alignment, elementSize := int(min(offsets&-offsets, 16)), a.QKV.Format.Bits()/8

	method := p.attentionMethod(a, alignment)
	element := map[quant.Format]string{quant.FP32: "float", quant.BF16: "BF16"}[a.QKV.Format]
	var summaries, maps backend.Tensor
	if k.DOut.Present() {
		summaries = p.scratch(quant.FP32, shape.heads*shape.tasks, attentionSummaryBytes/4)
	}
	if method == attentionWGMMA {
		maps = p.tensorMaps(a.Batch, a.QKV, a.Out, k.DOut)
	}
	for _, pass := range passes {
		var g geometry
		var layout []string
		switch method {
		case attentionGeneral:
			g, layout = shape.general(min(alignment/elementSize, 4))
		case attentionMMA:
			g, layout = shape.mma(pass)
		case attentionWGMMA:
			g, layout = shape.wgmma(pass, p.multiprocessors)
		}
		layout = append(layout, defines("METHOD", method, "ELEMENT", element, "WIDTH", width)...)
		p.launch(variant{"attention/" + pass.entry + ".cu", pass.entry, layout}, g,
			a.QKV, a.Out, a.LogSumExp, k.DOut, k.DQKV, summaries, maps, int32(a.Batch), int32(a.Heads), int32(tokens))
	}
}

func (p *plan) attentionMethod(a *backend.Attention, alignment int) attentionMethod {
	switch _, width := a.Shape(); {
	case a.QKV.Format != quant.BF16 || alignment < 16 || width != 32 && width != 64 && width != 128:
		return attentionGeneral
	case p.arch == 90 && width != 32:
		return attentionWGMMA
	default:
		return attentionMMA
	}
}

func checkAttention(a *backend.Attention) error {
	switch _, width := a.Shape(); {
	case a.QKV.Format != quant.FP32 && a.QKV.Format != quant.BF16:
		return fmt.Errorf("attention takes FP32 or BF16, not %v", a.QKV.Format)
	case width > maxHeadWidth:
		return fmt.Errorf("a head of width %d is beyond the GPU's limit of %d; use more heads", width, maxHeadWidth)
	case a.LogSumExp.Len() > math.MaxInt32/2:
		return fmt.Errorf("%d tokens in %d heads are too many for one call; use a smaller batch", a.QKV.Rows, a.Heads)
	default:
		return nil
	}
}
