package autograd

import (
	"cmp"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/host"
	"github.com/octocoral-ml/octocoral/internal/lower"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/step"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// This file is the VM's dealings with the graph's nodes: what it reads from them before a
// run, and what it binds them to after one.

// takeLeaves sorts the given nodes into parameters and inputs. It makes a parameter of each
// stock variable that the solver is to train.
func (vm *VM) takeLeaves(s *step.Setup, options VMOptions) error {
	r := vm.reading
	for at, node := range r.Sources {
		n := &r.Nodes[at]
		if n.Kept = n.Kept && len(n.Inputs) > 0; n.Kind != lower.Given {
			continue
		}
		if s.Solver != nil && r.Stock && node.IsVar() && node.Deriv() != nil && !slices.Contains(options.Inputs, node) {
			if _, err := asParam(s.Device, node); err != nil {
				return fmt.Errorf("%w; if the solver is not to train it, list it in VMOptions.Inputs", err)
			}
		}
		if param := weights.ParamOf(node); param != nil {
			s.Params = append(s.Params, step.Param{Param: param, Node: at, Trained: node.Deriv() != nil})
		} else {
			s.Formats[at], _ = graph.FormatOf(node.Dtype())
		}
	}
	for _, param := range s.Params {
		// An Add may have handed on a node that means something else too.
		if deriv := r.Sources[param.Node].Deriv(); deriv != nil && len(graph.Children(deriv)) > 0 && len(deriv.DerivOf()) == 1 {
			vm.gradients[deriv], r.Nodes[r.Places[deriv]].Kept = param.Param, false
		}
	}
	return nil
}

// shapesOf checks a batch, and returns its shapes by node.
func (vm *VM) shapesOf(batch Batch) (map[int]tensor.Shape, error) {
	shapes, rows, full := map[int]tensor.Shape{}, 0, 0
	for node, value := range batch {
		at, read := vm.reading.Places[node]
		if node == nil || !read || !node.IsVar() || weights.ParamOf(node) != nil {
			return nil, fmt.Errorf("%v is not an input of the graph", node)
		} else if value == nil {
			return nil, fmt.Errorf("input %s: its value is nil", node.Name())
		}
		shape, declared := value.Shape(), node.Shape()
		switch {
		case len(shape) == 0 || len(shape) != len(declared) || !slices.Equal(shape[1:], declared[1:]) || shape[0] < 1 || shape[0] > declared[0]:
			return nil, fmt.Errorf("input %s has shape %v, but must be %v, or that with fewer rows", node.Name(), shape, declared)
		case rows*declared[0] != full*shape[0]:
			return nil, fmt.Errorf("input %s has %d of its %d rows, but another has %d of its %d", node.Name(), shape[0], declared[0], rows, full)
		}
		shapes[at], rows, full = shape.Clone(), shape[0], declared[0]
	}
	return shapes, nil
}

func (b Batch) valueOf(node *gorgonia.Node) gorgonia.Value {
	if value := b[node]; value != nil {
		return value
	}
	return node.Value()
}

// send puts the inputs on the device, and reports whether one of them counts as NaN.
func (vm *VM) send(plan *step.Plan, batch Batch) (poisoned bool, err error) {
	heap := backend.HeapOf(vm.device)
	for at, in := range plan.Inputs {
		if in.Sent {
			continue
		}
		node := vm.reading.Sources[at]
		if v, resident := batch.valueOf(node).(*Value); !resident {
			err = host.Send(heap, in.Tensor, batch.valueOf(node), in.Limits)
		} else if err = v.usableOn(vm.device); err == nil {
			var move program.Builder
			move.Emit(&backend.Cast{Source: v.source(), Dense: in.Tensor.Reshape(v.data.Codes.Rows, v.data.Codes.Cols)})
			poisoned, err = poisoned || v.poisoned, program.RunOnce(heap, &move, new(backend.Control))
		}
		if err != nil {
			return false, fmt.Errorf("input %s: %w", node.Name(), err)
		}
		in.Sent = !node.IsVar()
	}
	return poisoned, nil
}

// publish binds the kept nodes to a run's results, and fills what gorgonia.Read was given.
func (vm *VM) publish(outcome *step.Outcome, batch Batch) error {
	for at, result := range outcome.Results {
		value, err := vm.valueOf(at, result, outcome)
		if err != nil {
			return err
		}
		graph.Bind(vm.reading.Sources[at], value)
	}
	vm.bindGradients()
	for into, node := range vm.reading.Reads {
		var err error
		if v, resident := batch.valueOf(node).(*Value); !resident {
			*into, err = gorgonia.CloneValue(batch.valueOf(node))
		} else {
			*into, err = v.onHost()
		}
		if err != nil {
			return fmt.Errorf("gorgonia.Read of %s: %w", node.Name(), err)
		}
	}
	return nil
}

func (vm *VM) valueOf(at int, result lower.Result, outcome *step.Outcome) (value gorgonia.Value, err error) {
	value, truths := gorgonia.NewF32(result.Constant), vm.reading.Sources[at].Dtype() == tensor.Bool
	if result.Data.Present() {
		// A node keeps its one Value, though each pass leaves the elements somewhere else.
		v := cmp.Or(vm.results[at], new(Value))
		*v = *newValue(vm.device, outcome.Scope, backend.Plain(result.Data), result.Shape)
		v.poisoned, vm.results[at], value = outcome.Poisoned, v, v
		if scalar := outcome.Scalars[at]; scalar != nil && !v.poisoned {
			value = gorgonia.NewF32(*scalar)
		} else if v.IsScalar() || truths {
			value, err = v.onHost()
		}
	}
	if err != nil || !truths {
		return value, err
	}
	return host.Bools(value)
}

// bindGradients lets Node.Grad reach the parameters' gradient buffers.
func (vm *VM) bindGradients() {
	for deriv, param := range vm.gradients {
		if v, _ := deriv.Value().(*Value); v == nil || v.gradient != param.Resident {
			v = newValue(vm.device, param.Resident.Scope(), param.Resident.Grad, param.Shape)
			v.gradient, v.dtype = param.Resident, tensor.Float32
			graph.Bind(deriv, v)
		}
	}
}
