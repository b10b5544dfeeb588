package autograd

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// build is a VM's memory and programs.
type build struct {
	layout    *layout
	scope     *program.Scope
	residents map[*Param]*weights.Resident
	inputs    map[*gorgonia.Node]*input
	// passes has the step's first micro-batch, a middle one and the last, as far as
	// there are any. They differ in accumulating and in ending the step.
	passes   []*pass
	programs []*program.Program
	// refresh casts all the weight copies that the passes read.
	refresh   *program.Program
	gradients []*Value
}

// input is where a variable's value goes at each run.
type input struct {
	port
	tensor backend.Tensor
	// A constant is fixed, and is sent only once.
	fixed, sent bool
}

func newBuild(l *layout, options VMOptions, solver weights.Solver) (*build, error) {
	b := &build{
		layout: l, scope: program.NewScope(backend.HeapOf(l.device)),
		residents: map[*Param]*weights.Resident{}, inputs: map[*gorgonia.Node]*input{},
	}
	b.place(solver)
	if b.scope.Err() == nil {
		b.record(options, solver)
	}
	if err := b.scope.Err(); err != nil {
		return nil, errors.Join(err, b.scope.Close())
	}
	return b, nil
}

func (b *build) place(solver weights.Solver) {
	for _, node := range b.layout.nodes {
		if p, ok := b.layout.inputs[node]; ok {
			b.inputs[node] = &input{port: p, tensor: b.scope.Place(p.newTensor(), backend.ForActivations), fixed: !node.IsVar()}
		}
		param := paramOf(node)
		if !slices.Contains(b.layout.params, param) {
			continue
		}
		if param.device != b.layout.device {
			b.scope.Fail(fmt.Errorf("parameter %s is on another device than the graph's ops", param.name))
		}
		var storage *weights.Storage
		if solver != nil && node.Deriv() != nil {
			storage = new(solver.Storage())
		}
		b.residents[param] = param.hold(b.scope, storage)
	}
}

func (b *build) record(options VMOptions, solver weights.Solver) {
	var builders []*program.Builder
	for micro := range min(options.MicroBatches, 3) {
		p := b.recordPass(micro > 0)
		b.passes, builders = append(b.passes, p), append(builders, p.Builder)
	}
	last := b.passes[len(b.passes)-1]
	switch {
	case solver == nil:
		last.endStep()
	case len(last.trained) == 0:
		b.scope.Fail(errors.New("the solver has nothing to update: call gorgonia.Grad with the parameters' nodes first"))
	default:
		last.Site = "optimizer"
		solver.Record(b.scope, last.Builder, weights.Step{
			Params: last.trained, Copies: b.trainedCopies(), Histories: last.histories, MicroBatches: options.MicroBatches,
		})
	}
	refresh := new(program.Builder)
	for _, c := range last.copies {
		c.Record(refresh, c.Of.Source(), backend.Gradient{})
	}
	b.programs = b.scope.Link(!options.NoCapture, append(builders, refresh)...)
	for i, p := range b.passes {
		p.program = b.programs[i]
	}
	if b.scope.Err() == nil {
		b.bindGradients()
	}
	b.scope.Defer(b.retire)
	b.refresh = b.programs[len(b.passes)]
}

// retire makes the results unreadable, as their memory is about to go.
func (b *build) retire() error {
	for _, p := range b.passes {
		for _, r := range p.results {
			r.value.gone = true
		}
	}
	for _, gradient := range b.gradients {
		gradient.gone = true
	}
	return nil
}

func (b *build) trainedCopies() []*weights.Copy {
	last := b.passes[len(b.passes)-1]
	trained := map[*weights.Resident]bool{}
	for _, p := range last.trained {
		trained[p] = true
	}
	return slices.DeleteFunc(slices.Clone(last.copies), func(c *weights.Copy) bool { return !trained[c.Of] })
}

func (b *build) pass(micro int, last bool) *pass {
	if last {
		return b.passes[len(b.passes)-1]
	}
	return b.passes[min(micro, 1)]
}

// outdated reports whether a parameter has moved since the programs were recorded.
func (b *build) outdated() bool {
	for param, resident := range b.residents {
		if param.resident != resident {
			return true
		}
	}
	return false
}

func (b *build) sendInputs() error {
	for node, in := range b.inputs {
		if in.sent {
			continue
		}
		var err error
		if v, resident := node.Value().(*Value); !resident {
			err = send(b.scope.Heap, in.tensor, node.Value(), in.vocabulary)
		} else if err = v.usableOn(b.layout.device); err == nil {
			var move program.Builder
			move.Emit(&backend.Cast{Source: v.source(), Dense: in.tensor.Reshape(v.data.Codes.Rows, v.data.Codes.Cols)})
			err = program.RunOnce(b.scope.Heap, &move, new(backend.Control))
		}
		if err != nil {
			return fmt.Errorf("input %s: %w", node.Name(), err)
		}
		in.sent = in.fixed
	}
	return nil
}

func (b *build) poisonedInput() bool {
	for node := range b.inputs {
		if v, ok := node.Value().(*Value); ok && v.poisoned {
			return true
		}
	}
	return false
}

// refreshCopies casts the weights again if any changed behind the copies' back.
// Copies of a non-finite weight stay stale, so that every run reports it.
func (b *build) refreshCopies(control *backend.Control) error {
	copies := b.passes[0].copies
	if !slices.ContainsFunc(copies, (*weights.Copy).Stale) {
		return nil
	}
	if err := b.refresh.Run(control); err != nil || control.NonFinite != 0 {
		return err
	}
	for _, c := range copies {
		c.Version = c.Of.Version
	}
	return nil
}

// noteStep records that the solver has changed the weights and recast our copies.
func (b *build) noteStep() {
	for _, p := range b.passes[0].trained {
		p.Version++
	}
	for _, c := range b.passes[0].copies {
		c.Version = c.Of.Version
	}
}

// publish binds the kept nodes to a finished pass's results.
func (b *build) publish(p *pass, poisoned bool) error {
	for _, r := range p.results {
		r.value.poisoned = poisoned
		var value gorgonia.Value = r.value
		if r.value.IsScalar() {
			var err error
			if value, err = r.value.scalar(); err != nil {
				return err
			}
		}
		if err := gorgonia.UnsafeLet(r.node, value); err != nil {
			return err
		}
	}
	for _, resident := range p.trained {
		resident.Poisoned = poisoned
	}
	for _, gradient := range b.gradients {
		gradient.poisoned = poisoned
	}
	return nil
}

// bindGradients lets Node.Grad reach the parameters' gradient buffers.
func (b *build) bindGradients() {
	g := b.layout.nodes[0].Graph()
	for _, resident := range b.passes[0].trained {
		param := resident.Owner.(*Param)
		value := newValue(b.layout.device, resident.Grad, param.Shape(), tensor.Float32)
		b.scope.Fail(gorgonia.UnsafeLet(param.Node(g).Deriv(), value))
		b.gradients = append(b.gradients, value)
	}
}
