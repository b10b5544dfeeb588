package autograd

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/graph"
	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/host"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

type paramField = hidden.Field[*weights.Param]

// Param is a trainable tensor that any number of graphs can share. It is a
// gorgonia.ValueGrad.
//
// It lives on the host, as a float32 *tensor.Dense, except while a [VM] that
// uses it is open: then its master weight, gradient and cast copies are on the
// device. Read, Write and gorgonia.Let on one of its nodes work in both places,
// as do this package's ops; the stock tape's own ops, and stock solvers, need it on the host.
type Param struct {
	paramField
	state weights.Param
}

// NewParam returns a parameter that takes over value, and whose ops run on device.
func NewParam(device *Device, name string, value *tensor.Dense) (*Param, error) {
	if value == nil || value.Dims() == 0 || value.Shape().TotalSize() == 0 {
		return nil, fmt.Errorf("autograd: parameter %s needs a value with at least one axis and one element", name)
	}
	return newParam(device, name, value)
}

func newParam(device *Device, name string, value gorgonia.Value) (*Param, error) {
	p := new(Param)
	p.paramField = hidden.New(&p.state)
	p.state.Name, p.state.Device, p.state.Owner, p.state.NewHandle = name, orDefault(device), p, newHandle
	if err := p.state.Start(value); err != nil {
		return nil, err
	}
	return p, nil
}

// newHandle returns a master weight, as its nodes see it.
func newHandle(r *weights.Resident) gorgonia.Value {
	v := newValue(r.Param.Device, r.Scope(), r.Master, r.Param.Shape)
	v.weight, v.dtype = r, tensor.Float32
	return v
}

// AsParam returns the parameter that a variable stands for. Of a stock float32 variable that has
// a value, it makes one on device, under the variable's name, which takes over that value. That
// lets other graphs share it, and lets it be saved and restored.
func AsParam(device *Device, variable *gorgonia.Node) (*Param, error) {
	p, err := asParam(device, variable)
	return p, wrap(err)
}

func asParam(device *Device, variable *gorgonia.Node) (*Param, error) {
	if err := checkNode("variable", variable); err != nil {
		return nil, err
	} else if known := weights.ParamOf(variable); known != nil {
		return known.Owner.(*Param), nil
	}
	if _, resident := variable.Value().(*Value); resident || !variable.IsVar() || variable.Dtype() != tensor.Float32 || variable.Value() == nil {
		return nil, fmt.Errorf("%s cannot be trained: it must be a float32 variable with a first value on the host, as from gorgonia.WithInit", variable.Name())
	}
	p, err := newParam(device, variable.Name(), variable.Value())
	if err != nil {
		return nil, err
	}
	p.state.Shape = variable.Shape() // Gorgonia lets a vector stand for a matrix of one row
	return p, p.state.Attach(variable)
}

// Name returns the name that the parameter was given.
func (p *Param) Name() string { return p.state.Name }

// Shape returns the sizes of the axes.
func (p *Param) Shape() tensor.Shape { return p.state.Shape.Clone() }

// Node returns the parameter's variable in g, which it creates on first use.
func (p *Param) Node(g *gorgonia.ExprGraph) *gorgonia.Node {
	nodes := p.state.Nodes()
	if at := slices.IndexFunc(nodes, func(node *gorgonia.Node) bool { return node.Graph() == g }); at >= 0 {
		return nodes[at]
	}
	const fewGraphs = 4 // such as one to train and some to evaluate
	if len(nodes) >= fewGraphs {
		collectIfDoubled(p.state.Device)
	}
	node := graph.NewVariable(g, p.Name(), p.state.Shape)
	_ = p.state.Attach(node) // it has the value's dtype and shape
	return node
}

// Nodes returns each parameter's variable in g, as gorgonia.Grad takes them. It
// leaves out a nil parameter, such as the bias of a layer that has none.
func Nodes(g *gorgonia.ExprGraph, params ...*Param) (nodes gorgonia.Nodes) {
	for _, p := range params {
		if p != nil {
			nodes = append(nodes, p.Node(g))
		}
	}
	return nodes
}

// Value returns the live weight: a *tensor.Dense on the host, or a *Value while
// a VM holds it.
func (p *Param) Value() gorgonia.Value {
	// A Let that cannot be adopted is reported by the next run or Read.
	_ = p.state.AdoptLet()
	return p.state.Value()
}

// Read returns a copy of the weight, in row-major order.
func (p *Param) Read() ([]float32, error) { return p.state.Read() }

// Write replaces the weight by a copy of values, in row-major order.
func (p *Param) Write(values []float32) error { return p.state.Write(values) }

// Grad returns the latest gradient as a float32 *tensor.Dense. Under a VM it is a
// copy, and the sum over the step's micro-batches so far; after the last, over all ranks'.
func (p *Param) Grad() (gorgonia.Value, error) {
	if r := p.state.Resident; r != nil && r.Grad.Present() {
		values, err := host.Fetch(r.Heap(), r.GradSoFar(), r.Poisoned)
		if err != nil {
			return nil, err
		}
		return host.NewDense(p.Shape(), values), nil
	}
	for _, node := range slices.Backward(p.state.Nodes()) {
		if node.Deriv() == nil {
			continue
		}
		grad, err := node.Grad()
		if _, resident := grad.(*Value); err == nil && grad != nil && !resident && len(grad.Shape()) >= min(len(p.state.Shape), 1) {
			return grad, nil
		}
	}
	return nil, fmt.Errorf("autograd: parameter %s has no gradient: pass its node to gorgonia.Grad, and run the graph", p.Name())
}
