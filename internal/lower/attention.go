package lower

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// PackedAttention is causal self-attention on one input (..., T, 3C): queries, keys and values.
type PackedAttention struct{ Heads int }

// Shape is Op's.
func (a PackedAttention) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	qkv := inputs[0]
	if len(qkv) < 2 || a.Heads < 1 || qkv[len(qkv)-1]%(3*a.Heads) != 0 {
		return nil, fmt.Errorf("input %v is not (..., tokens, 3 * %d heads * head width)", qkv, a.Heads)
	}
	return append(qkv[:len(qkv)-1].Clone(), qkv[len(qkv)-1]/3), nil
}

func (a PackedAttention) record(r *Recorder, c *Call) (*Operand, backward) {
	rows, cols := c.inputs[0].matrix()
	tokens, heads := c.shape[len(c.shape)-2], a.Heads
	forward := &backend.Attention{
		QKV:       r.tensor(c.inputs[0]),
		Out:       backend.NewTensor(c.inputs[0].Format(), rows, cols/3),
		LogSumExp: backend.NewTensor(quant.FP32, rows/tokens*heads, tokens),
		Batch:     rows / tokens,
		Heads:     heads,
	}
	r.Emit(forward)
	return written(forward.Out), func(r *Recorder, grad *Operand) []*Operand {
		backward := &backend.AttentionBackward{Forward: *forward, DOut: r.tensor(grad), DQKV: c.inputs[0].like()}
		r.Emit(backward)
		return []*Operand{written(backward.DQKV)}
	}
}
