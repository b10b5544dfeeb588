package optim

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu"
	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

// hostHeap holds the moments of weights that live in ordinary tensors.
var hostHeap = sync.OnceValue(func() *backend.Heap { return backend.HeapOf(backend.NewDevice(cpu.New())) })

// Step updates the model from its gradients, and zeroes those that are on the
// host, as the stock solvers do. The model holds float32 nodes or parameters on
// the host, or else parameters on one device. A solver that was given to
// autograd.NewVM is stepped by that machine, and refuses this call.
func (s *solver) Step(model []gorgonia.ValueGrad) error {
	if err := s.state().step(model); err != nil {
		return fmt.Errorf("optim: %w", err)
	}
	return nil
}

func (c *core) step(model []gorgonia.ValueGrad) error {
	switch {
	case c.moments == nil:
		return errClosed
	case c.machines > 0:
		return errors.New("the machine that was given this solver steps it in RunAll: do not call Step too")
	case len(model) == 0:
		return errors.New("the model has no parameters")
	case c.options.Level != FP32:
		return fmt.Errorf("level %v keeps its weights on a device: give the solver to autograd.NewVM", c.options.Level)
	}
	params, heap, err := gather(model)
	if err != nil {
		return err
	}
	var b program.Builder
	if err := c.record(heap, &b, weights.Step{Params: params, MicroBatches: 1}); err != nil {
		return err
	}
	var control backend.Control
	if err := c.Prepare(&control); err != nil {
		return err
	}
	if slices.ContainsFunc(params, func(p *weights.Resident) bool { return p.Poisoned }) {
		control.NonFinite = 1
	}
	if err := program.RunOnce(heap, &b, &control); err != nil {
		return err
	}
	site := ""
	for _, p := range params {
		p.Version++
		if heap != hostHeap() {
			continue
		}
		grad := backend.Elements[float32](p.Grad.Codes)
		if control.NonFinite != 0 && site == "" && !numeric.AllFinite(grad) {
			site = "the gradient of " + p.Name
		}
		clear(grad)
	}
	return c.Finish(control, site)
}

// gather returns the model's weights, each once, and the device that has them.
func gather(model []gorgonia.ValueGrad) (params []*weights.Resident, heap *backend.Heap, err error) {
	seen := map[gorgonia.ValueGrad]gorgonia.ValueGrad{} // each owner's member
	for i, member := range model {
		if hidden.IsNil(member) {
			return nil, nil, fmt.Errorf("parameter %d is nil", i)
		}
		owner := member
		if node, isNode := member.(*gorgonia.Node); isNode {
			if param := weights.ParamOf(node); param != nil {
				owner = param.Owner
			}
		}
		if seen[owner] == member {
			continue
		}
		name := fmt.Sprintf("parameter %d", i)
		if named, ok := owner.(gorgonia.Namer); ok {
			name = named.Name()
		}
		p, own, err := weightsOf(member, owner, name)
		switch {
		case err != nil:
		case seen[owner] != nil:
			err = errors.New("it is given twice, in different ways: pass the parameter, or its node in one graph")
		case heap != nil && own != heap:
			err = errors.New("it is on another device than the parameters before it")
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", name, err)
		}
		params, heap, seen[owner] = append(params, p), own, member
	}
	return params, heap, nil
}

// weightsOf returns a member's weight and gradient. Its owner is the parameter
// that it stands for, or else itself.
func weightsOf(member, owner gorgonia.ValueGrad, name string) (*weights.Resident, *backend.Heap, error) {
	if param, ok := hidden.Of[*weights.Param](owner); ok {
		switch p, err := param.OnDevice(); {
		case err != nil:
			return nil, nil, err
		case p != nil && p.Writer == nil:
			return nil, nil, errors.New("a VM holds it, but has computed no gradient for it: run one that does, or close it to train on the tape")
		case p != nil:
			return p, p.Heap(), nil
		}
	}
	if _, ok := owner.(interface{ Shape() tensor.Shape }); !ok {
		return nil, nil, fmt.Errorf("%T has no Shape method: pass nodes or parameters", member)
	}
	gradValue, err := member.Grad()
	if err != nil {
		return nil, nil, err
	}
	weight, weightErr := hostTensor("value", member.Value())
	grad, gradErr := hostTensor("gradient", gradValue)
	if err := errors.Join(weightErr, gradErr); err != nil {
		return nil, nil, err
	}
	if weight.Len() != grad.Len() {
		return nil, nil, fmt.Errorf("it has %d values but %d gradients", weight.Len(), grad.Len())
	}
	grad = grad.Reshape(weight.Rows, weight.Cols)
	return &weights.Resident{Name: name, Owner: owner, Master: backend.Plain(weight), Grad: backend.Plain(grad)}, hostHeap(), nil
}

// hostTensor wraps a value's own memory, so that the update lands in it.
func hostTensor(role string, value gorgonia.Value) (backend.Tensor, error) {
	switch v := value.(type) {
	case nil:
		return backend.Tensor{}, fmt.Errorf("it has no %s: run the graph first", role)
	case *gorgonia.F32:
		return backend.HostTensor(unsafe.Slice((*float32)(v), 1), 1, 1), nil
	case *tensor.Dense:
		if v.Dtype() != tensor.Float32 || v.RequiresIterator() {
			return backend.Tensor{}, fmt.Errorf("its %s must be a contiguous float32 tensor", role)
		}
		values, cols := v.Float32s(), 1
		if v.Dims() > 0 {
			cols = v.Shape()[v.Dims()-1]
		}
		return backend.HostTensor(values, len(values)/cols, cols), nil
	default:
		return backend.Tensor{}, fmt.Errorf("its %s is a %T: pass float32 nodes on the host, or parameters", role, value)
	}
}
