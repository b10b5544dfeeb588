package autograd

import (
	"cmp"
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// EmbedOptions are the optional parts of [Embed].
type EmbedOptions struct {
	// Name is the layer's name in errors.
	Name string
	// Positions has shape (at least T, C). Its row t is added to each token t.
	Positions *gorgonia.Node
	// Format, FP32 or BF16, is the result's, and so that of the layers after it.
	Format quant.Format
}

// Embed returns the rows of table (V, C) that ids (..., T) name, as (..., T, C).
func Embed(ids, table *gorgonia.Node, options EmbedOptions) (*gorgonia.Node, error) {
	a := &application{name: cmp.Or(options.Name, "embedding")}
	if err := cmp.Or(checkIDs("token tensor", ids), checkMatrix("table", table)); err != nil {
		return nil, a.wrap(err)
	}
	if options.Format != quant.FP32 && options.Format != quant.BF16 {
		return nil, a.wrap(errActivationFormat)
	}
	sequences, period := matrixOf(ids.Shape())
	vocabulary, width := matrixOf(table.Shape())
	if p := options.Positions; p != nil {
		if err := checkMatrix("position table", p); err != nil {
			return nil, a.wrap(err)
		}
		if p == table {
			return nil, a.wrap(errors.New("the table and the position table are one node: give them different names"))
		}
		if p.Shape()[0] < period || p.Shape()[1] != width {
			return nil, a.wrap(fmt.Errorf("position table %v does not cover %d tokens of width %d", p.Shape(), period, width))
		}
	}
	inputs := inputList{ids, table}
	positions := inputs.add(options.Positions)
	a.inputs = []port{{vocabulary: vocabulary}}
	a.output = port{shape: append(ids.Shape(), width), dtype: dtypeOf(options.Format)}
	a.record = func(r *recorder, c call) (*operand, recordBackward) {
		k := &backend.Embed{
			IDs:    c.inputs[0].source.X.Reshape(sequences*period, 1),
			Table:  r.dense(c.inputs[1], options.Format),
			Period: period,
			Out:    backend.NewTensor(options.Format, sequences*period, width),
		}
		if positions >= 0 {
			k.Positions = r.dense(c.inputs[positions], options.Format)
		}
		r.Emit(k)
		return r.wrote(k.Out), func(r *recorder, grad *operand) []*operand {
			r.Emit(&backend.EmbedBackward{
				IDs: k.IDs, DOut: r.tensor(grad), Period: period,
				DTable: r.gradient(c, 1), DPositions: r.gradient(c, positions),
			})
			return nil
		}
	}
	return apply(a, inputs...)
}
