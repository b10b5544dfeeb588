package trainer

import (
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/model"
)

// machine runs a model on batches of rows like those that it was made for.
type machine struct {
	*model.Machine
	batch model.Batch
}

func newMachine(m *model.Model, rows data.Rows, options model.MachineOptions) (*machine, error) {
	options.Context, options.Unmasked = rows.Context(), !rows.Masked()
	compiled, err := m.NewMachine(options)
	if err != nil {
		return nil, err
	}
	tokens := options.Batch * options.Context
	return &machine{compiled, model.Batch{IDs: make([]int32, tokens), Targets: make([]int32, tokens)}}, nil
}

// run returns the mean loss of the batch that starts at a row, times a weight.
func (m *machine) run(rows data.Rows, first int, weight float64) (float64, error) {
	m.batch.Weight = float32(weight)
	if err := rows.Fill(m.batch.IDs, m.batch.Targets, first); err != nil {
		return 0, err
	}
	return m.RunBatch(m.batch)
}
