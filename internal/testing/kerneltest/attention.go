package kerneltest

import (
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// heads is the shape of an Attention.
type heads struct{ batch, heads, tokens, width int }

func (h heads) declare(s *Setup, format quant.Format, deviation float64) backend.Attention {
	rows, channels := h.batch*h.tokens, h.heads*h.width
	return backend.Attention{
		QKV: s.Input("QKV", format, rows, 3*channels, Normal(deviation)), Out: s.Output("Out", format, rows, channels),
		LogSumExp: s.Output("LogSumExp", quant.FP32, h.batch*h.heads, h.tokens), Batch: h.batch, Heads: h.heads,
	}
}

func declareBackward(s *Setup, forward backend.Attention) *backend.AttentionBackward {
	out := forward.Out
	return &backend.AttentionBackward{
		Forward: forward, DOut: s.Input("DOut", out.Format, out.Rows, out.Cols, Normal(1)),
		DQKV: s.Output("DQKV", out.Format, out.Rows, 3*out.Cols),
	}
}

func attentionCases() (cases []Case) {
	for _, format := range activations {
		add := func(h heads, deviation float64, short bool) {
			name := fmt.Sprintf("/%v/D=%d T=%d batch=%d heads=%d deviation=%v", format, h.width, h.tokens, h.batch, h.heads, deviation)
			// A score's error grows with its size. In BF16, the softmax may be rounded too.
			unit := 0x1p-17 * deviation * deviation
			if format == quant.BF16 {
				unit += 0x1p-7
			}
			cases = append(cases, Case{"Attention" + name, short, func(s *Setup) {
				k := h.declare(s, format, deviation)
				s.Run(&k).Within(k.LogSumExp, Bound{Absolute: unit}).
					Within(k.Out, Bound{Absolute: unit, Magnitudes: func() []float64 { return outMagnitudes(&k) }})
			}}, Case{"AttentionBackward" + name, short, func(s *Setup) {
				k := declareBackward(s, h.declare(s, format, deviation))
				s.Given(&k.Forward)
				s.Run(k).Within(k.DQKV, Bound{Absolute: unit, Magnitudes: func() []float64 { return gradMagnitudes(k) }})
			}})
		}
		for _, width := range []int{8, 17, 32, 64, 128} {
			for _, h := range []heads{{3, 2, 1, width}, {2, 3, 5, width}, {2, 2, 64, width}, {1, 2, 200, width}} {
				add(h, 1, h.tokens == 200 && width == 64 || h.tokens == 5 && width == 17)
			}
		}
		add(heads{2, 1, 256, 64}, 1, false)
		add(heads{2, 2, 70, 32}, 6, false) // scores whose exponentials overflow
	}
	return cases
}

// link is the attention of one token to another: where their vectors start in QKV
// and Out, and its weight.
type link struct {
	q, k, v, out int
	weight       float64
}

func eachLink(a *backend.Attention, qkv []float32, visit func(link)) {
	tokens, width := a.Shape()
	channels := a.Out.Cols
	links := make([]link, tokens)
	for i := range a.Out.Rows * a.Heads {
		row, head := i/a.Heads, i%a.Heads*width
		seen := links[:row%tokens+1]
		largest, sum := math.Inf(-1), 0.0
		for j := range seen {
			l := link{q: row*3*channels + head, k: ((row-j)*3+1)*channels + head, out: row*channels + head}
			l.v, l.weight = l.k+channels, dot(qkv[l.q:][:width], qkv[l.k:])/math.Sqrt(float64(width))
			seen[j], largest = l, max(largest, l.weight)
		}
		for j := range seen {
			seen[j].weight = math.Exp(seen[j].weight - largest)
			sum += seen[j].weight
		}
		for _, l := range seen {
			// The floor allows for weights that underflow.
			l.weight = l.weight/sum + 1e-9
			visit(l)
		}
	}
}

// outMagnitudes returns P|V|.
func outMagnitudes(a *backend.Attention) []float64 {
	_, width := a.Shape()
	qkv, sums := Values(a.QKV), make([]float64, a.Out.Len())
	eachLink(a, qkv, func(l link) { addWeighted(sums[l.out:][:width], l.weight, qkv[l.v:]) })
	return sums
}

// gradMagnitudes returns the backward pass's sums with every term made positive.
func gradMagnitudes(k *backend.AttentionBackward) []float64 {
	_, width := k.Forward.Shape()
	qkv, out, dOut := Values(k.Forward.QKV), Values(k.Forward.Out), Values(k.DOut)
	sums := make([]float64, len(qkv))
	eachLink(&k.Forward, qkv, func(l link) {
		grad := dOut[l.out:][:width]
		terms := 1 + math.Abs(dot(grad, qkv[l.v:])) + math.Abs(dot(grad, out[l.out:]))
		dScore := l.weight * terms / math.Sqrt(float64(width))
		addWeighted(sums[l.q:][:width], dScore, qkv[l.k:])
		addWeighted(sums[l.k:][:width], dScore, qkv[l.q:])
		addWeighted(sums[l.v:][:width], l.weight, grad)
	})
	return sums
}

func dot(a, b []float32) float64 {
	var sum float64
	for i := range a {
		sum += float64(a[i] * b[i])
	}
	return sum
}

// addWeighted adds weight*|x| to sums.
func addWeighted(sums []float64, weight float64, x []float32) {
	for i := range sums {
		sums[i] += weight * math.Abs(float64(x[i]))
	}
}
