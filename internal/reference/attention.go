package reference

import (
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// query is one token's view of one head: where its vectors start in QKV and Out.
type query struct {
	q, out  int
	k, v    []int // for each token that it may see
	weights []float64
	index   int // in LogSumExp
	logSum  float64
}

// eachQuery calls visit with the softmax of every token in every head.
func eachQuery(a *backend.Attention, qkv []float32, visit func(query)) {
	tokens, width := a.Shape()
	channels := a.Out.Cols
	for sequence := range a.Batch * a.Heads {
		first, head := sequence/a.Heads*tokens, sequence%a.Heads*width
		var at query
		for t := range tokens {
			at.q, at.out, at.index = (first+t)*3*channels+head, (first+t)*channels+head, sequence*tokens+t
			at.k, at.v = append(at.k, at.q+channels), append(at.v, at.q+2*channels)
			at.weights = make([]float64, t+1)
			for s, k := range at.k {
				at.weights[s] = dot(qkv[at.q:][:width], qkv[k:]) / math.Sqrt(float64(width))
			}
			at.logSum = softmax(at.weights)
			visit(at)
		}
	}
}

func attention(k *backend.Attention) {
	_, width := k.Shape()
	qkv, out, logSums := load(k.QKV), make([]float64, k.Out.Len()), make([]float64, k.LogSumExp.Len())
	eachQuery(k, qkv, func(at query) {
		logSums[at.index] = at.logSum
		for s, weight := range at.weights {
			addScaled(out[at.out:][:width], weight, qkv[at.v[s]:])
		}
	})
	store(k.Out, out)
	store(k.LogSumExp, logSums)
}

func attentionBackward(k *backend.AttentionBackward) {
	_, width := k.Forward.Shape()
	qkv, out, dOut := load(k.Forward.QKV), load(k.Forward.Out), load(k.DOut)
	dQKV := make([]float64, len(qkv))
	eachQuery(&k.Forward, qkv, func(at query) {
		grad := dOut[at.out:][:width]
		expected := dot(grad, out[at.out:])
		for s, weight := range at.weights {
			dScore := weight * (dot(grad, qkv[at.v[s]:]) - expected) / math.Sqrt(float64(width))
			addScaled(dQKV[at.q:][:width], dScore, qkv[at.k[s]:])
			addScaled(dQKV[at.k[s]:][:width], dScore, qkv[at.q:])
			addScaled(dQKV[at.v[s]:][:width], weight, grad)
		}
	})
	store(k.DQKV, dQKV)
}

// softmax works in place, and returns the log of the denominator.
func softmax(x []float64) float64 {
	largest := slices.Max(x)
	var sum float64
	for i := range x {
		x[i] = math.Exp(x[i] - largest)
		sum += x[i]
	}
	for i := range x {
		x[i] /= sum
	}
	return largest + math.Log(sum)
}

func dot(a, b []float32) (sum float64) {
	for i, value := range a {
		sum += float64(value) * float64(b[i])
	}
	return sum
}

func addScaled(dst []float64, factor float64, src []float32) {
	for i := range dst {
		dst[i] += factor * float64(src[i])
	}
}
