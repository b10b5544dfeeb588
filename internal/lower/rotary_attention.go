package lower

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// RotaryAttention is causal self-attention on one input (..., T, (Heads + 2 * KeyValueHeads) * D),
// whose queries and keys are normalized, if it has norms, and rotated.
type RotaryAttention struct {
	Rotate
	Heads, KeyValueHeads int
	// Norms are the queries' and the keys', over each head. Either may be nil.
	Norms [2]*Norm
}

// Shape is Op's.
func (a RotaryAttention) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	qkv, last := inputs[0], len(inputs[0])-1
	if last < 1 || qkv[last]%a.width() != 0 || qkv[last]/a.width()-a.Heads != 2*a.KeyValueHeads {
		return nil, fmt.Errorf("input %v is not (..., tokens, (%d heads + 2 * %d key-value heads) * %d), as %d frequencies need",
			qkv, a.Heads, a.KeyValueHeads, a.width(), len(a.Frequencies))
	}
	for _, norm := range a.Norms {
		if norm == nil {
			continue
		} else if err := norm.check(inputs, a.width()); err != nil {
			return nil, err
		}
	}
	return append(qkv[:last].Clone(), a.Heads*a.width()), nil
}

// ranges returns the columns of the queries, the keys and the values.
func (a RotaryAttention) ranges() []Range {
	queries, keys := a.Heads*a.width(), a.KeyValueHeads*a.width()
	return []Range{{1, 0, queries, 1}, {1, queries, keys, 1}, {1, queries + keys, keys, 1}}
}

func (a RotaryAttention) split(t backend.Tensor) (q, k, v backend.Columns) {
	part := func(i int) backend.Columns {
		return backend.Columns{Tensor: t, First: a.ranges()[i].Start, Count: a.ranges()[i].Count}
	}
	return part(0), part(1), part(2)
}

func (a RotaryAttention) record(r *Recorder, c *Call) (*Operand, backward) {
	tokens, rotated := c.shape[len(c.shape)-2], a.Heads+a.KeyValueHeads
	qkv, normsBackward := a.normalized(r, c)
	k := &backend.Attention{Heads: a.Heads, Causal: true}
	k.Q, k.K, k.V = a.split(r.tensor(a.turn(r, qkv, tokens, rotated, forwards)))
	return r.attend(k, c.shape), func(r *Recorder, grad *Operand) []*Operand {
		backward := &backend.AttentionBackward{Forward: *k, DOut: r.tensor(grad)}
		backward.DQ, backward.DK, backward.DV = a.split(qkv.like())
		r.Emit(backward)
		return []*Operand{normsBackward(r, a.turn(r, written(backward.DQ.Tensor), tokens, rotated, backwards))}
	}
}

// normalized returns the input after the norms, as a matrix, and the way back for its gradient.
func (a RotaryAttention) normalized(r *Recorder, c *Call) (*Operand, func(*Recorder, *Operand) *Operand) {
	rows, cols := c.inputs[0].matrix()
	if a.Norms == [2]*Norm{} {
		return c.inputs[0].reshaped(rows, cols), func(_ *Recorder, grad *Operand) *Operand { return grad }
	}
	// byHead returns x with change applied to the heads that have norms, a head to a row.
	byHead := func(r *Recorder, x *Operand, change func(norm int, heads *Operand) *Operand) *Operand {
		var parts []*Operand
		for i, g := range a.ranges() {
			part := r.sliced(x, g)
			if i < len(a.Norms) && a.Norms[i] != nil {
				part = change(i, part.reshaped(rows*g.Count/a.width(), a.width())).reshaped(rows, g.Count)
			}
			parts = append(parts, part)
		}
		return r.assembled(x.Shape, parts, a.ranges())
	}
	var backwards [2]func(*Recorder, backend.Tensor) *Operand
	result := byHead(r, written(r.tensor(c.inputs[0])), func(i int, heads *Operand) (z *Operand) {
		z, backwards[i] = a.Norms[i].formula(r, c, heads, true)
		return written(r.tensor(z))
	})
	return result, func(r *Recorder, grad *Operand) *Operand {
		return byHead(r, grad, func(i int, heads *Operand) *Operand { return backwards[i](r, r.tensor(heads)) })
	}
}
