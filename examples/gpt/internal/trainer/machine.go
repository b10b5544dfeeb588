package trainer

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/model"
)

// machine is the model's graph for one shape of batch, compiled.
type machine struct {
	vm *autograd.VM
	// ids and targets (B, T) back the graph's two inputs, which every run reads anew.
	ids, targets []int32
	loss         *gorgonia.Node
}

// newMachine returns a machine that trains if the options have a solver, and else
// only evaluates: without gorgonia.Grad, nothing is saved for a backward pass.
func newMachine(m *model.GPT, batch, context int, options autograd.VMOptions, recompute bool) (*machine, error) {
	g := gorgonia.NewGraph()
	input := func(name string, values []int32) *gorgonia.Node {
		value := tensor.New(tensor.WithShape(batch, context), tensor.WithBacking(values))
		return gorgonia.NewMatrix(g, tensor.Int32, gorgonia.WithName(name), gorgonia.WithShape(batch, context), gorgonia.WithValue(value))
	}
	ids, targets := make([]int32, batch*context), make([]int32, batch*context)
	loss, between, err := m.Loss(input("ids", ids), input("targets", targets))
	if err != nil {
		return nil, err
	}
	if recompute {
		options.RecomputeBetween = between
	}
	if options.Solver != nil {
		if _, err := gorgonia.Grad(loss, autograd.Nodes(g, m.Params()...)...); err != nil {
			return nil, err
		}
	}
	vm, err := autograd.NewVM(g, options)
	if err != nil {
		return nil, err
	}
	return &machine{vm: vm, ids: ids, targets: targets, loss: loss}, nil
}

// run returns the mean loss of the batch that starts at a row. Only the tokens go
// to the device, and only this number comes back.
func (m *machine) run(rows data.Rows, first int) (float64, error) {
	if err := rows.Fill(m.ids, m.targets, first); err != nil {
		return 0, err
	}
	if err := m.vm.RunAll(); err != nil {
		return 0, err
	}
	return float64(*m.loss.Value().(*gorgonia.F32)), nil
}
