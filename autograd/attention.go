package autograd

import (
	"cmp"
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// CausalAttention returns softmax(Q Kᵀ / sqrt(D)) V for each head, where a token
// sees itself and those before it. qkv has shape (..., T, 3C), with C = heads * D:
// all the queries, then the keys, then the values. The result is (..., T, C).
// name is the layer's, for errors.
func CausalAttention(name string, qkv *gorgonia.Node, heads int) (*gorgonia.Node, error) {
	a := &application{name: cmp.Or(name, "attention")}
	if err := checkActivation(qkv); err != nil {
		return nil, a.wrap(err)
	}
	shape := qkv.Shape()
	rows, cols := matrixOf(shape)
	if len(shape) < 2 || heads < 1 || cols%(3*heads) != 0 {
		return nil, a.wrap(fmt.Errorf("input %v is not (..., tokens, 3 * %d heads * head width)", shape, heads))
	}
	tokens := shape[len(shape)-2]
	shape[len(shape)-1] /= 3
	a.output = port{shape: shape, dtype: qkv.Dtype()}
	a.record = func(r *recorder, c call) (*operand, recordBackward) {
		q, k, v := backend.Thirds(r.tensor(c.inputs[0]))
		forward := &backend.Attention{
			Q: q, K: k, V: v,
			Out:       backend.NewTensor(c.inputs[0].format(), rows, cols/3),
			LogSumExp: backend.NewTensor(quant.FP32, rows/tokens*heads, tokens),
			Batch:     rows / tokens,
			Heads:     heads,
			Causal:    true,
		}
		r.Emit(forward)
		return r.wrote(forward.Out), func(r *recorder, grad *operand) []*operand {
			backward := &backend.AttentionBackward{Forward: *forward, DOut: r.tensor(grad)}
			backward.DQ, backward.DK, backward.DV = backend.Thirds(c.inputs[0].like())
			r.Emit(backward)
			return []*operand{r.wrote(backward.DQ.Tensor)}
		}
	}
	return apply(a, qkv)
}
