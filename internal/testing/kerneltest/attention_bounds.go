package kerneltest

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// attentionUnit is the error allowed for each unit of magnitude. A score's error grows
// with its size. In BF16, the softmax may be rounded too.
func attentionUnit(format quant.Format, deviation float64) float64 {
	unit := 0x1p-17 * deviation * deviation
	if format == quant.BF16 {
		unit += 0x1p-7
	}
	return unit
}

// runForward bounds Out by P|V|.
func runForward(s *Setup, a *backend.Attention, unit float64) {
	s.Run(a).Within(a.LogSumExp, Bound{Absolute: unit}).Within(a.Out, Bound{Absolute: unit, Magnitudes: func() []float64 {
		v, sums := Values(a.V.Tensor), make([]float64, a.Out.Len())
		eachPair(a, func(query, key head, weight float64) {
			addWeighted(vectorOf(sums, backend.Whole(a.Out), query), weight, vectorOf(v, a.V, key))
		})
		return sums
	}})
}

// runBackward allows no error in the gradients of hidden keys, whose magnitudes are zero.
func runBackward(s *Setup, k *backend.AttentionBackward, unit float64) {
	stage := s.Run(k)
	var magnitudes map[*backend.Buffer][]float64
	for _, grad := range []backend.Columns{k.DQ, k.DK, k.DV} {
		stage.Within(grad.Tensor, Bound{Absolute: unit, Magnitudes: func() []float64 {
			if magnitudes == nil {
				magnitudes = gradMagnitudes(k)
			}
			return magnitudes[grad.Buffer]
		}})
	}
}

// gradMagnitudes returns the backward pass's sums with every term made positive.
func gradMagnitudes(b *backend.AttentionBackward) map[*backend.Buffer][]float64 {
	a := &b.Forward
	q, k, v, out, dOut := Values(a.Q.Tensor), Values(a.K.Tensor), Values(a.V.Tensor), Values(a.Out), Values(b.DOut)
	sums := map[*backend.Buffer][]float64{}
	for _, grad := range []backend.Columns{b.DQ, b.DK, b.DV} {
		sums[grad.Buffer] = make([]float64, grad.Len())
	}
	dQ, dK, dV := sums[b.DQ.Buffer], sums[b.DK.Buffer], sums[b.DV.Buffer]
	eachPair(a, func(query, key head, weight float64) {
		grad := vectorOf(dOut, backend.Whole(b.DOut), query)
		terms := 1 + math.Abs(dot(grad, vectorOf(v, a.V, key))) + math.Abs(dot(grad, vectorOf(out, backend.Whole(a.Out), query)))
		dScore := weight * terms / math.Sqrt(float64(query.width))
		addWeighted(vectorOf(dQ, b.DQ, query), dScore, vectorOf(k, a.K, key))
		addWeighted(vectorOf(dK, b.DK, key), dScore, vectorOf(q, a.Q, query))
		addWeighted(vectorOf(dV, b.DV, key), weight, grad)
	})
	return sums
}

// head is one head of one token.
type head struct{ row, index, width int }

// vectorOf returns a head's vector in c, out of all the values of c's tensor.
func vectorOf[T any](values []T, c backend.Columns, h head) []T {
	return values[h.row*c.Cols+c.First+h.index*h.width:][:h.width]
}

// eachPair calls visit with every query and each key that it sees.
func eachPair(a *backend.Attention, visit func(query, key head, weight float64)) {
	shape, q, k := a.Shape(), Values(a.Q.Tensor), Values(a.K.Tensor)
	room := make([]float64, shape.Keys)
	for i := range a.Out.Rows * a.Heads {
		query := head{i / a.Heads, i % a.Heads, shape.Width}
		sequence := query.row / shape.Queries
		key := func(j int) head { return head{sequence*shape.Keys + j, query.index / shape.Group, shape.Width} }
		weights := room[:a.Visible(sequence, query.row%shape.Queries)]
		largest, sum := math.Inf(-1), 0.0
		for j := range weights {
			weights[j] = dot(vectorOf(q, a.Q, query), vectorOf(k, a.K, key(j))) / math.Sqrt(float64(shape.Width))
			largest = max(largest, weights[j])
		}
		for j := range weights {
			weights[j] = math.Exp(weights[j] - largest)
			sum += weights[j]
		}
		for j, weight := range weights {
			// The floor allows for weights that underflow.
			visit(query, key(j), weight/sum+1e-9)
		}
	}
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
