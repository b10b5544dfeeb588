package model

import (
	"cmp"
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
)

// Ignored is a target that counts for nothing, such as a prompt's token or padding.
const Ignored = -1

// MachineOptions configure a [Machine].
type MachineOptions struct {
	// VMOptions make it train, if they have a Solver. Without one it only measures the loss.
	autograd.VMOptions
	// Batch and Context are B and T: by default 1, and the model's context.
	Batch, Context int
	// Recompute saves only each block's input for backward. It changes no result.
	Recompute bool
	// Dropout is the share that training zeroes of the embeddings, and of what each branch
	// adds to the residual stream. Seed keys its masks.
	Dropout float64
	Seed    uint64
	// Unmasked promises that no target is Ignored and no batch has a Weight, which saves a little time.
	Unmasked bool
}

// Machine is a model's loss for one shape of batch, compiled. It keeps the model on its
// device until Close. Only the tokens go there, and only the loss comes back.
type Machine struct {
	vm      *autograd.VM
	context int
	// ids and targets (B, T) back the graph's inputs, which every run reads anew.
	ids, targets []int32
	weight       *gorgonia.Node // nil if unmasked
	loss         *gorgonia.Node
}

// NewMachine compiles the model under the precision that it is set to.
func (m *Model) NewMachine(options MachineOptions) (*Machine, error) {
	const mostTokens = 1 << 31
	batch, context := cmp.Or(options.Batch, 1), cmp.Or(options.Context, m.config.Context)
	if context < 1 || context > m.config.Context || batch < 1 || int64(batch) >= mostTokens/int64(context) {
		return nil, fmt.Errorf("model: a batch cannot be %d rows of %d tokens: a row has from 1 to %d, and a batch under 2^31", batch, context, m.config.Context)
	}
	g := gorgonia.NewGraph()
	machine := &Machine{context: context, ids: make([]int32, batch*context), targets: make([]int32, batch*context)}
	x, between := m.body(stream{node: input(g, "ids", machine.ids, batch), dropout: options.Dropout, seed: options.Seed})
	targets := input(g, "targets", machine.targets, batch)
	x.apply(func(features *gorgonia.Node) (*gorgonia.Node, error) {
		if options.Unmasked && !m.config.llamaStyle() && m.headRecipe == nil { // its chunks decide the bits of GPT-2's stored runs
			return m.head.Loss(features, targets)
		}
		head := autograd.LinearCrossEntropyOptions{Name: m.head.Name + " (as head)", Recipe: m.headRecipe}
		if !options.Unmasked {
			head.Ignore = []int{Ignored}
		}
		return autograd.LinearCrossEntropy(features, m.head.Table.Node(g), targets, head)
	})
	if !options.Unmasked {
		machine.weight = gorgonia.NewScalar(g, tensor.Float32, gorgonia.WithName("batch weight"), gorgonia.WithValue(float32(1)))
		x.apply(func(loss *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.Mul(loss, machine.weight) })
	}
	if machine.loss = x.node; x.err == nil && options.Solver != nil {
		_, x.err = gorgonia.Grad(machine.loss, autograd.Nodes(g, m.Params()...)...)
	}
	if options.Recompute {
		options.RecomputeBetween = between
	}
	if x.err == nil {
		machine.vm, x.err = autograd.NewVM(g, options.VMOptions)
	}
	if x.err != nil {
		return nil, x.err
	}
	return machine, nil
}

// input returns a matrix whose value is backed by values.
func input[T int32 | float32](g *gorgonia.ExprGraph, name string, values []T, rows int) *gorgonia.Node {
	value := tensor.New(tensor.WithShape(rows, len(values)/rows), tensor.WithBacking(values))
	return gorgonia.NewMatrix(g, value.Dtype(), gorgonia.WithName(name), gorgonia.WithShape(value.Shape()...), gorgonia.WithValue(value))
}

// Row is one text or conversation. Each token but the first is predicted from those before it.
type Row struct {
	IDs []int32
	// Counts, unless it is nil, marks the tokens whose prediction counts, such as a reply's.
	Counts []bool
}

// Run is RunBatch for up to B rows, each of up to T + 1 tokens. It pads them.
func (m *Machine) Run(rows ...Row) (loss float64, err error) {
	if most := len(m.ids) / m.context; len(rows) > most {
		return 0, fmt.Errorf("model: %d rows are more than the machine's batch of %d", len(rows), most)
	}
	clear(m.ids)
	for i := range m.targets {
		m.targets[i] = Ignored
	}
	counted := false
	for i, row := range rows {
		if len(row.IDs) > m.context+1 || row.Counts != nil && len(row.Counts) != len(row.IDs) {
			return 0, fmt.Errorf("model: row %d has %d tokens and %d marks: give at most %d tokens, with a mark for each or none", i, len(row.IDs), len(row.Counts), m.context+1)
		}
		for t := 1; t < len(row.IDs); t++ {
			if m.ids[i*m.context+t-1] = row.IDs[t-1]; row.Counts == nil || row.Counts[t] {
				m.targets[i*m.context+t-1], counted = row.IDs[t], true
			}
		}
	}
	if !counted {
		return 0, errors.New("model: the rows have no token to predict")
	}
	return m.RunBatch(Batch{IDs: m.ids, Targets: m.targets})
}

// Batch is the input of one run.
type Batch struct {
	// IDs and Targets are (B, T), row by row.
	IDs, Targets []int32
	// Weight multiplies the loss and its gradient: 1 by default. Where a step's micro-batches
	// count unequal numbers of targets, weigh each by its count over the mean count.
	Weight float32
}

// RunBatch returns the mean cross-entropy of the targets, in nats. With a solver, it is also a
// micro-batch of training, and the loss is from before the update: NaN if that was skipped.
func (m *Machine) RunBatch(b Batch) (loss float64, err error) {
	if len(b.IDs) != len(m.ids) || len(b.Targets) != len(m.ids) {
		return 0, fmt.Errorf("model: the batch has %d ids and %d targets, but the machine takes %d of each", len(b.IDs), len(b.Targets), len(m.ids))
	}
	copy(m.ids, b.IDs)
	copy(m.targets, b.Targets)
	if weight := cmp.Or(b.Weight, 1); m.weight != nil {
		err = gorgonia.Let(m.weight, weight)
	} else if weight != 1 {
		err = errors.New("model: an Unmasked machine takes no Weight")
	}
	if err == nil {
		err = m.vm.RunAll()
	}
	if err != nil {
		return 0, err
	}
	return float64(*m.loss.Value().(*gorgonia.F32)), nil
}

// Gather is [autograd.VM.Gather]: it gives every rank all the weights.
func (m *Machine) Gather() error { return m.vm.Gather() }

// Close frees the device's memory. The last machine to close brings the weights back to the host.
func (m *Machine) Close() error { return m.vm.Close() }
