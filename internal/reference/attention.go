package reference

import (
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// query is one token's view of one head: where its vectors start among the values of
// Q and Out, and of K and V.
type query struct {
	start   int
	keys    []int // for each key that it sees
	weights []float64
	index   int // in LogSumExp
	logSum  float64
}

// eachQuery calls visit with the softmax of every query in every head.
func eachQuery(a *backend.Attention, q, k []float32, visit func(query)) {
	shape := a.Shape()
	for index := range a.LogSumExp.Len() {
		token, head, sequence := index%shape.Queries, index/shape.Queries%a.Heads, index/shape.Queries/a.Heads
		at := query{start: (sequence*shape.Queries+token)*a.Q.Count + head*shape.Width, index: index}
		for j := range a.Visible(sequence, token) {
			key := (sequence*shape.Keys+j)*a.K.Count + head/shape.Group*shape.Width
			at.keys = append(at.keys, key)
			at.weights = append(at.weights, dot(q[at.start:][:shape.Width], k[key:])/math.Sqrt(float64(shape.Width)))
		}
		at.logSum = softmax(at.weights)
		visit(at)
	}
}

func attention(a *backend.Attention) {
	width, v := a.Shape().Width, loadColumns(a.V)
	out, logSums := make([]float64, a.Out.Len()), make([]float64, a.LogSumExp.Len())
	eachQuery(a, loadColumns(a.Q), loadColumns(a.K), func(at query) {
		logSums[at.index] = at.logSum
		for j, weight := range at.weights {
			addScaled(out[at.start:][:width], weight, v[at.keys[j]:])
		}
	})
	store(a.Out, out)
	store(a.LogSumExp, logSums)
}

func cachedAttention(k *backend.CachedAttention) {
	a := k.Attention(func(format quant.Format, rows, cols int) backend.Tensor {
		t := backend.NewTensor(format, rows, cols)
		_ = Engine{}.Alloc(t.Buffer)
		return t
	})
	for row := range k.QKV.Rows {
		position, cached := k.Place(row)
		x, rotated := load(k.QKV.Slice(row, 1)), k.Out.Cols+k.Keys.Cols
		if k.Cosines.Present() {
			Rotate(x[:rotated], load(k.Cosines.Slice(position, 1)), load(k.Sines.Slice(position, 1)))
		}
		store(a.Q.Slice(row, 1), x[:k.Out.Cols])
		store(k.Keys.Slice(cached, 1), x[k.Out.Cols:rotated])
		store(k.Values.Slice(cached, 1), x[rotated:])
	}
	attention(a)
}

// Rotate is backend.CachedAttention's rotation of one token's heads, in place.
func Rotate(heads, cosines, sines []float32) {
	half := len(cosines)
	for head := range slices.Chunk(heads, 2*half) {
		low, high, sines := head[:half], head[half:][:half], sines[:half]
		for i, cos := range cosines {
			low[i], high[i] = float32(low[i]*cos)-float32(high[i]*sines[i]), float32(high[i]*cos)+float32(low[i]*sines[i])
		}
	}
}

func attentionBackward(b *backend.AttentionBackward) {
	a := &b.Forward
	width, out, dOut := a.Shape().Width, load(a.Out), load(b.DOut)
	q, k, v := loadColumns(a.Q), loadColumns(a.K), loadColumns(a.V)
	dQ, dK, dV := make([]float64, len(q)), make([]float64, len(k)), make([]float64, len(v))
	eachQuery(a, q, k, func(at query) {
		grad := dOut[at.start:][:width]
		expected := dot(grad, out[at.start:])
		for j, weight := range at.weights {
			key := at.keys[j]
			dScore := weight * (dot(grad, v[key:]) - expected) / math.Sqrt(float64(width))
			addScaled(dQ[at.start:][:width], dScore, k[key:])
			addScaled(dK[key:][:width], dScore, q[at.start:])
			addScaled(dV[key:][:width], weight, grad)
		}
	})
	storeColumns(b.DQ, dQ)
	storeColumns(b.DK, dK)
	storeColumns(b.DV, dV)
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
