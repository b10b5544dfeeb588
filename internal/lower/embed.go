package lower

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// Embed takes ids (..., T), a table (V, C) and perhaps a table of positions (at least T, C).
type Embed struct {
	Format quant.Format
	// Lengths, optional, is backend.Embed's: the ids then end sequences that began earlier.
	Lengths backend.Tensor
}

// Shape is Op's.
func (Embed) Shape(inputs ...tensor.Shape) (tensor.Shape, error) {
	_, period := Matrix(inputs[0])
	width := inputs[1][1]
	if positions := inputs[len(inputs)-1]; len(inputs) > 2 && (positions[0] < period || positions[1] != width) {
		return nil, fmt.Errorf("position table %v does not cover %d tokens of width %d", positions, period, width)
	}
	return append(inputs[0].Clone(), width), nil
}

func (e Embed) record(r *Recorder, c *Call) (*Operand, backward) {
	sequences, period := c.inputs[0].matrix()
	vocabulary, width := c.inputs[1].matrix()
	k := &backend.Embed{
		IDs: r.integers(c.inputs[0], Limit{size: vocabulary}), Table: c.inputs[1].packed,
		Period: period, Lengths: e.Lengths, Out: backend.NewTensor(e.Format, sequences*period, width),
	}
	if !k.Table.Present() {
		k.Table = backend.Plain(r.dense(c.inputs[1], e.Format))
	}
	positions := 0
	if len(c.inputs) > 2 {
		positions, k.Positions = 2, r.dense(c.inputs[2], e.Format)
	}
	r.Emit(k)
	return written(k.Out), func(r *Recorder, grad *Operand) []*Operand {
		r.Emit(&backend.EmbedBackward{
			IDs: k.IDs, DOut: r.tensor(grad), Period: period,
			DTable: r.gradient(c, 1), DPositions: r.gradient(c, positions),
		})
		return nil
	}
}
