package lower

import (
	"cmp"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// Graph is the nodes that its results depend on, in an order of execution.
type Graph struct {
	Nodes []Node
	// Trains says that it has a backward pass.
	Trains bool
}

// Kind is how a node gets its value.
type Kind uint8

const (
	// Given is a parameter, an input or a constant tensor.
	Given Kind = iota
	// Stock applies Rule.
	Stock
	// Forward applies Layer.
	Forward
	// Backward takes a Forward node and its gradient. It has no value of its own.
	Backward
	// Pick is one of a Backward's results: the gradient of the input Index.
	Pick
)

// Node is one value of a Graph.
type Node struct {
	Kind Kind
	// Name is the op's, or the variable's, for errors.
	Name   string
	Shape  tensor.Shape
	Inputs []int
	Rule   Rule
	Layer  Layer
	Index  int

	// InBackward says that gorgonia.Grad made the node. Readers counts the uses of its
	// value in its own direction.
	InBackward bool
	Readers    int
	// GradientOf lists the variables whose gradient this is.
	GradientOf []int
	// Kept asks for the value after the run. Boundary starts or ends a part to recompute.
	Kept, Boundary bool
}

// Result is a kept node's value: a constant, or else where a run leaves it.
type Result struct {
	Shape    tensor.Shape
	Data     backend.Tensor
	Constant float32
}

// Pass is a whole graph, recorded for one micro-batch.
type Pass struct {
	*Recorder
	// Results has the kept nodes' values, by index.
	Results map[int]Result

	graph    *Graph
	operands []*Operand
	calls    map[int]*Call
	grads    map[int][]*Operand
}

// ShapeError says that an op cannot take its operands' shapes.
type ShapeError struct {
	op    string
	cause error
}

func (e *ShapeError) Error() string { return e.op + ": " + e.cause.Error() }

// Record lowers g, with what leaf gives for each Given node. Its error is a ShapeError:
// any other failure is the scope's.
func (r *Recorder) Record(g *Graph, leaf func(node int) *Operand) (*Pass, error) {
	p := &Pass{
		Recorder: r, Results: map[int]Result{}, graph: g,
		operands: make([]*Operand, len(g.Nodes)), calls: map[int]*Call{}, grads: map[int][]*Operand{},
	}
	r.Training = g.Trains
	for i, n := range g.Nodes {
		if n.Kind == Given {
			p.operands[i] = leaf(i)
		}
	}
	var marks []int // the boundaries, and then the start of the backward pass
	forward := true
	for i := range g.Nodes {
		n := &g.Nodes[i]
		if forward && n.InBackward && len(n.Inputs) > 0 {
			marks, forward = append(marks, r.Len()), false
		}
		if err := p.lower(i); err != nil {
			return nil, &ShapeError{n.Name, err}
		}
		if p.operands[i] != nil {
			p.finish(i)
		}
		if forward && n.Boundary {
			marks = append(marks, r.Len())
		}
	}
	if r.FuseAdds(marks); !forward {
		start := marks[len(marks)-1]
		r.Scope.Fail(r.Recompute(marks[:len(marks)-1], start))
		r.DeferTransposedCasts(start)
	}
	return p, nil
}

// lower gives a node its operand. That is nil for a gradient that is already in its parameter's buffer.
func (p *Pass) lower(i int) (err error) {
	n := &p.graph.Nodes[i]
	u := Use{Inputs: pick(p.operands, n.Inputs), Shape: n.Shape, OfVariable: len(n.GradientOf) > 0}
	switch n.Kind {
	case Given:
	case Forward:
		p.Site = n.Name
		if part, cuts := n.Layer.Op.(Part); cuts && u.Inputs[0].Shape[part.Axis] != p.graph.Nodes[n.Inputs[0]].Shape[part.Axis] {
			return errCutsRows
		}
		layer := n.Layer
		if len(n.Shape) == 0 {
			layer.seed = p.seedOf(i)
		}
		p.operands[i], p.calls[i], err = p.Forward(layer, u.Inputs...)
	case Backward:
		p.Site = n.Name + " (backward)"
		p.grads[i] = p.Backward(p.calls[n.Inputs[0]], u.Inputs[1])
	case Pick:
		p.operands[i] = p.grads[n.Inputs[0]][n.Index]
	default:
		if slices.Contains(u.Inputs, nil) { // only an Add meets a part of a parameter's gradient
			p.operands[i] = cmp.Or(u.Inputs...)
			return nil
		}
		for _, input := range n.Inputs {
			u.Declared = append(u.Declared, p.graph.Nodes[input].Shape)
		}
		// A stock op goes by the name of the layer before it, until there is none.
		p.Site = cmp.Or(p.Site, n.Name)
		if p.operands[i], err = n.Rule(p.Recorder, u); err == nil && len(p.operands[i].Shape) != len(n.Shape) {
			err = fmt.Errorf("its result would be %v, but Gorgonia takes it for %v", p.operands[i].Shape, n.Shape)
		}
	}
	return err
}

// seedOf returns the gradient of a Forward node that is next to be lowered, or nil if that cannot be known yet.
func (p *Pass) seedOf(i int) *Operand {
	for _, n := range p.graph.Nodes[i:] {
		if n.Kind == Backward && n.Inputs[0] == i && p.lowerEarly(n.Inputs[1]) {
			return p.operands[n.Inputs[1]]
		}
	}
	return nil
}

// lowerEarly gives a scalar its operand out of turn, if stock ops make it from scalars that have theirs.
func (p *Pass) lowerEarly(i int) bool {
	n := &p.graph.Nodes[i]
	if p.operands[i] != nil || n.Kind != Stock || len(n.Shape) > 0 {
		return p.operands[i] != nil && len(n.Shape) == 0
	}
	return !slices.ContainsFunc(n.Inputs, func(input int) bool { return !p.lowerEarly(input) }) && p.lower(i) == nil
}

// finish does what a node's readers, and its caller, need of its operand.
func (p *Pass) finish(i int) {
	n, o := &p.graph.Nodes[i], p.operands[i]
	if value, known := o.Constant(); n.Kept && known && len(o.Shape) == 0 {
		p.Results[i] = Result{Constant: value}
	} else if n.Kept {
		p.Results[i] = Result{Shape: o.Shape, Data: p.Expose(o)}
	}
	if n.Boundary && n.Kind != Given {
		p.tensor(o)
	} else if n.Readers > 1 {
		p.share(o)
	}
	// Our ops fill a parameter's buffer themselves; this is what reaches it through stock ops.
	for _, of := range n.GradientOf {
		if resident := p.operands[of].Resident; resident != nil {
			p.addGradient(resident, o)
		}
	}
}
