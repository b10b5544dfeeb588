package trainer

import (
	"cmp"
	"context"
	"errors"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/model"
)

// Evaluator measures a model's loss, under the precision that the model is set to.
//
// Shapes are static, so rows that do not fill a batch get a machine of their size:
// padding would change the mean, and the scales that a batch's rows share.
type Evaluator struct {
	model *model.Model
	batch int
	// machines has one for each (B, T) that was needed since the last Close.
	machines map[[2]int]*machine
	// OnBatch, if set, is given each batch's loss.
	OnBatch func(loss float64)
}

// NewEvaluator returns an evaluator that takes that many rows at a time.
func NewEvaluator(m *model.Model, batch int) *Evaluator {
	return &Evaluator{model: m, batch: batch, machines: map[[2]int]*machine{}}
}

// Sum adds up the losses of all the targets of the lists, and counts them.
func (e *Evaluator) Sum(ctx context.Context, lists ...data.Rows) (sum float64, targets int, err error) {
	for _, list := range lists {
		for first := 0; first < list.Len(); first += e.batch {
			batch := min(e.batch, list.Len()-first)
			count, err := list.Targets(first, batch)
			if err = cmp.Or(ctx.Err(), err); err != nil {
				return 0, 0, err
			}
			loss, err := e.run(list, first, batch)
			if err != nil {
				return 0, 0, err
			}
			sum, targets = sum+loss*float64(count), targets+count
			if e.OnBatch != nil {
				e.OnBatch(loss)
			}
		}
	}
	return sum, targets, nil
}

func (e *Evaluator) run(rows data.Rows, first, batch int) (float64, error) {
	shape := [2]int{batch, rows.Context()}
	if e.machines[shape] == nil {
		m, err := newMachine(e.model, rows, model.MachineOptions{Batch: batch})
		if err != nil {
			return 0, err
		}
		e.machines[shape] = m
	}
	return e.machines[shape].run(rows, first, 1)
}

// Close frees the machines. A later Sum builds new ones.
func (e *Evaluator) Close() (err error) {
	for _, m := range e.machines {
		err = errors.Join(err, m.Close())
	}
	clear(e.machines)
	return err
}
