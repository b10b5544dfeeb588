package lower

import (
	"fmt"
	"slices"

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
	k := &backend.Attention{Heads: a.Heads, Causal: true}
	k.Q, k.K, k.V = backend.Thirds(r.tensor(c.inputs[0]))
	return r.attend(k, c.shape), func(r *Recorder, grad *Operand) []*Operand {
		backward := &backend.AttentionBackward{Forward: *k, DOut: r.tensor(grad)}
		backward.DQ, backward.DK, backward.DV = backend.Thirds(c.inputs[0].like())
		r.Emit(backward)
		return []*Operand{written(backward.DQ.Tensor)}
	}
}

// attend completes and emits k, for a result of shape (..., T, C).
func (r *Recorder) attend(k *backend.Attention, shape tensor.Shape) *Operand {
	tokens := shape[len(shape)-2]
	k.Batch = k.Q.Rows / tokens
	k.Out, k.LogSumExp = backend.NewTensor(k.Q.Format, k.Q.Rows, k.Q.Count), backend.NewTensor(quant.FP32, k.Batch*k.Heads, tokens)
	r.Emit(k)
	return written(k.Out)
}

// Attention is backend.Attention. It takes q (..., Tq, C), k and v (..., Tk, Ckv), and perhaps
// a length for each sequence.
type Attention struct {
	Heads  int
	Causal bool
}

// Shape is Op's.
func (a Attention) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	q, k, last := inputs[0], inputs[1], len(inputs[0])-1
	switch {
	case last < 1 || a.Heads < 1 || q[last]%a.Heads != 0:
		return nil, fmt.Errorf("queries %v are not (..., tokens, %d heads * head width)", q, a.Heads)
	case !slices.Equal(k, inputs[2]):
		return nil, fmt.Errorf("keys %v and values %v must have one shape", k, inputs[2])
	case len(k) != len(q) || !slices.Equal(k[:last-1], q[:last-1]):
		return nil, fmt.Errorf("queries %v and keys %v must have the same sequences, before their last two axes", q, k)
	case k[last]%(q[last]/a.Heads) != 0 || q[last]%k[last] != 0:
		return nil, fmt.Errorf("keys %v are not a number of heads, each %d wide, that divides the queries' %d", k, q[last]/a.Heads, a.Heads)
	case a.Causal && k[last-1] < q[last-1]:
		return nil, fmt.Errorf("under a causal mask, the %d queries need at least as many keys, not %d", q[last-1], k[last-1])
	case len(inputs) > 3 && size(inputs[3]) != size(q[:last-1]):
		return nil, fmt.Errorf("lengths %v do not give one for each sequence of queries %v", inputs[3], q)
	}
	return q, nil
}

func (a Attention) record(r *Recorder, c *Call) (*Operand, backward) {
	format := joined(c.inputs[:3]...).Format()
	k := &backend.Attention{Heads: a.Heads, Causal: a.Causal}
	k.Q, k.K, k.V = r.columns(c.inputs[0], format), r.columns(c.inputs[1], format), r.columns(c.inputs[2], format)
	if keys := c.inputs[1].Shape; len(c.inputs) > 3 {
		k.Lengths = r.integers(c.inputs[3], Limit{lengths: true, size: keys[len(keys)-2]})
	}
	return r.attend(k, c.shape), func(r *Recorder, grad *Operand) []*Operand {
		like := func(c backend.Columns) backend.Columns {
			return backend.Whole(backend.NewTensor(format, c.Rows, c.Count))
		}
		backward := &backend.AttentionBackward{Forward: *k, DOut: r.tensor(grad), DQ: like(k.Q), DK: like(k.K), DV: like(k.V)}
		r.Emit(backward)
		return []*Operand{written(backward.DQ.Tensor), written(backward.DK.Tensor), written(backward.DV.Tensor)}
	}
}

// columns returns o in memory: where it lies, if it is a slice of a wider projection.
func (r *Recorder) columns(o *Operand, format quant.Format) backend.Columns {
	if rows, cols := o.matrix(); o.isView() && len(o.inputs) == 1 && o.Format() == format {
		t, l := o.inputs[0].Tensor, o.inputs[0].Layout
		if stride := t.Len() / rows; t.Format == format && stride*rows == t.Len() && l.Start+cols <= stride &&
			l.Equal(backend.NewLayout(l.Start, backend.Axis{Size: rows, Stride: stride}, backend.Axis{Size: cols, Stride: 1})) {
			return backend.Columns{Tensor: t.Reshape(rows, stride), First: l.Start, Count: cols}
		}
	}
	return backend.Whole(r.dense(o, format))
}
